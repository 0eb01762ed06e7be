#include "server/api_error.h"

#include <fmt/format.h>

#include <random>

#include "base/json.h"
#include "bundle/bundle.h"

namespace hexcast::server {
namespace {

std::string_view anthropic_type(int status) {
  if (status == ApiError::kUnauthorized) return "authentication_error";
  if (status == ApiError::kForbidden) return "permission_error";
  if (status == ApiError::kNotFound) return "not_found_error";
  if (status == ApiError::kTooLarge) return "request_too_large";
  if (status == ApiError::kTooMany) return "rate_limit_error";
  return status >= ApiError::kInternal ? "api_error" : "invalid_request_error";
}

}  // namespace

ApiError ApiError::from(const std::exception_ptr& error) {
  try {
    std::rethrow_exception(error);
  } catch (const ApiError& known) {
    return known;
  } catch (const BundleChanged& changed) {
    return {kUnavailable, changed.cause(), changed.remedy()};
  } catch (const Error& ours) {
    return {kInternal, ours.cause(), ours.remedy()};
  } catch (const std::bad_alloc&) {
    return {kUnavailable, "the server is out of memory", "try again later"};
  } catch (const std::exception& other) {
    return {kInternal, internal_error(other.what()).cause(), internal_error("").remedy()};
  }
}

Dialect dialect_of(std::string_view path) {
  if (path.starts_with("/api/")) return Dialect::Ollama;
  if (path.starts_with("/v1/messages")) return Dialect::Anthropic;
  return path.starts_with("/v1/responses") ? Dialect::Responses : Dialect::OpenAi;
}

std::string ApiError::as_event(Dialect dialect) const {
  if (dialect == Dialect::Ollama) return body(dialect) + "\n";
  if (dialect == Dialect::OpenAi) return event(body(dialect));
  OrderedJson data = OrderedJson::parse(body(dialect));
  // The Responses API has the fields at the top, but OpenAI's client raises only for an "error".
  if (dialect == Dialect::Responses) data.update(OrderedJson(data["error"]));
  data["type"] = "error";
  return named_event(data);
}

std::string ApiError::body(Dialect dialect) const {
  const std::string message = fmt::format("{}; {}", cause(), remedy());
  if (dialect == Dialect::Ollama) return to_text({{"error", message}});
  if (dialect == Dialect::Anthropic)
    return to_text({{"type", "error"}, {"error", {{"type", anthropic_type(status_)}, {"message", message}}}});
  const auto or_null = [](const std::string& text) { return text.empty() ? OrderedJson() : OrderedJson(text); };
  OrderedJson error;
  error["message"] = message;
  error["type"] = status_ >= kInternal  ? "server_error"
                  : status_ == kTooMany ? "rate_limit_error"
                                        : "invalid_request_error";
  error["param"] = or_null(param_);
  error["code"] = or_null(code_);
  return to_text({{"error", error}});
}

std::string to_text(const OrderedJson& value) { return value.dump(-1, ' ', false, Json::error_handler_t::replace); }

std::string left_open(const OrderedJson& value) {
  std::string text = to_text(value);
  text.pop_back();
  return text;
}

std::string event(std::string_view data) { return fmt::format("data: {}\n\n", data); }

std::string named_event(const OrderedJson& data) {
  return fmt::format("event: {}\n{}", data.at("type").get<std::string>(), event(to_text(data)));
}

std::string random_id(size_t length) {
  constexpr std::string_view kLetters = "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";
  thread_local std::random_device random;
  std::string id;
  while (id.size() < length) id += kLetters[random() % kLetters.size()];
  return id;
}

}  // namespace hexcast::server
