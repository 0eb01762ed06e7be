#include "quantize/weights/grid.h"

#include <algorithm>
#include <cmath>

#include "graph/layers.h"

namespace hexcast {
namespace {

// The value of greatest size is some number of steps, and each number is tried.
std::optional<float> grid_step(std::span<const float> row, int bits) {
  constexpr float kSlack = 1e-3F;
  const int most_steps = 1 << (bits - 1);
  const float extreme = std::ranges::max(row, {}, [](float value) { return std::abs(value); });
  if (extreme == 0) return 1e-12F;
  for (int steps = most_steps; steps > 0; --steps) {
    const float step = std::abs(extreme) / static_cast<float>(steps);
    const auto fits = [&](float value) {
      const float whole = std::nearbyint(value / step);
      return std::abs(value / step - whole) < kSlack && whole < static_cast<float>(most_steps);
    };
    if (std::ranges::all_of(row, fits)) return step;
  }
  return std::nullopt;
}

bool lies_on_grid(const Weight& matrix, int bits) {
  std::vector<float> row(matrix.values.columns());
  bool fits = row.size() * bits % 8 == 0;
  for (int64_t r = 0; fits && r < matrix.values.rows(); ++r) {
    matrix.read_row(r, row.data());
    fits = grid_step(row, bits).has_value();
  }
  matrix.values.release_pages();
  return fits;
}

}  // namespace

std::optional<int> grid_bits(const Graph& graph) {
  int64_t narrow = 0, wide = 0;
  for (const Layers layers(graph); const Branch& branch : layers.branches) {
    const std::vector<ValueId> matrices = matrices_of(graph.nodes()[branch.op]);
    const auto all_fit = [&](int bits) {
      return std::ranges::all_of(matrices, [&](ValueId id) { return lies_on_grid(graph.value(id).constant, bits); });
    };
    const bool is_narrow = all_fit(4);
    if (!is_narrow && !all_fit(8)) return std::nullopt;
    for (const ValueId id : matrices) (is_narrow ? narrow : wide) += element_count(graph.value(id).shape);
  }
  return narrow >= wide ? 4 : 8;
}

std::optional<Weight> on_grid(const Matrix& matrix, DType dtype) {
  const bool is_narrow = dtype == DType::I4;
  if (is_narrow && matrix.columns % 2 != 0) return std::nullopt;
  std::vector<uint8_t> codes(matrix.values.size() / (is_narrow ? 2 : 1));
  std::vector<float> scales(matrix.rows);
  for (int64_t r = 0, i = 0; r < matrix.rows; ++r) {
    std::optional<float> step = grid_step(matrix.row(r), 4);
    // In eight bits, a row of four takes the widest spacing that fits.
    const int spacing = step && !is_narrow ? 15 : 1;
    if (!step && !is_narrow) step = grid_step(matrix.row(r), 8);
    if (!step) return std::nullopt;
    scales[r] = *step / static_cast<float>(spacing);
    for (const float value : matrix.row(r)) {
      const auto code = static_cast<uint8_t>(static_cast<int>(std::nearbyint(value / *step)) * spacing);
      codes[is_narrow ? i / 2 : i] |= is_narrow ? (code & 15) << (i % 2 * 4) : code;
      ++i;
    }
  }
  return Weight{Tensor(dtype, {matrix.rows, matrix.columns}, std::move(codes)),
                Tensor(DType::F32, {matrix.rows}, std::move(scales))};
}

}  // namespace hexcast
