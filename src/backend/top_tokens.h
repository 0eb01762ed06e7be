#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <vector>

namespace hexcast {

// A token with its logit, weight or probability.
struct Candidate {
  float weight = 0;
  int32_t token = 0;

  // The likelier comes first, and of two equals the lower token.
  bool operator<(const Candidate& other) const {
    return weight != other.weight ? weight > other.weight : token < other.token;
  }
};

// Finds the largest few of a vocabulary's values, which come in order and in any number of parts.
class TopTokens {
 public:
  void start(size_t count) {
    count_ = count;
    next_token_ = 0;
    heap_.clear();
    heap_.reserve(count);
  }

  template <class Number>
  void see(std::span<const Number> values) {
    constexpr size_t kBlock = 64;
    for (; heap_.size() < count_ && !values.empty(); values = values.subspan(1)) {
      heap_.push_back({static_cast<float>(values[0]), next_token_++});
      std::push_heap(heap_.begin(), heap_.end());
    }
    for (; !values.empty(); values = values.subspan(std::min(kBlock, values.size()))) {
      const std::span block = values.first(std::min(kBlock, values.size()));
      // Nearly every block holds nothing new, and this test runs on vectors.
      const auto least = static_cast<Number>(heap_.front().weight);
      std::conditional_t<sizeof(Number) == 2, uint16_t, uint32_t> larger = 0;
      for (const Number value : block) larger += value > least ? 1 : 0;
      for (size_t i = 0; larger != 0 && i < block.size(); ++i) {
        if (!(static_cast<float>(block[i]) > heap_.front().weight)) continue;
        std::pop_heap(heap_.begin(), heap_.end());
        heap_.back() = {static_cast<float>(block[i]), next_token_ + static_cast<int32_t>(i)};
        std::push_heap(heap_.begin(), heap_.end());
      }
      next_token_ += static_cast<int32_t>(block.size());
    }
  }

  // The largest first. They last until the next start.
  std::span<Candidate> finish() {
    std::sort_heap(heap_.begin(), heap_.end());
    return heap_;
  }

  std::span<Candidate> of(std::span<const float> values, size_t count) {
    start(count);
    see(values);
    return finish();
  }

 private:
  size_t count_ = 0;
  int32_t next_token_ = 0;
  std::vector<Candidate> heap_;  // with the least in front
};

}  // namespace hexcast
