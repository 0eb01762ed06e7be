#include "backend/cpu/decoder/kv_cache.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <utility>

#include "backend/cpu/decoder/history_cache.h"
#include "backend/cpu/memory.h"

namespace hexcast::cpu {
namespace {

class FloatCache final : public KvCache {
 public:
  FloatCache(const HeadLayout& layout, int32_t cells, DType dtype, const Kernels& kernels)
      : KvCache(layout),
        dtype_(dtype),
        kernels_(kernels),
        key_bytes_(round_up(cells, kPageCells) * layout.head_size * bits_of(dtype) / 8),
        head_bytes_(cache_bytes(layout, cells, dtype) / layout.kv_heads),
        memory_(layout.kv_heads * head_bytes_, Pages::Use::Gradual, "KV cache") {}

  void write(int32_t cell, const float* keys, const float* values) override {
    const int64_t size = layout().head_size;
    for (int64_t index = 0; index < layout().kv_heads; ++index, keys += size, values += size) {
      dtype_ == DType::F32 ? write_floats(index, cell, keys, values) : write_halves(index, cell, keys, values);
    }
  }

  void read(int32_t cell, float* keys, float* values) const override {
    const bool wide = dtype_ == DType::F32;
    for (int64_t index = 0; index < layout().kv_heads; ++index) {
      for (int64_t i = 0; i < layout().head_size; ++i) {
        *keys++ = wide ? key<float>(index, cell)[i * kPageCells] : from_f16(key<uint16_t>(index, cell)[i * kPageCells]);
        *values++ = wide ? value<float>(index, cell)[i] : from_f16(value<uint16_t>(index, cell)[i]);
      }
    }
  }

  [[nodiscard]] size_t cell_bytes() const override { return 2 * width() * bits_of(dtype_) / 8; }

  void save(int32_t cell, std::byte* bytes) const override {
    each_run(cell, [&](const void* run, size_t size) { std::memcpy(std::exchange(bytes, bytes + size), run, size); });
  }

  void load(int32_t cell, const std::byte* bytes) override {
    each_run(cell, [&](void* run, size_t size) { std::memcpy(run, std::exchange(bytes, bytes + size), size); });
  }

  [[nodiscard]] CachedHead head(int64_t index) const override {
    return {dtype_, key<std::byte>(index, 0), value<std::byte>(index, 0)};
  }

 private:
  // A key's own elements lie kPageCells apart.
  template <class Element>
  [[nodiscard]] Element* key(int64_t index, int64_t cell) const {
    return reinterpret_cast<Element*>(memory_.data() + index * head_bytes_) +
           cell / kPageCells * kPageCells * layout().head_size + cell % kPageCells;
  }
  template <class Element>
  [[nodiscard]] Element* value(int64_t index, int64_t cell) const {
    return reinterpret_cast<Element*>(memory_.data() + index * head_bytes_ + key_bytes_) + cell * padded_size();
  }

  void each_run(int32_t cell, const auto& visit) const {
    const auto walk = [&]<class Element>(Element /*type*/) {
      const int64_t size = layout().head_size;
      for (int64_t index = 0; index < layout().kv_heads; ++index) {
        auto* own = key<Element>(index, cell);
        for (int64_t i = 0; i < size; ++i) visit(own + i * kPageCells, sizeof(Element));
        visit(value<Element>(index, cell), size * sizeof(Element));
      }
    };
    dtype_ == DType::F32 ? walk(float()) : walk(uint16_t());
  }

  void write_floats(int64_t index, int32_t cell, const float* keys, const float* values) {
    auto* new_key = key<float>(index, cell);
    auto* new_value = value<float>(index, cell);
    for (int64_t i = 0; i < layout().head_size; ++i) {
      // A hidden cell's value is multiplied by zero, so it must be finite. A NaN key still spoils those who see it.
      const bool finite = std::isfinite(values[i]);
      new_key[i * kPageCells] = finite ? keys[i] : NAN;
      new_value[i] = finite ? values[i] : 0;
    }
  }

  void write_halves(int64_t index, int32_t cell, const float* keys, const float* values) {
    const int64_t size = layout().head_size;
    kernels_.narrow(values, size, value<uint16_t>(index, cell));
    auto* new_key = key<uint16_t>(index, cell);
    std::array<uint16_t, 64> halves{};
    for (int64_t first = 0; first < size; first += std::ssize(halves)) {
      const int64_t count = std::min<int64_t>(std::ssize(halves), size - first);
      kernels_.narrow(keys + first, count, halves.data());
      for (int64_t i = 0; i < count; ++i) new_key[(first + i) * kPageCells] = halves[static_cast<size_t>(i)];
    }
  }

  DType dtype_;
  const Kernels& kernels_;
  int64_t key_bytes_;  // of one head
  int64_t head_bytes_;
  Pages memory_;
};

}  // namespace

int64_t KvCache::padded_size() const { return round_up(layout_.head_size, kColumnBlock); }

std::unique_ptr<KvCache> make_cache(const HeadLayout& layout, int32_t cells, DType dtype, const Kernels& kernels) {
  return std::make_unique<FloatCache>(layout, cells, dtype, kernels);
}

int64_t cache_bytes(const HeadLayout& layout, int32_t cells, DType dtype) {
  const int64_t cell = layout.head_size + round_up(layout.head_size, kColumnBlock);
  return layout.kv_heads * round_up(cells, kPageCells) * cell * bits_of(dtype) / 8;
}

int64_t cache_bytes(const Layers& parts, int32_t cells) {
  int64_t bytes = history_bytes(parts, cells);
  for (const Mixer& mixer : parts.mixers)
    bytes += mixer.has_cache() ? cache_bytes(HeadLayout(mixer.node->attributes), cells, DType::F16) : 0;
  return bytes;
}

}  // namespace hexcast::cpu
