#pragma once

#include "backend/cpu/kernels/table.h"
#include "backend/cpu/memory.h"
#include "graph/ops.h"

namespace hexcast::cpu {

// One attention node's keys and values, in F32 or F16, laid out as AttentionTile reads them.
class KvCache {
 public:
  KvCache(const HeadLayout& layout, int32_t cells, DType dtype, const Kernels& kernels);

  // Keys and values are each [kv_heads, head_size].
  void write(int32_t cell, const float* keys, const float* values);
  void read(int32_t cell, float* keys, float* values) const;

  [[nodiscard]] const HeadLayout& layout() const { return layout_; }
  [[nodiscard]] DType dtype() const { return dtype_; }
  [[nodiscard]] int64_t width() const { return layout_.kv_heads * layout_.head_size; }
  [[nodiscard]] int64_t padded_size() const { return round_up(layout_.head_size, kColumnBlock); }
  [[nodiscard]] std::byte* keys(int64_t head) const { return memory_.data() + head * (key_bytes_ + value_bytes_); }
  [[nodiscard]] std::byte* values(int64_t head) const { return keys(head) + key_bytes_; }

 private:
  // In elements. A key's own elements lie kPageCells apart.
  [[nodiscard]] int64_t key_start(int64_t cell) const {
    return cell / kPageCells * kPageCells * layout_.head_size + cell % kPageCells;
  }

  HeadLayout layout_;
  DType dtype_;
  const Kernels* kernels_;
  int64_t key_bytes_;  // of one head
  int64_t value_bytes_;
  Pages memory_;
};

}  // namespace hexcast::cpu
