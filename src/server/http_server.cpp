#include "server/http_server.h"

#include <fmt/format.h>
#include <httplib.h>

#include <cerrno>
#include <future>
#include <system_error>

#include "base/json.h"
#include "base/platform.h"
#include "server/delivery.h"

namespace hexcast::server {
namespace {

using httplib::ContentReader;
using httplib::Request;
using httplib::Response;

constexpr const char* kChatPage =
#include "chat_page.inc"
    ;
constexpr const char* kPagePolicy =
    "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; connect-src 'self'; img-src data:; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'";

using Start = std::shared_ptr<Outbox> (Service::*)(const Field&);
constexpr std::array<std::pair<const char*, Start>, 3> kPostRoutes{{{"/v1/chat/completions", &Service::chat},
                                                                    {"/v1/completions", &Service::complete},
                                                                    {"/v1/embeddings", &Service::embed}}};

ApiError no_route(const Request& request) {
  const bool takes_post =
      std::ranges::count(kPostRoutes, request.path, [](const auto& route) { return route.first; }) != 0;
  const bool takes_get = request.path == "/" || request.path == "/health" || request.path == "/v1/models";
  const std::string cause = fmt::format("there is no route {} {:.200}", request.method, request.path);
  if (takes_post || takes_get) return {ApiError::kWrongMethod, cause, takes_post ? "use POST" : "use GET"};
  return {ApiError::kNotFound, cause, "use /v1/models, /v1/chat/completions, /v1/completions or /v1/embeddings",
          "unknown_url"};
}

}  // namespace

class HttpServer::Routes {
 public:
  Routes(HttpOptions given, size_t parallel, Reporter& reporter)
      : options(std::move(given)), most_requests_(parallel + options.queue), reporter_(reporter) {
    // A thread for each request that is taken, and more for refusals and for connections that say nothing.
    constexpr size_t kSpareThreads = 64;
    http_.new_task_queue = [threads = most_requests_ + kSpareThreads] { return new httplib::ThreadPool(threads); };
    // httplib would read the rest of a refused body as the connection's next request.
    http_.set_keep_alive_max_count(1);
    http_.set_keep_alive_timeout(2);
    http_.set_tcp_nodelay(true);
    bind();
    add_routes();
  }

  void serve(Service& service, const std::function<bool()>& should_stop) {
    using namespace std::chrono_literals;
    service_ = &service;
    std::future<bool> listening = std::async(std::launch::async, [&] { return http_.listen_after_bind(); });
    while (listening.wait_for(50ms) == std::future_status::timeout) {
      if (should_stop() && !is_stopping_.exchange(true) && requests_ > 0) {
        reporter_.notice(fmt::format("finishing {} requests; interrupt again to stop at once", requests_.load()));
      }
      if (is_stopping_ && requests_ == 0) http_.stop();
    }
    if (!is_stopping_) throw Error("the server can accept no more connections", "start it again");
  }

  HttpOptions options;

 private:
  void bind() {
    socket_t listener{};
    // httplib's own options would let a second server share the port.
    http_.set_socket_options([&listener](socket_t candidate) {
      listener = candidate;
      const int yes = 1;
      if (kHostSystem != HostSystem::Windows) {
        setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, reinterpret_cast<const char*>(&yes), sizeof(yes));
      }
    });
    errno = 0;
    const std::string& host = options.access.host;
    const int wanted = options.port;
    options.port = wanted == 0 ? http_.bind_to_any_port(host) : http_.bind_to_port(host, wanted) ? wanted : -1;
    const int fault = errno;
    http_.set_socket_options(nullptr);
    if (options.port < 0 && fault == EADDRINUSE) {
      throw Error(fmt::format("port {} of {} is in use", wanted, host), "stop what uses it, or give another --port");
    }
    if (options.port < 0) {
      throw Error(fmt::format("cannot listen on port {} of {}: {}", wanted, host,
                              fault == EACCES ? "permission denied" : "that is no address of this machine"),
                  "give another --host or --port");
    }
    // httplib's backlog of five would make a burst of clients wait for seconds.
    listen(listener, SOMAXCONN);
  }

  void check_site(const Request& request, Response& response) const {
    const std::string origin = request.get_header_value("Origin");
    options.access.check_site(request.get_header_value("Host"), origin);
    response.set_header("Vary", "Origin");
    if (!origin.empty() && options.access.lists(origin)) response.set_header("Access-Control-Allow-Origin", origin);
  }

  void check_caller(const Request& request, Response& response) const {
    check_site(request, response);
    options.access.check_key(request.get_header_value("Authorization"));
  }

  // It holds a place until it is destroyed.
  std::shared_ptr<void> take_ticket() {
    const size_t ahead = requests_++;
    std::shared_ptr<void> ticket(nullptr, [this](void* /*nothing*/) { --requests_; });
    if (is_stopping_) throw ApiError(ApiError::kUnavailable, "the server is stopping", "try again when it is back");
    if (ahead < most_requests_) return ticket;
    throw ApiError(ApiError::kTooMany, fmt::format("the server already has {} requests", most_requests_),
                   "try again shortly, or start it with a longer --queue", "rate_limit_exceeded");
  }

  void post(Start start, const Request& request, Response& response, const ContentReader& reader) {
    std::shared_ptr<void> ticket;
    try {
      check_caller(request, response);
      if (start == nullptr) throw no_route(request);
      ticket = take_ticket();
    } catch (const ApiError&) {
      skip_body(request, reader);
      throw;
    }
    const bool expects_failure = service_->engine().is_failing();
    const std::shared_ptr<Outbox> outbox = (service_->*start)(Field(parse_body(read_body(request, reader))));
    deliver(outbox, ticket, expects_failure, response, reporter_);
  }

  void get_health(Response& response) const {
    const char* status = is_stopping_ ? "stopping" : service_->engine().is_failing() ? "failing" : "ok";
    if (status != std::string_view("ok")) response.status = ApiError::kUnavailable;
    send_json(response, to_text({{"status", status},
                                 {"requests", requests_.load()},
                                 {"answering", service_->engine().running()},
                                 {"recomputed_tokens", service_->recomputed_tokens()}}));
  }

  void get(const Request& request, Response& response) const {
    constexpr std::string_view kOneModel = "/v1/models/";
    check_site(request, response);
    if (request.path == "/health") return get_health(response);
    if (request.path == "/") {
      response.set_header("Content-Security-Policy", kPagePolicy);
      return response.set_content(kChatPage, "text/html; charset=utf-8");
    }
    options.access.check_key(request.get_header_value("Authorization"));
    const OrderedJson models = service_->models();
    if (request.path == "/v1/models") return send_json(response, to_text({{"object", "list"}, {"data", models}}));
    if (!request.path.starts_with(kOneModel)) throw no_route(request);
    const std::string name = request.path.substr(kOneModel.size());
    for (const OrderedJson& model : models) {
      if (model["id"] == name) return send_json(response, to_text(model));
    }
    throw ApiError(ApiError::kNotFound, fmt::format("there is no model called {:.200}", name), "/v1/models lists them",
                   "model_not_found", "model");
  }

  void answer_preflight(const Request& request, Response& response) const {
    check_site(request, response);
    response.set_header("Access-Control-Allow-Methods", "GET, POST");
    response.set_header("Access-Control-Allow-Headers", "Authorization, *");
    response.status = 204;
  }

  void add_routes() {
    using Handling = httplib::Server::HandlerResponse;
    http_.set_default_headers({{"X-Content-Type-Options", "nosniff"}});
    // Only a POST gets as far as httplib's own routing, which reads any other body without a limit.
    http_.set_pre_routing_handler([this](const Request& request, Response& response) {
      // No response here can be sent in parts.
      const_cast<Request&>(request).ranges.clear();  // NOLINT(cppcoreguidelines-pro-type-const-cast)
      if (request.method == "POST") return Handling::Unhandled;
      if (request.method == "OPTIONS") {
        answer_preflight(request, response);
      } else if (request.method == "GET" || request.method == "HEAD") {
        get(request, response);
      } else {
        throw no_route(request);
      }
      return Handling::Handled;
    });
    http_.Post("[^]*", [this](const Request& request, Response& response, const ContentReader& reader) {
      const auto* route = std::ranges::find(kPostRoutes, request.path, [](const auto& each) { return each.first; });
      post(route != kPostRoutes.end() ? route->second : nullptr, request, response, reader);
    });
    http_.set_exception_handler([](const Request& /*request*/, Response& response, const std::exception_ptr& error) {
      send_error(response, ApiError::from(error));
    });
    http_.set_error_handler([](const Request& /*request*/, Response& response) {
      if (!response.body.empty()) return;
      send_error(response, ApiError(response.status, "the request is not valid HTTP, or a line of it is too long",
                                    "mend the client"));
    });
    http_.set_logger([this](const Request& request, const Response& response) {
      reporter_.detail(fmt::format("{} {} {}", response.status, to_text(request.method), to_text(request.path)));
    });
  }

  size_t most_requests_;
  Reporter& reporter_;
  Service* service_ = nullptr;
  std::atomic<size_t> requests_ = 0;
  std::atomic<bool> is_stopping_ = false;
  httplib::Server http_;
};

HttpServer::HttpServer(const HttpOptions& options, size_t parallel, Reporter& reporter)
    : routes_(std::make_unique<Routes>(options, parallel, reporter)) {}

HttpServer::~HttpServer() = default;

int HttpServer::port() const { return routes_->options.port; }

std::string HttpServer::url() const {
  const std::string& host = routes_->options.access.host;
  return fmt::format("http://{}:{}", host.find(':') != std::string::npos ? "[" + host + "]" : host, port());
}

void HttpServer::serve(Service& service, const std::function<bool()>& should_stop) {
  routes_->serve(service, should_stop);
}

}  // namespace hexcast::server
