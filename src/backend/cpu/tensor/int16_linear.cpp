// A Linear with both sides at 16 bits, which x86 multiplies twice as fast as floats.
#include <algorithm>
#include <array>

#include "backend/cpu/kernels/table.h"
#include "backend/cpu/tensor/products.h"

namespace hexcast::cpu {
namespace {

constexpr int64_t kInt16RowFloats = sizeof(Int16Row) / sizeof(float);
constexpr int64_t kOutputsOfTask = 2 * kOutputBlock;

// Rows of either side are cut into stretches, and each stretch has a plane of its own.
struct Int16Linear {
  void round(const float* row, Int16Row* first, int64_t plane) const {
    for (int64_t column = 0; column < columns; column += stretch, first += plane)
      kernels->to_int16(row + column, std::min(stretch, columns - column), *first);
  }

  void operator()(Program& program) const {
    // A task's rows stay in the second-level cache.
    constexpr int64_t kMostRows = 22 * kRowBlock;
    auto* const rounded = reinterpret_cast<Int16Row*>(program.at(room));
    program.split(rows, columns, [&](int64_t first, int64_t end, int /*worker*/) {
      for (int64_t row = first; row < end; ++row) round(program.at(x) + row * columns, rounded + row, x_plane);
    });
    const int64_t band = round_up(blocks_in(rows, blocks_in(rows, kMostRows)), kRowBlock);
    const int64_t across = blocks_in(outputs, kOutputsOfTask);
    program.split(blocks_in(rows, band) * across, band * columns, [&](int64_t first, int64_t end, int /*worker*/) {
      for (int64_t task = first; task < end; ++task) {
        const int64_t top = task / across * band, left = task % across * kOutputsOfTask;
        multiply(program, rounded, top, std::min(band, rows - top), left, std::min(kOutputsOfTask, outputs - left));
      }
    });
  }

  void multiply(const Program& program, const Int16Row* rounded, int64_t top, int64_t count, int64_t left,
                int64_t width) const {
    const int64_t at = top * outputs + left;
    float* const block = program.at(y) + at;
    static constexpr std::array<float, kOutputsOfTask> kNoBias{};
    const float* biases = bias.slot >= 0 ? program.at(bias) + left : kNoBias.data();
    for (int64_t part = 0; part * stretch < columns; ++part, biases = nullptr) {
      kernels->multiply_int16({rounded + part * x_plane + top, count, w + part * w_plane + left, width,
                               std::min(stretch, columns - part * stretch), block, outputs, biases});
    }
    finish.apply(program, at, block, count, width, outputs);
  }

  const Kernels* kernels;
  int64_t rows, columns, outputs, stretch, x_plane, w_plane;
  const Int16Row* w = nullptr;
  Place x, bias, room, y;
  Finish finish;
};

}  // namespace

bool plan_int16_linear(Planner& planner, const Node& node) {
  if (planner.precision() == CpuPrecision::Float || !std::string_view(best_kernels().name).starts_with("avx"))
    return false;
  const ValueId weight = node.inputs[1];
  const int64_t outputs = planner.shape(weight)[0], columns = planner.shape(weight)[1];
  const int64_t rows = planner.size(node.output) / outputs, parts = blocks_in(columns, kInt16Columns);
  Int16Linear step{.kernels = best_kernels().kernels,
                   .rows = rows,
                   .columns = columns,
                   .outputs = outputs,
                   .stretch = round_up(blocks_in(columns, parts), kColumnBlock),
                   .x_plane = round_up(rows, kRowBlock),
                   .w_plane = round_up(outputs, kOutputBlock)};
  const auto pack = [&](float* to) {
    planner.program().split(outputs, columns, [&](int64_t first, int64_t end, int worker) {
      float* row = planner.program().scratch(worker, columns);
      for (int64_t output = first; output < end; ++output) {
        planner.value(weight).constant.read_row(output, row);
        step.round(row, reinterpret_cast<Int16Row*>(to) + output, step.w_plane);
      }
    });
    planner.value(weight).constant.values.release_pages();
  };
  step.w =
      reinterpret_cast<const Int16Row*>(planner.packed(weight, "int16", parts * step.w_plane * kInt16RowFloats, pack));
  step.x = planner.dense(node.inputs[0]);
  step.bias = planner.dense(node.inputs[2]);
  step.finish = planner.fuse_ending(node.output);
  step.room = planner.temporary(parts * step.x_plane * kInt16RowFloats);
  step.y = planner.result(step.finish.result);
  planner.add(step);
  return true;
}

}  // namespace hexcast::cpu
