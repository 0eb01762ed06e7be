#include "quantize/weights/gptq.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "backend/cpu/float_ops.h"
#include "backend/cpu/int16_gemm.h"
#include "base/error.h"
#include "quantize/linear_algebra.h"

namespace hexcast {
namespace {

constexpr int64_t kGptqBlock = 64, kRowsPerTask = 16;
constexpr float kTiny = 1e-12F;
// Added to the diagonal, as a share of its mean, so that what the sample never showed still counts.
constexpr float kLeastDamping = 0.002F, kDamping = 0.3F;
// Making up for errors spreads a row's values, so its best scale is somewhat over the best for plain rounding.
constexpr std::array kStretches{1.06F, 0.98F, 1.14F, 1.24F};
// Rows this long are so much alike that a few of them can choose the stretch for all.
constexpr int64_t kLongRow = 2048, kPilotRows = 96;

struct Grid {
  explicit Grid(DType dtype) : lowest(dtype == DType::I4 ? -8 : -127), highest(dtype == DType::I4 ? 7 : 127) {}

  [[nodiscard]] float nearest(float value) const {
    constexpr float kNoFraction = 0x1.8p23F;  // a sum with this has no bits left for one
    return (std::min(std::max(value, lowest), highest) + kNoFraction) - kNoFraction;
  }

  float lowest;
  float highest;
};

// The scale with the least squared error under plain rounding. It clips the largest values, for finer steps.
float search_scale(std::span<const float> row, std::span<const float> importance, DType dtype) {
  const Grid grid(dtype);
  const auto [least, greatest] = std::ranges::minmax(row);
  const float unclipped = std::max({least / grid.lowest, greatest / grid.highest, kTiny});
  if (dtype == DType::I8) return unclipped;

  constexpr size_t kCandidates = 24;
  constexpr float kStep = 0.95F;
  std::array<float, kCandidates> scales{}, inverses{}, errors{};
  for (size_t i = 0; i < kCandidates; ++i) {
    scales[i] = i == 0 ? unclipped : scales[i - 1] * kStep;
    inverses[i] = 1 / scales[i];
  }
  for (size_t c = 0; c < row.size(); ++c) {
    for (size_t i = 0; i < kCandidates; ++i) {
      const float error = row[c] - scales[i] * grid.nearest(row[c] * inverses[i]);
      errors[i] += importance[c] * error * error;
    }
  }
  return scales[std::ranges::min_element(errors) - errors.begin()];
}

Tensor pack(std::vector<int8_t> levels, DType dtype, const Shape& shape) {
  if (dtype == DType::I8) return {dtype, shape, std::move(levels)};
  std::vector<uint8_t> pairs(levels.size() / 2);
  for (size_t i = 0; i < pairs.size(); ++i) pairs[i] = (levels[2 * i] & 15) | (levels[2 * i + 1] & 15) << 4;
  return {dtype, shape, std::move(pairs)};
}

std::vector<float> stretched(std::vector<float> scales, float stretch) {
  for (float& scale : scales) scale *= stretch;
  return scales;
}

float mean_diagonal(const Matrix& matrix) {
  double sum = 0;
  for (int64_t i = 0; i < matrix.rows; ++i) sum += matrix.row(i)[i];
  if (!std::isfinite(sum)) {
    throw Error("the model overflows on the calibration text", "check that the checkpoint is not damaged");
  }
  return std::max(static_cast<float>(sum / static_cast<double>(matrix.rows)), kTiny);
}

}  // namespace

struct Gptq::Attempt {
  std::vector<float> scales;
  std::vector<int8_t> levels;
  std::vector<float> losses;  // by row: the squared error of its outputs
};

Gptq::Gptq(const Matrix& hessian, int64_t tokens, ThreadPool& threads)
    : threads_(threads), order_(hessian.rows), factor_(hessian.rows, hessian.rows) {
  const float columns_per_token = static_cast<float>(hessian.rows) / static_cast<float>(tokens + 1);
  float damping = (kLeastDamping + kDamping * columns_per_token) * mean_diagonal(hessian);
  std::iota(order_.begin(), order_.end(), 0);
  std::ranges::sort(order_, {}, [&](int64_t i) { return std::pair(hessian.row(i)[i], i); });
  // Rounding errors in the Hessian of a wide input can outweigh the damping.
  for (; std::isfinite(damping); damping *= 10) {
    threads.for_each(factor_.rows, [&](int64_t r, int /*worker*/) {
      for (int64_t c = 0; c <= r; ++c) factor_.row(r)[c] = hessian.row(order_[r])[order_[c]];
      factor_.row(r)[r] += damping;
    });
    if (factorize(factor_, threads)) return;
  }
  throw internal_error("the moments of a layer's input cannot be factorized");
}

Matrix Gptq::in_order(const Matrix& matrix) const {
  Matrix result(matrix.rows, matrix.columns);
  threads_.for_each(matrix.rows, [&](int64_t r, int /*worker*/) {
    for (int64_t c = 0; c < matrix.columns; ++c) result.row(r)[c] = matrix.row(r)[order_[c]];
  });
  return result;
}

// A row's loss is the squared length of (errors L + shift). Since L is triangular, its entry j depends only on the
// columns from j on: going backwards, each column is rounded so as to bring its own entry nearest to zero.
Gptq::Attempt Gptq::sweep(const Matrix& weights, const Matrix& shift, DType dtype, std::vector<float> scales) const {
  const Grid grid(dtype);
  const int64_t columns = weights.columns;
  Attempt attempt{std::move(scales), std::vector<int8_t>(weights.values.size()), std::vector<float>(weights.rows)};
  Matrix errors(weights.rows, columns);
  // What the columns beyond a panel owe it is one large, rough product; within it, a float one for each block.
  constexpr int64_t kPanel = 8 * kGptqBlock;
  Matrix owed(weights.rows, kGptqBlock), far(weights.rows, kPanel);
  for (int64_t end = columns, panel_end = columns; end > 0; end -= kGptqBlock) {
    const int64_t start = std::max<int64_t>(end - kGptqBlock, 0);
    const bool opens_panel = end < columns && (columns - end) % kPanel == 0;
    if (opens_panel) panel_end = end;
    const int64_t panel_start = std::max<int64_t>(panel_end - kPanel, 0);
    const auto later = [&](int64_t first, int64_t stop) {
      return cpu::MatrixView{&factor_.row(first)[end], DType::F32, end - first, stop - end, columns};
    };
    if (opens_panel) {
      std::ranges::fill(far.values, 0);
      std::ranges::fill(owed.values, 0);
      cpu::add_int16_gemm(threads_, {&errors.values[end], DType::F32, errors.rows, columns - end, columns},
                          later(panel_start, columns), far.values.data(), kPanel);
    } else if (end < columns) {
      cpu::multiply_transposed(threads_, &errors.values[end], columns, errors.rows, later(start, panel_end),
                               owed.values.data(), kGptqBlock);
    }
    threads_.for_each((weights.rows + kRowsPerTask - 1) / kRowsPerTask, [&](int64_t task, int /*worker*/) {
      // The rows of a task lie side by side here, so that each step is one vector operation.
      using Lanes = std::array<float, kRowsPerTask>;
      std::array<Lanes, kGptqBlock> values{}, entries{};
      Lanes steps{}, losses{};
      steps.fill(1);
      const int64_t first = task * kRowsPerTask;
      const int64_t count = std::min(kRowsPerTask, weights.rows - first);
      for (int64_t r = 0; r < count; ++r) {
        steps[r] = attempt.scales[first + r];
        for (int64_t j = 0; j < end - start; ++j) {
          values[j][r] = weights.row(first + r)[start + j];
          entries[j][r] =
              owed.row(first + r)[j] + far.row(first + r)[start - panel_start + j] + shift.row(first + r)[start + j];
        }
      }
      for (int64_t j = end - start - 1; j >= 0; --j) {
        const float* lower = &factor_.row(start + j)[start];
        Lanes levels{}, error{};
        for (int64_t r = 0; r < kRowsPerTask; ++r) {
          levels[r] = grid.nearest((values[j][r] + entries[j][r] / lower[j]) / steps[r]);
          error[r] = values[j][r] - levels[r] * steps[r];
        }
        for (int64_t i = 0; i <= j; ++i) {
          for (int64_t r = 0; r < kRowsPerTask; ++r) entries[i][r] += lower[i] * error[r];
        }
        for (int64_t r = 0; r < kRowsPerTask; ++r) losses[r] += entries[j][r] * entries[j][r];
        values[j] = error;
        entries[j] = levels;
      }
      for (int64_t r = 0; r < count; ++r) {
        attempt.losses[first + r] += losses[r];
        for (int64_t j = 0; j < end - start; ++j) {
          errors.row(first + r)[start + j] = values[j][r];
          attempt.levels[(first + r) * columns + order_[start + j]] = static_cast<int8_t>(entries[j][r]);
        }
      }
    });
  }
  return attempt;
}

// One sweep tries every stretch on the same few rows.
float Gptq::pilot_stretch(const Matrix& weights, const Matrix& shift, DType dtype,
                          std::span<const float> scales) const {
  const int64_t rows = std::min(kPilotRows, weights.rows);
  Matrix pilot_weights(rows * std::ssize(kStretches), weights.columns);
  Matrix pilot_shift = pilot_weights;
  std::vector<float> pilot_scales;
  for (int64_t r = 0; r < pilot_weights.rows; ++r) {
    const int64_t source = r % rows * weights.rows / rows;
    std::ranges::copy(weights.row(source), pilot_weights.row(r).begin());
    std::ranges::copy(shift.row(source), pilot_shift.row(r).begin());
    pilot_scales.push_back(scales[source] * kStretches[r / rows]);
  }
  const std::vector<float> losses = sweep(pilot_weights, pilot_shift, dtype, std::move(pilot_scales)).losses;
  std::array<double, kStretches.size()> totals{};
  for (int64_t r = 0; r < pilot_weights.rows; ++r) totals[r / rows] += losses[r];
  return kStretches[std::ranges::min_element(totals) - totals.begin()];
}

Weight Gptq::round(const Matrix& weights, DType dtype, const Matrix* pull, Effort effort) const {
  if (dtype == DType::I4 && weights.columns % 2 != 0) throw internal_error("4-bit rows must have an even length");
  const Matrix ordered = in_order(weights);
  Matrix shift = pull != nullptr ? in_order(*pull) : Matrix(weights.rows, weights.columns);
  if (pull != nullptr) solve_rows(shift, factor_, threads_);

  std::vector<float> importance(weights.columns);
  for (int64_t c = 0; c < weights.columns; ++c) importance[c] = factor_.row(c)[c] * factor_.row(c)[c];
  std::vector<float> plain_scales(weights.rows);
  threads_.for_each(weights.rows, [&](int64_t r, int /*worker*/) {
    plain_scales[r] = search_scale(ordered.row(r), importance, dtype);
  });
  const auto attempt = [&](float stretch) { return sweep(ordered, shift, dtype, stretched(plain_scales, stretch)); };

  const bool long_rows = weights.columns >= kLongRow;
  Attempt best =
      attempt(effort == Effort::Full && long_rows ? pilot_stretch(ordered, shift, dtype, plain_scales) : kStretches[0]);
  for (size_t i = 1; effort == Effort::Full && !long_rows && i < kStretches.size(); ++i) {
    const Attempt other = attempt(kStretches[i]);
    for (int64_t r = 0; r < weights.rows; ++r) {
      if (other.losses[r] >= best.losses[r]) continue;
      best.losses[r] = other.losses[r];
      best.scales[r] = other.scales[r];
      std::copy_n(&other.levels[r * weights.columns], weights.columns, &best.levels[r * weights.columns]);
    }
  }
  return {pack(std::move(best.levels), dtype, {weights.rows, weights.columns}),
          Tensor(DType::F32, {weights.rows}, std::move(best.scales))};
}

// The loss is about (the sum of moment / factor^2) times (the sum of weight^2 * factor^2), which is least at the
// fourth root of their ratio.
std::vector<float> column_factors(const Matrix& weights, const Matrix& hessian) {
  constexpr float kFloor = 0.02F;
  std::vector<float> squares(weights.columns);
  for (int64_t r = 0; r < weights.rows; ++r) {
    for (int64_t c = 0; c < weights.columns; ++c) squares[c] += weights.row(r)[c] * weights.row(r)[c];
  }
  const float usual_square =
      std::max(std::reduce(squares.begin(), squares.end()) / static_cast<float>(squares.size()), kTiny);
  const float usual_moment = mean_diagonal(hessian);
  std::vector<float> factors(weights.columns);
  for (int64_t c = 0; c < weights.columns; ++c) {
    factors[c] = std::pow((hessian.row(c)[c] / usual_moment + kFloor) / (squares[c] / usual_square + kFloor), 0.25F);
  }
  return factors;
}

std::vector<float> reciprocals(std::vector<float> values) {
  for (float& value : values) value = 1 / value;
  return values;
}

}  // namespace hexcast
