#pragma once

#include <boost/asio/awaitable.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/http/buffer_body.hpp>
#include <boost/beast/http/parser.hpp>

#include "server/http/routes.h"

namespace hexcast::server {

namespace asio = boost::asio;

// The client has left, or has stopped reading. No response can follow.
struct ConnectionLost : std::exception {};

// One request and its response, each under a deadline. It takes no thread while it waits.
class Connection : public std::enable_shared_from_this<Connection> {
 public:
  explicit Connection(asio::ip::tcp::socket socket);

  // A request that is broken, too large or too slow is an ApiError.
  asio::awaitable<RequestHead> read_head();
  asio::awaitable<std::string> read_body(MemoryBudget::Claim& claim);

  // `headers` go with whichever response follows.
  void set_headers(Headers headers) { headers_ = std::move(headers); }
  asio::awaitable<void> send(const Response& response);
  // A response in parts. Unless the last comes, the client sees that it is cut.
  asio::awaitable<void> begin(std::string_view type);
  asio::awaitable<void> send_part(std::string text, bool is_last);
  // 0 until a response has begun.
  [[nodiscard]] int status() const { return status_; }

  // Waits for the next mail, unless the client hangs up first.
  asio::awaitable<Outbox::Mail> next_mail(Outbox& outbox);
  // A client that is still sending would lose the response if its bytes were left unread.
  asio::awaitable<void> linger();
  // A client that is slow to read gets only a few more seconds.
  void hurry();
  void close();
  [[nodiscard]] bool is_open() const { return socket_.is_open(); }

 private:
  using Clock = std::chrono::steady_clock;

  // Then a read ends, and a write loses the connection.
  void set_deadline(Clock::time_point when);
  asio::awaitable<void> write(std::string bytes);
  [[nodiscard]] std::string head_of(const Response& response, bool is_whole);
  [[nodiscard]] bool has_chunks() const { return parser_.get().version() >= 11; }
  void check_read(const boost::system::error_code& fault) const;
  void watch_for_hang_up();

  asio::ip::tcp::socket socket_;
  boost::beast::flat_buffer buffer_;
  boost::beast::http::request_parser<boost::beast::http::buffer_body> parser_;
  asio::steady_timer deadline_;
  asio::steady_timer mail_alarm_;
  std::optional<Clock::duration> patience_left_;  // for all further writes together, once it is in a hurry
  std::array<char, 4096> scratch_{};
  Headers headers_;
  int status_ = 0;
  bool is_late_ = false;
  bool is_writing_ = false;
  bool is_watching_ = false;
  bool has_left_ = false;
};

}  // namespace hexcast::server
