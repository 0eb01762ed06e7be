// A Linear with weights of 8 or 4 bits, through the kernels that language models use.
#include <algorithm>
#include <bit>
#include <cfloat>
#include <cmath>

#include "backend/cpu/kernels/table.h"
#include "backend/cpu/tensor/products.h"

namespace hexcast::cpu {
namespace {

constexpr auto kFloatBytes = static_cast<int64_t>(sizeof(float));

struct IntegerLinear {
  [[nodiscard]] int64_t blocks() const { return blocks_in(outputs, kOutputBlock); }
  [[nodiscard]] int64_t padded_columns() const { return round_up(columns, kColumnBlock); }
  [[nodiscard]] int64_t block_bytes() const { return kOutputBlock * padded_columns() * bits_of(dtype) / 8 / kPlanes; }
  // Staggered, so that the planes do not compete for the same sets of the cache.
  [[nodiscard]] int64_t plane_stride() const {
    return round_up(blocks() * block_bytes() + kPrefetchBytes, 4096) + 4096 / kPlanes;
  }
  [[nodiscard]] int64_t scales_per_row() const { return 1 + 2 * blocks_in(columns, kScaleColumns); }
  // A band of rows stays in the second-level cache.
  [[nodiscard]] int64_t band() const {
    constexpr int64_t kBandBytes = 256 << 10;
    const int64_t most = std::max(4 * kRowBlock, kBandBytes / (2 * padded_columns()));
    return round_up(blocks_in(rows, blocks_in(rows, most)), kRowBlock);
  }
  [[nodiscard]] int64_t bands() const { return blocks_in(rows, band()); }
  [[nodiscard]] int64_t value_floats() const { return band() * padded_columns() * 2 / kFloatBytes; }

  [[nodiscard]] QuantizedRows rows_of_band(const Program& program, int64_t index) const {
    return {reinterpret_cast<std::byte*>(program.at(values) + index * value_floats()),
            program.at(row_scales) + index * band() * scales_per_row(), std::min(band(), rows - index * band()),
            padded_columns(), scales_per_row()};
  }

  void operator()(Program& program) const {
    const int64_t height = band();
    program.split(blocks_in(rows, kRowBlock), kRowBlock * columns, [&](int64_t first, int64_t end, int /*worker*/) {
      for (int64_t row = first * kRowBlock; row < std::min(rows, end * kRowBlock); ++row)
        kernels->quantize(program.at(x) + row * columns, columns, rows_of_band(program, row / height), row % height);
    });
    program.split(bands() * blocks(), std::min(rows + 1, height) * columns, [&](int64_t first, int64_t end, int) {
      for (int64_t task = first; task < end; ++task) multiply(program, task / blocks(), task % blocks());
    });
  }

  void multiply(const Program& program, int64_t index, int64_t block) const {
    const QuantizedRows quantized = rows_of_band(program, index);
    const int64_t left = block * kOutputBlock, width = std::min(kOutputBlock, outputs - left);
    const int64_t at = index * band() * outputs + left;
    float* const result = program.at(y) + at;
    kernels->multiply(
        {quantized, {w + block * block_bytes(), plane_stride()}, dtype, scales + left, width, result, outputs});
    for (int64_t start = 0; start < quantized.rows * outputs && bias.slot >= 0; start += outputs)
      std::transform(result + start, result + start + width, program.at(bias) + left, result + start, std::plus());
    finish.apply(program, at, result, quantized.rows, width, outputs);
  }

  const IntegerKernels* kernels;
  DType dtype;
  int64_t rows, columns, outputs;
  std::byte* w = nullptr;
  const float* scales = nullptr;
  Place x, bias, values, row_scales, y;
  Finish finish;
};

// To the nearest values, with a scale for each row.
Weight block_at_8_bits(const Weight& weight, int64_t top, float* scales) {
  const int64_t rows = std::min(kOutputBlock, weight.values.rows() - top), columns = weight.values.columns();
  std::vector<int8_t> values(rows * columns);
  std::vector<float> row(columns);
  for (int64_t r = 0; r < rows; ++r) {
    weight.read_row(top + r, row.data());
    int32_t peak = 0;  // as bits, which order as magnitudes do and run on vectors
    for (const float value : row) peak = std::max(peak, std::bit_cast<int32_t>(value) & INT32_MAX);
    scales[r] = std::max(std::bit_cast<float>(peak) / INT8_MAX, FLT_MIN);
    std::ranges::transform(row, &values[r * columns], [factor = 1 / scales[r]](float value) {
      return static_cast<int8_t>(value * factor + std::copysign(0.5F, value));
    });
  }
  return {Tensor(DType::I8, {rows, columns}, std::move(values))};
}

}  // namespace

bool plan_integer_linear(Planner& planner, const Node& node) {
  const ValueId id = node.inputs[1];
  const Weight& weight = planner.value(id).constant;
  const bool is_stored = weight.scales.present();
  if (planner.precision() != CpuPrecision::Int8 && (planner.precision() == CpuPrecision::Float || !is_stored))
    return false;
  const int64_t outputs = weight.values.rows();
  IntegerLinear step{.kernels = &best_kernels().kernels->fine,
                     .dtype = is_stored ? weight.values.dtype() : DType::I8,
                     .rows = planner.size(node.output) / outputs,
                     .columns = weight.values.columns(),
                     .outputs = outputs};
  const int64_t weight_floats = kPlanes * step.plane_stride() / kFloatBytes;
  const auto pack = [&](float* to) {
    if (is_stored) std::ranges::copy(weight.scales.to_floats(), to + weight_floats);
    planner.program().split(step.blocks(), kOutputBlock * step.columns, [&](int64_t first, int64_t end, int) {
      for (int64_t block = first; block < end; ++block) {
        const int64_t top = block * kOutputBlock;
        const Weight rounded = is_stored ? Weight() : block_at_8_bits(weight, top, to + weight_floats + top);
        step.kernels->pack(is_stored ? rows_of(view_of(weight), top, kOutputBlock) : view_of(rounded),
                           step.padded_columns(),
                           {reinterpret_cast<std::byte*>(to) + block * step.block_bytes(), step.plane_stride()});
      }
    });
    weight.values.release_pages();
  };
  const float* packed = planner.packed(id, "integer", weight_floats + step.blocks() * kOutputBlock, pack);
  // The kernels take one type of block for packing and for reading.
  step.w = reinterpret_cast<std::byte*>(const_cast<float*>(packed));
  step.scales = packed + weight_floats;
  step.x = planner.dense(node.inputs[0]);
  step.bias = planner.dense(node.inputs[2]);
  step.finish = planner.fuse_ending(node.output);
  step.values = planner.temporary(step.bands() * step.value_floats());
  step.row_scales = planner.temporary(step.bands() * step.band() * step.scales_per_row());
  step.y = planner.result(step.finish.result);
  planner.add(step);
  return true;
}

}  // namespace hexcast::cpu
