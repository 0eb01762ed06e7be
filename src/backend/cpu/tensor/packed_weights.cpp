#include "backend/cpu/tensor/packed_weights.h"

#include <algorithm>

#include "backend/cpu/tensor/program.h"

namespace hexcast::cpu {

const float* PackedWeights::get(const Weight& constant, const std::string& layout, int64_t floats,
                                const std::function<void(float*)>& fill) {
  constexpr int64_t kLine = 16, kLeast = 1 << 14, kMost = 1 << 24;
  auto& [held, known] =
      known_[{constant.values.identity(), constant.scales.identity(), constant.values.shape(), layout}];
  if (holds_constants_) held = constant;
  if (known != nullptr) return known;
  // Weights lie in the order of their use, so that a product's prefetches run on into the next one's.
  floats = round_up(floats, kLine);
  if (floats > std::ssize(spare_)) {
    const int64_t room = std::max(floats, std::clamp(4 * (floats_ + floats), kLeast, kMost));
    const Pages& pages = pages_.emplace_back(room * 4, Pages::Use::Whole, "weights");
    spare_ = std::span(reinterpret_cast<float*>(pages.data()), room);
  }
  fill(spare_.data());
  known = spare_.data();
  spare_ = spare_.subspan(floats);
  floats_ += floats;
  return known;
}

}  // namespace hexcast::cpu
