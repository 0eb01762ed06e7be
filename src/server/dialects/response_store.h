#pragma once

#include <deque>
#include <map>
#include <mutex>
#include <optional>
#include <string>

namespace hexcast::server {

// The latest responses and their items, by id, for later requests to refer to. They are only in memory. Any thread may
// use it.
class ResponseStore {
 public:
  static constexpr size_t kBytes = size_t{64} << 20;

  void keep(const std::string& id, std::string text) {
    const std::scoped_lock lock(mutex_);
    bytes_ += text.size() + kOverhead;
    texts_[id] = std::move(text);
    for (order_.push_back(id); bytes_ > kBytes; order_.pop_front())
      bytes_ -= texts_.extract(order_.front()).mapped().size() + kOverhead;
  }

  [[nodiscard]] std::optional<std::string> find(const std::string& id) {
    const std::scoped_lock lock(mutex_);
    const auto found = texts_.find(id);
    return found == texts_.end() ? std::nullopt : std::optional(found->second);
  }

 private:
  static constexpr size_t kOverhead = 256;

  std::mutex mutex_;
  std::map<std::string, std::string> texts_;
  std::deque<std::string> order_;
  size_t bytes_ = 0;
};

}  // namespace hexcast::server
