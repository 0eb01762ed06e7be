#include "server/http/connection.h"

#include <fmt/format.h>

#include <zlib.h>
#include <boost/asio/post.hpp>
#include <boost/asio/redirect_error.hpp>
#include <boost/asio/use_awaitable.hpp>
#include <boost/asio/write.hpp>
#include <boost/beast/http/read.hpp>

#include <charconv>

namespace hexcast::server {
namespace {

namespace http = boost::beast::http;
using namespace std::chrono_literals;
using boost::system::error_code;

constexpr uint32_t kMostHeadBytes = 32 << 10, kMostPathBytes = 8 << 10;
constexpr size_t kMostBodyBytes = size_t{16} << 20, kExemptBodyBytes = size_t{64} << 10;
// A body has as long as a head, and a second more for each of these that has come.
constexpr size_t kLeastBytesASecond = size_t{64} << 10;
constexpr auto kReadTime = 10s, kWriteTime = 30s, kHurriedWriteTime = 10s;

auto noting(error_code& fault) { return asio::redirect_error(asio::use_awaitable, fault); }

std::string path_of(const std::string& target) {
  const std::string escaped = target.substr(0, target.find('?'));
  std::string path;
  for (size_t i = 0; i < escaped.size(); ++i) {
    uint8_t byte = 0;
    const char* digits = &escaped[i] + 1;
    const bool is_escape =
        escaped[i] == '%' && i + 2 < escaped.size() && std::from_chars(digits, digits + 2, byte, 16).ptr == digits + 2;
    path += is_escape ? static_cast<char>(byte) : escaped[i];
    i += is_escape ? 2 : 0;
  }
  return path;
}

class Inflater {
 public:
  Inflater() {
    constexpr int kEitherHeader = 32 + MAX_WBITS;
    if (inflateInit2(&stream_, kEitherHeader) != Z_OK) throw std::bad_alloc();
  }
  ~Inflater() { inflateEnd(&stream_); }
  Inflater(const Inflater&) = delete;
  Inflater& operator=(const Inflater&) = delete;

  // A piece grows at most a thousandfold.
  void append(std::span<char> piece, std::string& body) {
    std::array<Bytef, 1 << 14> out{};
    stream_.next_in = reinterpret_cast<Bytef*>(piece.data());
    stream_.avail_in = piece.size();
    do {
      stream_.next_out = out.data();
      stream_.avail_out = out.size();
      if (const int status = inflate(&stream_, Z_NO_FLUSH); status < Z_OK && status != Z_BUF_ERROR)
        throw ApiError(ApiError::kBadRequest, "the body is not compressed as its header says", "mend the client");
      body.append(reinterpret_cast<const char*>(out.data()), out.size() - stream_.avail_out);
    } while (stream_.avail_out == 0);
  }

 private:
  z_stream stream_{};
};

ApiError body_too_large() {
  return {ApiError::kTooLarge, fmt::format("the body is over {} MiB", kMostBodyBytes >> 20),
          "send less: scale pictures down, and compress or split a recording", "request_too_large"};
}

}  // namespace

Connection::Connection(asio::ip::tcp::socket socket)
    : socket_(std::move(socket)),
      buffer_(2 * size_t{kMostHeadBytes}),
      deadline_(socket_.get_executor()),
      mail_alarm_(socket_.get_executor()) {
  error_code gone;
  socket_.set_option(asio::ip::tcp::no_delay(true), gone);
  parser_.header_limit(kMostHeadBytes);
  parser_.body_limit(UINT64_MAX);  // read_body has the limit, after the key is checked
}

void Connection::set_deadline(Clock::time_point when) {
  deadline_.expires_at(when);
  deadline_.async_wait([weak = weak_from_this()](const error_code& cancelled) {
    const std::shared_ptr<Connection> self = weak.lock();
    if (cancelled || !self || self->deadline_.expiry() > Clock::now()) return;
    if (self->is_writing_) return self->close();
    self->is_late_ = true;
    error_code gone;
    self->socket_.shutdown(asio::socket_base::shutdown_receive, gone);
    self->socket_.cancel(gone);
  });
}

void Connection::check_read(const error_code& fault) const {
  if (is_late_ && parser_.got_some()) {
    throw ApiError(ApiError::kTimeout, "the request came too slowly",
                   fmt::format("send its head within {} s, and its body at {} KiB a second or more", kReadTime.count(),
                               kLeastBytesASecond >> 10));
  }
  if (!fault || fault == http::error::need_buffer) return;
  if (fault == http::error::header_limit) {
    throw ApiError(ApiError::kHeadTooLarge,
                   fmt::format("the request's path and headers are over {} KiB", kMostHeadBytes >> 10), "send less");
  }
  if (!parser_.got_some() || fault.category() != make_error_code(http::error::bad_method).category())
    throw ConnectionLost();
  throw ApiError(ApiError::kBadRequest, "the request is not valid HTTP, or is cut off: " + fault.message(),
                 "mend the client");
}

asio::awaitable<RequestHead> Connection::read_head() {
  error_code fault;
  set_deadline(Clock::now() + kReadTime);
  co_await http::async_read_header(socket_, buffer_, parser_, noting(fault));
  check_read(fault);
  const auto& request = parser_.get();
  if (request.target().size() > kMostPathBytes)
    throw ApiError(ApiError::kPathTooLong, fmt::format("the path is over {} KiB", kMostPathBytes >> 10), "shorten it");
  RequestHead head;
  head.method = std::string(request.method_string());
  head.path = path_of(std::string(request.target()));
  head.host = std::string(request[http::field::host]);
  head.origin = std::string(request[http::field::origin]);
  head.authorization = std::string(request[http::field::authorization]);
  // As Anthropic's clients send it.
  if (const auto key = request["x-api-key"]; head.authorization.empty() && !key.empty())
    head.authorization = "Bearer " + std::string(key);
  head.content_type = std::string(request[http::field::content_type]);
  co_return head;
}

asio::awaitable<std::string> Connection::read_body(MemoryBudget::Claim& claim) {
  auto& request = parser_.get();
  if (parser_.content_length().value_or(0) > kMostBodyBytes) throw body_too_large();
  std::optional<Inflater> inflater;
  if (const auto encoding = request[http::field::content_encoding]; encoding == "gzip" || encoding == "deflate") {
    inflater.emplace();
  } else if (!encoding.empty() && encoding != "identity") {
    throw ApiError(ApiError::kWrongEncoding, "the body has an unknown Content-Encoding", "send it plain, or in gzip");
  }
  if (boost::beast::iequals(request[http::field::expect], "100-continue"))
    co_await write("HTTP/1.1 100 Continue\r\n\r\n");
  std::string body;
  const Clock::time_point start = Clock::now();
  buffer_.reserve(kMostHeadBytes);  // Beast reads no more at a time than there is room for
  for (size_t received = 0; !parser_.is_done();) {
    error_code fault;
    set_deadline(start + kReadTime + std::chrono::seconds(received / kLeastBytesASecond));
    request.body().data = scratch_.data();
    request.body().size = scratch_.size();
    co_await http::async_read_some(socket_, buffer_, parser_, noting(fault));
    check_read(fault);
    const std::span<char> piece(scratch_.data(), scratch_.size() - request.body().size);
    received += piece.size();
    if (inflater) inflater->append(piece, body);
    if (!inflater) body.append(piece.data(), piece.size());
    if (std::max(received, body.size()) > kMostBodyBytes) throw body_too_large();
    claim.resize(body.capacity(), kExemptBodyBytes);
  }
  deadline_.expires_at(Clock::time_point::max());
  co_return body;
}

asio::awaitable<void> Connection::write(std::string bytes) {
  error_code fault;
  const Clock::time_point start = Clock::now();
  const bool is_hurried = patience_left_.has_value();
  is_writing_ = true;
  set_deadline(start + patience_left_.value_or(kWriteTime));
  co_await asio::async_write(socket_, asio::buffer(bytes), noting(fault));
  is_writing_ = false;
  deadline_.expires_at(Clock::time_point::max());
  if (is_hurried) *patience_left_ -= Clock::now() - start;
  if (fault) throw ConnectionLost();
}

void Connection::hurry() {
  patience_left_ = kHurriedWriteTime;
  if (is_writing_) set_deadline(Clock::now() + kHurriedWriteTime);
}

std::string Connection::head_of(const Response& response, bool is_whole) {
  status_ = response.status;
  std::string head = fmt::format("HTTP/1.1 {} {}\r\nConnection: close\r\nX-Content-Type-Options: nosniff\r\n", status_,
                                 std::string(http::obsolete_reason(http::int_to_status(status_))));
  for (const Headers* headers : {&std::as_const(headers_), &response.headers}) {
    for (const auto& [name, value] : *headers) head += fmt::format("{}: {}\r\n", name, value);
  }
  if (status_ == 204) return head + "\r\n";
  head += fmt::format("Content-Type: {}\r\n", response.type);
  if (is_whole) return head + fmt::format("Content-Length: {}\r\n\r\n", response.body.size());
  return head + "Cache-Control: no-cache\r\n" + (has_chunks() ? "Transfer-Encoding: chunked\r\n\r\n" : "\r\n");
}

asio::awaitable<void> Connection::send(const Response& response) {
  std::string bytes = head_of(response, true);
  if (parser_.get().method() != http::verb::head) bytes += response.body;
  co_await write(std::move(bytes));
}

asio::awaitable<void> Connection::begin(std::string_view type) {
  Response response;
  response.type = type;
  co_await write(head_of(response, false));
}

asio::awaitable<void> Connection::send_part(std::string text, bool is_last) {
  if (has_chunks() && !text.empty()) text = fmt::format("{:x}\r\n{}\r\n", text.size(), text);
  if (has_chunks() && is_last) text += "0\r\n\r\n";
  co_await write(std::move(text));
}

void Connection::watch_for_hang_up() {  // NOLINT(misc-no-recursion): each call only starts a read
  is_watching_ = true;
  socket_.async_read_some(asio::buffer(scratch_),
                          [self = shared_from_this()](const error_code& fault, size_t /*bytes*/) {
                            if (!fault) return self->watch_for_hang_up();
                            self->has_left_ = true;
                            self->mail_alarm_.cancel();
                          });
}

asio::awaitable<Outbox::Mail> Connection::next_mail(Outbox& outbox) {
  if (!is_watching_) watch_for_hang_up();
  const std::function<void()> wake = [weak = weak_from_this(), executor = socket_.get_executor()] {
    asio::post(executor, [weak] {
      if (const std::shared_ptr<Connection> self = weak.lock()) self->mail_alarm_.cancel();
    });
  };
  while (!has_left_) {
    std::optional<Outbox::Mail> mail = outbox.collect(wake);
    if (mail) co_return std::move(*mail);
    error_code woken;
    mail_alarm_.expires_at(Clock::time_point::max());
    co_await mail_alarm_.async_wait(noting(woken));
  }
  throw ConnectionLost();
}

asio::awaitable<void> Connection::linger() {
  if (parser_.is_done() || is_late_) co_return;
  error_code fault;
  socket_.shutdown(asio::socket_base::shutdown_send, fault);
  set_deadline(Clock::now() + kReadTime);
  while (!fault && !is_late_) co_await socket_.async_read_some(asio::buffer(scratch_), noting(fault));
}

void Connection::close() {
  error_code gone;
  socket_.close(gone);
  deadline_.cancel();
}

}  // namespace hexcast::server
