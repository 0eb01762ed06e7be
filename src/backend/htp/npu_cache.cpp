#include "backend/htp/npu_cache.h"

#include <cstring>

#include "backend/htp/npu_graph.h"

namespace hexcast::htp {

NpuCache::NpuCache(const HeadLayout& heads, int layers, int32_t capacity)
    : heads_(heads.kv_heads), size_(heads.head_size), length_(capacity), sides_(2 * static_cast<size_t>(layers)) {
  constexpr std::byte kZero{128};
  for (size_t i = 0; i < sides_.size(); ++i) {
    sides_[i].keys = i % 2 == 0;
    sides_[i].bytes.assign(heads_ * size_ * capacity, kZero);
  }
}

NpuCache::Side& NpuCache::side(const Port& port) {
  return sides_.at(2 * port.layer + (port.role == role::kKeys ? 0 : 1));
}

void NpuCache::adopt(const Port& port) { side(port).encoding = Encoding::of(port); }

void NpuCache::set_length(int32_t length, int32_t filled) {
  if (length == length_) return;
  for (Side& side : sides_) {
    const int64_t unit = cell_bytes(side);
    for (int64_t step = 1; step < lines(side); ++step) {
      // Growing starts from the last line and shrinking from the first, so no line is overwritten before it moves.
      const int64_t line = length > length_ ? lines(side) - step : step;
      std::memmove(&side.bytes[line * length * unit], &side.bytes[line * length_ * unit], filled * unit);
    }
  }
  length_ = length;
}

void NpuCache::copy_cell(Side& side, const std::byte* source, int64_t tokens, int64_t token, int32_t cell) const {
  const int64_t unit = cell_bytes(side);
  for (int64_t line = 0; line < lines(side); ++line) {
    const std::byte* from = source + (line * tokens + token) * unit;
    std::byte* to = &side.bytes[(line * length_ + cell) * unit];
    if (unit == 1) {
      *to = *from;
    } else {
      std::memcpy(to, from, unit);
    }
  }
}

void NpuCache::store(const Port& port, const std::byte* output, int64_t token, int32_t cell) {
  Side& to = side(port);
  copy_cell(to, output, port.shape[to.keys ? 3 : 2], token, cell);
}

void NpuCache::store(std::span<const float> keys_and_values, int32_t cell) {
  std::vector<std::byte> encoded(heads_ * size_);
  for (size_t i = 0; i < sides_.size(); ++i) {
    sides_[i].encoding.encode(keys_and_values.subspan(i * encoded.size(), encoded.size()), encoded.data());
    copy_cell(sides_[i], encoded.data(), 1, 0, cell);
  }
}

}  // namespace hexcast::htp
