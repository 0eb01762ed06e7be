#include "quantize/weights/grid.h"

#include <algorithm>
#include <cmath>

#include "graph/layers.h"

namespace hexcast {
namespace {

constexpr int kLowest = -8, kHighest = 7;

// The value of greatest size is some number of steps, and each number is tried.
std::optional<float> grid_step(std::span<const float> row) {
  constexpr float kSlack = 1e-3F;
  const float extreme = std::ranges::max(row, {}, [](float value) { return std::abs(value); });
  if (extreme == 0) return 1e-12F;
  for (int steps = -kLowest; steps > 0; --steps) {
    const float step = std::abs(extreme) / static_cast<float>(steps);
    const auto fits = [&](float value) {
      const float whole = std::nearbyint(value / step);
      return std::abs(value / step - whole) < kSlack && whole <= kHighest;
    };
    if (std::ranges::all_of(row, fits)) return step;
  }
  return std::nullopt;
}

bool lies_on_grid(const Weight& matrix) {
  std::vector<float> row(matrix.values.columns());
  bool fits = row.size() % 2 == 0;
  for (int64_t r = 0; fits && r < matrix.values.rows(); ++r) {
    matrix.read_row(r, row.data());
    fits = grid_step(row).has_value();
  }
  matrix.values.release_pages();
  return fits;
}

}  // namespace

bool layers_lie_on_grid(const Graph& graph) {
  return std::ranges::all_of(Layers(graph).branches, [&](const Branch& branch) {
    return std::ranges::all_of(matrices_of(graph.nodes()[branch.op]),
                               [&](ValueId id) { return lies_on_grid(graph.value(id).constant); });
  });
}

std::optional<Weight> on_grid(const Matrix& matrix, DType dtype) {
  // Eight bits take the widest spacing that fits.
  const bool is_narrow = dtype == DType::I4;
  const int spacing = is_narrow ? 1 : 15;
  std::vector<uint8_t> codes(matrix.values.size() / (is_narrow ? 2 : 1));
  std::vector<float> scales(matrix.rows);
  for (int64_t r = 0, i = 0; r < matrix.rows; ++r) {
    const std::optional<float> step = grid_step(matrix.row(r));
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
