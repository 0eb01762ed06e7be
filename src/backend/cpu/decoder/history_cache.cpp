#include "backend/cpu/decoder/history_cache.h"

#include <algorithm>
#include <bit>
#include <cfloat>
#include <cmath>
#include <cstring>

namespace hexcast::cpu {

HistoryCache::HistoryCache(int64_t width, int32_t cells, DType dtype)
    : width_(width),
      dtype_(dtype),
      values_(cells * width * bits_of(dtype) / 8, Pages::Use::Gradual, "convolution cache"),
      steps_(cells * int64_t{sizeof(float)}, Pages::Use::Gradual, "convolution cache") {}

void HistoryCache::write(int32_t cell, const float* values, float least_step) {
  if (dtype_ == DType::F32) return static_cast<void>(std::copy_n(values, width_, row<float>(cell)));
  // As integers, magnitudes keep their order, and a NaN is the largest.
  int32_t peak_bits = 0;
  for (int64_t i = 0; i < width_; ++i) peak_bits = std::max(peak_bits, std::bit_cast<int32_t>(values[i]) & INT32_MAX);
  const auto peak = std::bit_cast<float>(peak_bits);
  if (!std::isfinite(peak)) {
    step(cell) = NAN;  // it spoils the rows that read this cell, so that the fault is seen
    return;
  }
  step(cell) = std::max({peak / INT16_MAX, least_step, FLT_MIN});
  std::transform(values, values + width_, row<int16_t>(cell), [inverse = 1 / step(cell)](float value) {
    return static_cast<int16_t>(value * inverse + std::copysign(0.5F, value));
  });
}

template <class Visit>
void HistoryCache::each_value(int32_t cell, Visit visit) const {
  const auto walk = [&](const auto* stored, float scale) {
    for (int64_t i = 0; i < width_; ++i) visit(i, scale * static_cast<float>(stored[i]));
  };
  dtype_ == DType::F32 ? walk(row<float>(cell), 1) : walk(row<int16_t>(cell), step(cell));
}

void HistoryCache::read(int32_t cell, float* values) const {
  each_value(cell, [values](int64_t i, float value) { values[i] = value; });
}

void HistoryCache::save(int32_t cell, std::byte* bytes) const {
  std::memcpy(bytes, values_.data() + cell * row_bytes(), row_bytes());
  std::memcpy(bytes + row_bytes(), &step(cell), sizeof(float));
}

void HistoryCache::load(int32_t cell, const std::byte* bytes) {
  std::memcpy(values_.data() + cell * row_bytes(), bytes, row_bytes());
  std::memcpy(&step(cell), bytes + row_bytes(), sizeof(float));
}

void HistoryCache::accumulate(int32_t cell, const float* factors, float* sums) const {
  each_value(cell, [factors, sums](int64_t i, float value) { sums[i] += factors[i] * value; });
}

int64_t history_bytes(const Layers& parts, int32_t cells) {
  int64_t cell = 0;
  for (const Mixer& mixer : parts.mixers) {
    if (mixer.state.kind != BlockState::History) continue;
    cell += mixer.state.width() * int64_t{sizeof(int16_t)} + int64_t{sizeof(float)};
  }
  return cell * cells;
}

}  // namespace hexcast::cpu
