#include "server/routes.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "base/json.h"

namespace hexcast::server {
namespace {

constexpr const char* kChatPage =
#include "chat_page.inc"
    ;
constexpr const char* kPagePolicy =
    "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; connect-src 'self'; img-src data:; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'";

constexpr std::array<std::pair<const char*, Routes::Start>, 6> kPostRoutes{
    {{"/v1/chat/completions", &Service::chat},
     {"/v1/completions", &Service::complete},
     {"/v1/embeddings", &Service::embed},
     {"/v1/rerank", &Service::rerank},
     {"/v1/audio/transcriptions", &Service::transcribe},
     {"/v1/audio/translations", &Service::translate}}};

ApiError no_route(const RequestHead& request) {
  const bool takes_post =
      std::ranges::count(kPostRoutes, request.path, [](const auto& route) { return route.first; }) != 0;
  const bool takes_get = request.path == "/" || request.path == "/health" || request.path == "/v1/models";
  const std::string cause = fmt::format("there is no route {} {:.200}", request.method, request.path);
  if (takes_post || takes_get) return {ApiError::kWrongMethod, cause, takes_post ? "use POST" : "use GET"};
  return {
      ApiError::kNotFound, cause,
      "use /v1/models, /v1/chat/completions, /v1/completions, /v1/embeddings, /v1/rerank or /v1/audio/transcriptions",
      "unknown_url"};
}

}  // namespace

Response error_response(const ApiError& error) {
  Response response{error.status(), error.body()};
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

Routes::Start Routes::start_of(const RequestHead& head) const {
  access_.check_key(head.authorization);
  const auto* route = std::ranges::find(kPostRoutes, head.path, [](const auto& each) { return each.first; });
  if (route == kPostRoutes.end()) throw no_route(head);
  return route->second;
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
  constexpr std::string_view kOneModel = "/v1/models/";
  if (head.method == "OPTIONS") {
    return {.status = 204,
            .headers = {{"Access-Control-Allow-Methods", "GET, POST"},
                        {"Access-Control-Allow-Headers", "Authorization, *"}}};
  }
  if (head.method != "GET" && head.method != "HEAD") throw no_route(head);
  if (head.path == "/health") return health(load);
  if (head.path == "/") return {200, kChatPage, "text/html; charset=utf-8", {{"Content-Security-Policy", kPagePolicy}}};
  access_.check_key(head.authorization);
  const OrderedJson models = service_.models();
  if (head.path == "/v1/models") return {.body = to_text({{"object", "list"}, {"data", models}})};
  if (!head.path.starts_with(kOneModel)) throw no_route(head);
  const std::string name = head.path.substr(kOneModel.size());
  for (const OrderedJson& model : models) {
    if (model["id"] == name) return {.body = to_text(model)};
  }
  throw ApiError(ApiError::kNotFound, fmt::format("there is no model called {:.200}", name), "/v1/models lists them",
                 "model_not_found", "model");
}

}  // namespace hexcast::server
