#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace hexcast {

// Floats in memory, row by row.
struct Matrix {
  Matrix(int64_t row_count, int64_t column_count)
      : rows(row_count), columns(column_count), values(static_cast<size_t>(rows * columns)) {}

  [[nodiscard]] std::span<float> row(int64_t index) { return std::span(values).subspan(index * columns, columns); }
  [[nodiscard]] std::span<const float> row(int64_t index) const {
    return std::span(values).subspan(index * columns, columns);
  }

  int64_t rows;
  int64_t columns;
  std::vector<float> values;
};

}  // namespace hexcast
