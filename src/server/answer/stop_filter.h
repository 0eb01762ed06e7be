#pragma once

#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace hexcast::server {

// Passes a text on as it comes, up to the first of some strings. What might be the start of one is held back.
class StopFilter {
 public:
  // None is empty.
  explicit StopFilter(std::vector<std::string> stops) : stops_(std::move(stops)) {}

  // What is now known to lie before any stop.
  std::string push(std::string_view piece);
  [[nodiscard]] bool has_stopped() const { return !stop_.empty(); }
  // The one that was found.
  [[nodiscard]] const std::string& stop() const { return stop_; }
  // What was held back; after a stop, that and all that followed it.
  std::string rest() { return std::exchange(held_, {}); }

 private:
  std::vector<std::string> stops_;
  std::string held_;
  std::string stop_;
};

}  // namespace hexcast::server
