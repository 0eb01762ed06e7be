#include "server/http/routes.h"

#include "base/json.h"

namespace hexcast::server {
namespace {

constexpr const char* kChatPage =
#include "chat_page.inc"
    ;
constexpr const char* kPagePolicy =
    "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; connect-src 'self'; img-src data:; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'";

}  // namespace

Response error_response(const ApiError& error, Dialect dialect) {
  Response response{error.status(), error.body(dialect)};
  if (error.status() == ApiError::kTooMany) response.headers.emplace_back("Retry-After", "1");
  if (error.status() == ApiError::kUnauthorized) response.headers.emplace_back("WWW-Authenticate", "Bearer");
  return response;
}

Headers Routes::admit_site(const RequestHead& head) const {
  access_.check_site(head.host, head.origin);
  Headers headers{{"Vary", "Origin"}};
  if (!head.origin.empty() && access_.lists(head.origin))
    headers.emplace_back("Access-Control-Allow-Origin", head.origin);
  return headers;
}

void Routes::admit_post(const RequestHead& head) const {
  access_.check_key(head.authorization);
  Service::check_takes_body(head.method, head.path);
}

Response Routes::health(const Load& load) const {
  const std::string_view status = load.is_stopping ? "stopping" : service_.engine().is_failing() ? "failing" : "ok";
  return {status == "ok" ? 200 : int{ApiError::kUnavailable},
          to_text({{"status", status},
                   {"requests", load.requests},
                   {"answering", service_.engine().running()},
                   {"recomputed_tokens", service_.recomputed_tokens()}})};
}

Response Routes::answer(const RequestHead& head, const Load& load) const {
  if (head.method == "OPTIONS") {
    return {.status = 204,
            .headers = {{"Access-Control-Allow-Methods", "GET, POST"},
                        {"Access-Control-Allow-Headers", "Authorization, *"}}};
  }
  if (head.method != "GET" && head.method != "HEAD") Service::check_takes_body(head.method, head.path);
  if (head.path == "/health") return health(load);
  if (head.path == "/") return {200, kChatPage, "text/html; charset=utf-8", {{"Content-Security-Policy", kPagePolicy}}};
  access_.check_key(head.authorization);
  return {.body = to_text(service_.get(head.path))};
}

}  // namespace hexcast::server
