#pragma once

#include <atomic>
#include <exception>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <utility>

#include "server/memory_budget.h"

namespace hexcast::server {

// A response's body, on its way from the engine's thread to its reader's.
class Outbox {
 public:
  // Appends a little more of a long text, and returns whether any is left. As JSON, a response may take ten times
  // the memory of its numbers, so it is written only as fast as it is sent.
  using Rest = std::function<bool(std::string& text)>;

  struct Mail {
    std::string text;
    bool is_last = false;
    std::exception_ptr failure;  // this and the next only in the last
    Rest rest;
  };

  // `bytes` is the most that the request will hold.
  Outbox(bool streams, MemoryBudget& budget, size_t bytes) : streams_(streams), claim_(budget) {
    constexpr size_t kExempt = size_t{512} << 10;
    claim_.resize(bytes, kExempt);
  }

  static std::shared_ptr<Outbox> holding(std::string text, MemoryBudget& budget) {
    auto outbox = std::make_shared<Outbox>(false, budget, text.size());
    outbox->post({std::move(text), true});
    return outbox;
  }

  [[nodiscard]] bool streams() const { return streams_; }

  // Whatever comes after the last is ignored.
  void post(Mail mail) {
    const std::scoped_lock lock(mutex_);
    if (!is_wanted_) return;
    mail.text = std::move(mail_.text += mail.text);
    mail_ = std::move(mail);
    is_wanted_ = !mail_.is_last;
    backlog_ = mail_.text.size();
    if (on_mail_) std::exchange(on_mail_, nullptr)();
  }

  // All that has come. If that is nothing, `on_mail` is called once there is more, on the poster's thread.
  std::optional<Mail> collect(std::function<void()> on_mail) {
    const std::scoped_lock lock(mutex_);
    backlog_ = 0;
    if (mail_.is_last || !mail_.text.empty()) return std::exchange(mail_, {});
    on_mail_ = std::move(on_mail);
    return std::nullopt;
  }

  // Nobody waits for more.
  void abandon() {
    const std::scoped_lock lock(mutex_);
    is_wanted_ = false;
    on_mail_ = nullptr;
    mail_ = {};
  }
  [[nodiscard]] bool is_wanted() const { return is_wanted_; }
  // Its reader lags, so no more should be written for now.
  [[nodiscard]] bool is_full() const { return backlog_ > kMostBacklog; }

  std::string_view type;  // unless it is JSON, or a stream of server-sent events

 private:
  static constexpr size_t kMostBacklog = size_t{64} << 10;

  bool streams_;
  MemoryBudget::Claim claim_;
  std::mutex mutex_;
  Mail mail_;
  std::function<void()> on_mail_;
  std::atomic<size_t> backlog_ = 0;
  std::atomic<bool> is_wanted_ = true;
};

}  // namespace hexcast::server
