#include "backend/cpu/float_ops.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <functional>

#include "backend/cpu/kernels/table.h"
#include "backend/cpu/memory.h"
#include "base/error.h"

namespace hexcast::cpu {

MatrixView view_of(const Weight& weight) {
  const Tensor& values = weight.values;
  const float* scales = weight.scales.present() ? weight.scales.as<float>().data() : nullptr;
  return {values.bytes().data(), values.dtype(), values.rows(), values.columns(), values.columns(), scales};
}

MatrixView rows_of(const MatrixView& matrix, int64_t first, int64_t count) {
  MatrixView part = matrix;
  part.data = static_cast<const std::byte*>(matrix.data) + first * matrix.stride * bits_of(matrix.dtype) / 8;
  part.rows = std::min(count, matrix.rows - first);
  if (matrix.scales != nullptr) part.scales += first;
  return part;
}

void multiply_transposed(ThreadPool& threads, const float* x, int64_t x_stride, int64_t rows, const MatrixView& w,
                         float* y, int64_t y_stride) {
  multiply_transposed(threads, *best_kernels().kernels, {x, x_stride, rows, w, y, y_stride});
}

void multiply_transposed(ThreadPool& threads, const Kernels& kernels, const FloatProduct& product) {
  const MatrixView& w = product.w;
  if (w.dtype == DType::I32 || w.dtype == DType::U8 || (w.dtype == DType::I4 && w.stride % 2 != 0)) {
    throw Error(fmt::format("the CPU cannot multiply by a {} matrix with rows of {}", name_of(w.dtype), w.stride),
                "use the model's unquantized checkpoint");
  }
  if (product.rows == 0) return;
  // Rows come in blocks that stay in the cache. A block is not split by the thread count, which would change sums.
  constexpr int64_t kMostRows = 192;
  const int64_t row_blocks = blocks_in(product.rows, kMostRows);
  const int64_t block_rows = round_up(blocks_in(product.rows, row_blocks), 2 * kRowBlock);
  // Long tasks read the weights in order; several a thread even out the load.
  const int64_t wanted_tasks = blocks_in(int64_t{8} * threads.threads(), row_blocks);
  const int64_t task_outputs = kOutputBlock * std::clamp<int64_t>(w.rows / kOutputBlock / wanted_tasks, 1, 16);
  const int64_t output_blocks = blocks_in(w.rows, task_outputs);
  threads.for_each(blocks_in(product.rows, block_rows) * output_blocks, [&](int64_t task, int) {
    const int64_t row = task / output_blocks * block_rows;
    const int64_t output = task % output_blocks * task_outputs;
    kernels.multiply_floats({product.x + row * product.x_stride, product.x_stride,
                             std::min(block_rows, product.rows - row), rows_of(w, output, task_outputs),
                             product.y + row * product.y_stride + output, product.y_stride});
  });
}

float largest(std::span<const float> values) {
  // Several running maxima, so that it runs on vectors.
  constexpr size_t kLanes = 16;
  std::array<float, kLanes> lanes{};
  lanes.fill(values.front());
  for (; values.size() >= kLanes; values = values.subspan(kLanes)) {
    for (size_t i = 0; i < kLanes; ++i) lanes[i] = values[i] > lanes[i] ? values[i] : lanes[i];
  }
  for (const float value : values) lanes[0] = std::max(lanes[0], value);
  return std::ranges::max(lanes);
}

void softmax(std::span<float> values) { best_kernels().kernels->softmax(values.data(), std::ssize(values)); }
void sigmoid(std::span<float> values) { best_kernels().kernels->sigmoid(values.data(), std::ssize(values)); }

// Each is x times a sigmoid, since (1 + tanh y) / 2 is the sigmoid of 2y.
void activate(Activation activation, std::span<float> values) {
  constexpr float kTwiceRootOfTwoOverPi = 1.5957691F;
  const auto [linear, cubic] = activation == Activation::Silu
                                   ? std::pair{1.0F, 0.0F}
                                   : std::pair{kTwiceRootOfTwoOverPi, kTwiceRootOfTwoOverPi * 0.044715F};
  std::array<float, 256> openings{};
  for (size_t first = 0; first < values.size(); first += openings.size()) {
    const std::span<float> run = values.subspan(first, std::min(openings.size(), values.size() - first));
    std::ranges::transform(run, openings.begin(), [a = linear, b = cubic](float x) { return x * (a + b * x * x); });
    sigmoid(std::span(openings).first(run.size()));
    std::ranges::transform(run, openings, run.begin(), std::multiplies());
  }
}

void apply_softcap(float cap, std::span<float> values) {
  if (cap == 0) return;
  for (float& value : values) value *= 2 / cap;
  sigmoid(values);
  for (float& value : values) value = cap * (2 * value - 1);
}

void round_to_grid(std::span<float> values, float scale, float lowest, float highest) {
  best_kernels().kernels->round_to_grid(values.data(), std::ssize(values), scale, lowest, highest);
}

}  // namespace hexcast::cpu
