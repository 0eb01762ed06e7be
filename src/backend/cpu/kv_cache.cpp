#include "backend/cpu/kv_cache.h"

#include <algorithm>
#include <array>
#include <cmath>

namespace hexcast::cpu {

KvCache::KvCache(const HeadLayout& layout, int32_t cells, DType dtype, const Kernels& kernels)
    : layout_(layout),
      dtype_(dtype),
      kernels_(&kernels),
      key_bytes_(round_up(cells, kPageCells) * layout.head_size * bits_of(dtype) / 8),
      value_bytes_(round_up(cells, kPageCells) * padded_size() * bits_of(dtype) / 8),
      memory_(layout.kv_heads * (key_bytes_ + value_bytes_), Pages::Use::Gradual, "KV cache") {}

void KvCache::write(int32_t cell, const float* new_keys, const float* new_values) {
  const int64_t size = layout_.head_size;
  for (int64_t head = 0; head < layout_.kv_heads; ++head, new_keys += size, new_values += size) {
    if (dtype_ == DType::F32) {
      float* key = reinterpret_cast<float*>(keys(head)) + key_start(cell);
      float* value = reinterpret_cast<float*>(values(head)) + cell * padded_size();
      for (int64_t i = 0; i < size; ++i) {
        key[i * kPageCells] = new_keys[i];
        // A hidden cell's value is multiplied by zero, so it must be finite. A NaN key still spoils those who see it.
        const bool finite = std::isfinite(new_values[i]);
        value[i] = finite ? new_values[i] : 0;
        if (!finite) key[i * kPageCells] = NAN;
      }
      continue;
    }
    kernels_->narrow(new_values, size, reinterpret_cast<uint16_t*>(values(head)) + cell * padded_size());
    uint16_t* key = reinterpret_cast<uint16_t*>(keys(head)) + key_start(cell);
    std::array<uint16_t, 64> halves{};
    for (int64_t first = 0; first < size; first += std::ssize(halves)) {
      const int64_t count = std::min<int64_t>(std::ssize(halves), size - first);
      kernels_->narrow(new_keys + first, count, halves.data());
      for (int64_t i = 0; i < count; ++i) key[(first + i) * kPageCells] = halves[static_cast<size_t>(i)];
    }
  }
}

void KvCache::read(int32_t cell, float* held_keys, float* held_values) const {
  const auto element = [&](const std::byte* start, int64_t index) {
    return dtype_ == DType::F32 ? reinterpret_cast<const float*>(start)[index]
                                : from_f16(reinterpret_cast<const uint16_t*>(start)[index]);
  };
  for (int64_t head = 0; head < layout_.kv_heads; ++head) {
    for (int64_t i = 0; i < layout_.head_size; ++i) {
      *held_keys++ = element(keys(head), key_start(cell) + i * kPageCells);
      *held_values++ = element(values(head), cell * padded_size() + i);
    }
  }
}

}  // namespace hexcast::cpu
