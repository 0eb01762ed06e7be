#pragma once

#include <cstdint>

#include "backend/cpu/memory.h"
#include "graph/layers.h"

namespace hexcast::cpu {

// The state of one block that reads the few tokens before each row: a row of values for every cell. Keeping them all,
// and not just the last few, lets a sequence be cut back or shared at any position, as keys and values can.
// It lies on the host for every device.
class HistoryCache {
 public:
  // `dtype` is F32, or I16 for 16 bits with a scale per cell.
  HistoryCache(int64_t width, int32_t cells, DType dtype);

  // Values that are multiples of `least_step`, within 16 bits, are kept exactly. Larger ones are never clipped.
  // Threads may write different cells at once.
  void write(int32_t cell, const float* values, float least_step = 0);
  void read(int32_t cell, float* values) const;
  // A cell exactly as it is stored.
  [[nodiscard]] size_t cell_bytes() const { return row_bytes() + sizeof(float); }
  void save(int32_t cell, std::byte* bytes) const;
  void load(int32_t cell, const std::byte* bytes);
  // sums[i] += factors[i] * values[i]
  void accumulate(int32_t cell, const float* factors, float* sums) const;

  [[nodiscard]] int64_t width() const { return width_; }

 private:
  [[nodiscard]] size_t row_bytes() const { return width_ * bits_of(dtype_) / 8; }
  template <class Visit>
  void each_value(int32_t cell, Visit visit) const;
  template <class Element>
  [[nodiscard]] Element* row(int32_t cell) const {
    return reinterpret_cast<Element*>(values_.data()) + cell * width_;
  }
  [[nodiscard]] float& step(int32_t cell) const { return reinterpret_cast<float*>(steps_.data())[cell]; }

  int64_t width_;
  DType dtype_;
  Pages values_;
  Pages steps_;
};

// What all of a model's histories take in 16 bits, when they are full.
int64_t history_bytes(const Layers& parts, int32_t cells);

}  // namespace hexcast::cpu
