#pragma once

#include <condition_variable>
#include <deque>
#include <optional>

#include "server/service.h"

namespace hexcast::api {

struct Event {
  std::string text;
  bool is_json = true;
};

// A request in progress, as the library's caller reads it. Any failure is a RequestFailure.
class Response {
 public:
  // Without a body, for a route that takes none.
  Response(server::Service& service, std::string_view route, std::optional<std::string_view> body);
  ~Response() { cancel(); }
  Response(const Response&) = delete;
  Response& operator=(const Response&) = delete;

  // None if nothing has come in that time, or if it is over. One thread at a time may call it.
  std::optional<Event> next(std::chrono::milliseconds patience);

  // Any thread may call the rest.
  [[nodiscard]] bool streams() const { return outbox_->streams(); }
  [[nodiscard]] bool is_over() const { return is_over_; }
  // Whether the model may still be working on it.
  [[nodiscard]] bool is_wanted() const { return outbox_->is_wanted(); }
  void cancel();

 private:
  struct Bell {
    void ring();

    std::mutex mutex;
    std::condition_variable rung;
    bool has_rung = false;
  };

  void take(server::Outbox::Mail mail);
  [[noreturn]] void fail(const std::exception_ptr& failure) const;

  server::Dialect dialect_;
  std::shared_ptr<server::Outbox> outbox_;
  std::shared_ptr<Bell> bell_ = std::make_shared<Bell>();
  std::deque<Event> events_;
  std::exception_ptr failure_;
  bool has_last_mail_ = false;
  std::atomic<bool> is_over_ = false;
  std::atomic<bool> is_cancelled_ = false;
};

}  // namespace hexcast::api
