#include "server/answer/stop_filter.h"

#include <algorithm>
#include <tuple>

namespace hexcast::server {

std::string StopFilter::push(std::string_view piece) {
  held_ += piece;
  if (has_stopped()) return {};
  size_t clear = std::string::npos;
  for (const std::string& stop : stops_) {
    if (const size_t at = held_.find(stop); at < clear) std::tie(clear, stop_) = std::pair(at, stop);
  }
  if (!has_stopped()) {
    const auto may_start_here = [&](const std::string& stop) {
      return stop.starts_with(std::string_view(held_).substr(clear));
    };
    for (clear = 0; clear < held_.size() && std::ranges::none_of(stops_, may_start_here);) ++clear;
  }
  std::string passed = held_.substr(0, clear);
  held_.erase(0, clear);
  return passed;
}

}  // namespace hexcast::server
