#include "server/http/http_server.h"

#include <fmt/format.h>

#include <boost/asio/co_spawn.hpp>
#include <boost/asio/detached.hpp>
#include <boost/asio/executor_work_guard.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/redirect_error.hpp>
#include <boost/asio/use_awaitable.hpp>
#include <list>
#include <thread>

#include "base/json.h"
#include "base/platform.h"
#include "server/http/connection.h"
#include "server/http/form.h"

namespace hexcast::server {
namespace {

using asio::ip::tcp;

// Of connections that have not sent a whole request. With the default queue, all stay under the usual 1,024
// descriptors.
constexpr size_t kMostArriving = 768;
constexpr size_t kLargeBodyBytes = size_t{64} << 10, kPartBytes = size_t{64} << 10;
constexpr std::chrono::milliseconds kTick{200};

// Threads that parse and check requests, which can take too long for the one that serves all sockets.
class Workers {
 public:
  Workers() = default;
  ~Workers() {
    work_.stop();
    for (std::thread& thread : threads_) thread.join();
  }
  Workers(const Workers&) = delete;
  Workers& operator=(const Workers&) = delete;

  void start(int count) {
    for (int i = 0; i < count; ++i) threads_.emplace_back([this] { work_.run(); });
  }
  asio::io_context& context() { return work_; }

 private:
  asio::io_context work_;
  asio::executor_work_guard<asio::io_context::executor_type> guard_ = asio::make_work_guard(work_);
  std::vector<std::thread> threads_;
};

asio::awaitable<std::shared_ptr<Outbox>> start_request(Service& service, RequestHead head, std::string body) {
  const OrderedJson json =
      head.takes_form() ? parse_form(head.content_type, std::exchange(body, {})) : parse_body(std::exchange(body, {}));
  co_return service.start(head.path, RequestField(json));
}

// Appends about a part's worth, and forgets `rest` at its end.
void take_from_rest(Outbox::Mail& mail) {
  while (mail.rest && mail.text.size() < kPartBytes) {
    if (!mail.rest(mail.text)) mail.rest = nullptr;
  }
}

}  // namespace

class HttpServer::Listener {
 public:
  Listener(HttpOptions given, size_t parallel, Reporter& reporter)
      : options(std::move(given)), most_requests_(parallel + options.queue), reporter_(reporter) {
    bind();
    small_requests_.start(2);
    // Parsing takes many times a body's size, so large ones come one after another.
    large_requests_.start(1);
  }

  void serve(Service& service, const std::function<bool()>& should_stop) {
    service_ = &service;
    routes_.emplace(options.access, service);
    asio::co_spawn(io_, accept(), asio::detached);
    while (!is_stopping_ || !answering_.empty()) {
      io_.run_one_for(kTick);
      if (!should_stop() || std::exchange(is_stopping_, true) || answering_.empty()) continue;
      reporter_.notice(fmt::format("finishing {} requests; interrupt again to stop at once", answering_.size()));
      for (Connection* connection : answering_) connection->hurry();
    }
    acceptor_.close();
    for (Connection* connection : arriving_) connection->close();
    io_.run();
  }

  HttpOptions options;

 private:
  using Connections = std::list<Connection*>;

  // A connection's place in one of the two lists.
  class Place {
   public:
    Place(Connections& list, Connection& connection) : list_(&list), item_(list.insert(list.end(), &connection)) {}
    ~Place() { list_->erase(item_); }
    Place(const Place&) = delete;
    Place& operator=(const Place&) = delete;

    void move_to(Connections& other) { other.splice(other.end(), *std::exchange(list_, &other), item_); }

   private:
    Connections* list_;
    Connections::iterator item_;
  };

  void bind() {
    const std::string& host = options.access.host;
    boost::system::error_code fault;
    const auto found = tcp::resolver(io_).resolve(host, std::to_string(options.port), tcp::resolver::passive, fault);
    for (const tcp::endpoint address : found) {
      acceptor_ = tcp::acceptor(io_);
      if (acceptor_.open(address.protocol(), fault)) continue;
      // On Windows it would let a second server share the port.
      acceptor_.set_option(tcp::acceptor::reuse_address(kHostSystem != HostSystem::Windows));
      if (!acceptor_.bind(address, fault)) acceptor_.listen(tcp::acceptor::max_listen_connections, fault);
      if (!fault || fault == asio::error::address_in_use) break;
    }
    if (fault == asio::error::address_in_use) {
      throw Error(fmt::format("port {} of {} is in use", options.port, host),
                  "stop what uses it, or give another --port");
    }
    if (fault) {
      throw Error(
          fmt::format("cannot listen on port {} of {}: {}", options.port, host,
                      fault == asio::error::access_denied ? "permission denied" : "that is no address of this machine"),
          "give another --host or --port");
    }
    options.port = acceptor_.local_endpoint().port();
    options.access.is_local = acceptor_.local_endpoint().address().is_loopback();
    if (options.access.is_local || !options.access.api_key.empty() || options.is_open_to_all) return;
    throw UsageError(fmt::format("on {} anyone who can reach this machine could use the server", host),
                     "give it a key with --api-key-file or HEXCAST_API_KEY, or allow that with --no-api-key");
  }

  // Whoever has taken longest over a request makes room, so that slow clients cannot keep others out.
  void drop_slowest() {
    const auto open = std::ranges::find_if(arriving_, &Connection::is_open);
    if (open != arriving_.end()) (*open)->close();
  }

  asio::awaitable<void> accept() {
    asio::steady_timer pause(io_);
    while (acceptor_.is_open()) {
      boost::system::error_code fault;
      tcp::socket socket(io_);
      co_await acceptor_.async_accept(socket, asio::redirect_error(asio::use_awaitable, fault));
      if (!acceptor_.is_open()) break;
      if (arriving_.size() >= kMostArriving || fault == asio::error::no_descriptors) drop_slowest();
      try {
        if (!fault) asio::co_spawn(io_, converse(std::make_shared<Connection>(std::move(socket))), asio::detached);
      } catch (const std::bad_alloc&) {
        drop_slowest();
      }
      if (!fault) continue;
      pause.expires_after(std::chrono::milliseconds(1));
      co_await pause.async_wait(asio::use_awaitable);
    }
  }

  asio::awaitable<void> converse(std::shared_ptr<Connection> connection) {
    if (!acceptor_.is_open()) co_return;
    Place place(arriving_, *connection);
    RequestHead head;
    std::optional<Response> refusal;
    try {
      try {
        head = co_await connection->read_head();
        co_await answer(*connection, head, place);
      } catch (const ConnectionLost&) {
        throw;
      } catch (...) {
        refusal = error_response(ApiError::from(std::current_exception()), dialect_of(head.path));
      }
      place.move_to(arriving_);
      if (refusal && connection->status() == 0) co_await connection->send(*refusal);
      reporter_.detail(fmt::format("{} {} {}", connection->status(), to_text(head.method), to_text(head.path)));
      co_await connection->linger();
    } catch (const std::exception&) {
      reporter_.detail(fmt::format("lost {} {}", to_text(head.method), to_text(head.path)));
    }
    connection->close();
  }

  void check_room() const {
    if (is_stopping_) throw ApiError(ApiError::kUnavailable, "the server is stopping", "try again when it is back");
    if (answering_.size() < most_requests_) return;
    throw ApiError(ApiError::kTooMany, fmt::format("the server already has {} requests", most_requests_),
                   "try again shortly, or start it with a longer --queue", "rate_limit_exceeded");
  }

  asio::awaitable<void> answer(Connection& connection, const RequestHead& head, Place& place) {
    connection.set_headers(routes_->admit_site(head));
    if (head.method != "POST") {
      const Response response = routes_->answer(head, {answering_.size(), is_stopping_});
      co_await connection.send(response);
      co_return;
    }
    routes_->admit_post(head);
    check_room();
    std::shared_ptr<Outbox> outbox;
    {
      MemoryBudget::Claim claim(service_->budget());
      std::string body = co_await connection.read_body(claim);
      check_room();
      place.move_to(answering_);
      Workers& workers = body.size() > kLargeBodyBytes ? large_requests_ : small_requests_;
      outbox = co_await asio::co_spawn(workers.context(), start_request(*service_, head, std::move(body)),
                                       asio::use_awaitable);
    }
    const std::unique_ptr<Outbox, void (*)(Outbox*)> abandons(outbox.get(), [](Outbox* left) { left->abandon(); });
    co_await deliver(connection, *outbox, dialect_of(head.path));
  }

  asio::awaitable<void> deliver(Connection& connection, Outbox& outbox, Dialect dialect) {
    for (bool is_over = false; !is_over;) {
      Outbox::Mail mail = co_await connection.next_mail(outbox);
      is_over = mail.is_last;
      if (mail.failure) {
        const ApiError error = ApiError::from(mail.failure);
        reporter_.notice(fmt::format("a request failed: {} ({})", error.cause(), error.remedy()));
        if (connection.status() == 0) throw ApiError(error);
        mail.text += error.as_event(dialect);
      }
      take_from_rest(mail);
      if (!outbox.streams() && !mail.rest) {
        Response whole;
        whole.body = std::move(mail.text);
        if (!outbox.type.empty()) whole.type = outbox.type;
        co_await connection.send(whole);
        co_return;
      }
      const std::string_view type = !outbox.type.empty() ? outbox.type
                                    : outbox.streams()   ? "text/event-stream"
                                                         : Response::kJson;
      if (connection.status() == 0) co_await connection.begin(type);
      for (; mail.rest; take_from_rest(mail)) {
        std::string part = std::exchange(mail.text, {});
        co_await connection.send_part(std::move(part), false);
      }
      co_await connection.send_part(std::move(mail.text), is_over);
    }
  }

  size_t most_requests_;
  Reporter& reporter_;
  Service* service_ = nullptr;
  std::optional<Routes> routes_;
  Connections arriving_;  // or refused; the oldest first
  Connections answering_;
  bool is_stopping_ = false;
  asio::io_context io_;
  tcp::acceptor acceptor_{io_};
  Workers small_requests_;
  Workers large_requests_;
};

HttpServer::HttpServer(const HttpOptions& options, size_t parallel, Reporter& reporter)
    : listener_(std::make_unique<Listener>(options, parallel, reporter)) {}

HttpServer::~HttpServer() = default;

int HttpServer::port() const { return listener_->options.port; }

std::string HttpServer::url() const {
  const std::string& host = listener_->options.access.host;
  return fmt::format("http://{}:{}", host.find(':') != std::string::npos ? "[" + host + "]" : host, port());
}

void HttpServer::serve(Service& service, const std::function<bool()>& should_stop) {
  listener_->serve(service, should_stop);
}

}  // namespace hexcast::server
