#pragma once

#include <memory>

#include "backend/cpu/kernels/table.h"
#include "graph/layers.h"

namespace hexcast::cpu {

// One attention node's keys and values, wherever they lie.
class KvCache {
 public:
  explicit KvCache(const HeadLayout& layout) : layout_(layout) {}
  virtual ~KvCache() = default;

  // Keys and values are each [kv_heads, head_size]. Threads may write different cells at once.
  virtual void write(int32_t cell, const float* keys, const float* values) = 0;
  virtual void read(int32_t cell, float* keys, float* values) const = 0;
  // A cell exactly as it is stored.
  [[nodiscard]] virtual size_t cell_bytes() const = 0;
  virtual void save(int32_t cell, std::byte* bytes) const = 0;
  virtual void load(int32_t cell, const std::byte* bytes) = 0;
  [[nodiscard]] virtual CachedHead head(int64_t index) const = 0;

  [[nodiscard]] const HeadLayout& layout() const { return layout_; }
  [[nodiscard]] int64_t width() const { return layout_.kv_heads * layout_.head_size; }
  [[nodiscard]] int64_t padded_size() const;

 private:
  HeadLayout layout_;
};

// The CPU's own, in F32 or F16.
std::unique_ptr<KvCache> make_cache(const HeadLayout& layout, int32_t cells, DType dtype, const Kernels& kernels);
// What that takes when it is full.
int64_t cache_bytes(const HeadLayout& layout, int32_t cells, DType dtype);
// The same for all that a model's layers keep, unless its arithmetic is Float.
int64_t cache_bytes(const Layers& parts, int32_t cells);

}  // namespace hexcast::cpu
