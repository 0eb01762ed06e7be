#include "quantize/weights/rounding.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "formats/safetensors.h"
#include "graph/layers.h"
#include "quantize/weights/grid.h"

namespace hexcast {
namespace {

constexpr int64_t kValuesPerPass = int64_t{1} << 22;

Tensor to_halves(const Matrix& matrix, const std::string& name) {
  constexpr float kLargestHalf = 65504;
  if (std::ranges::any_of(matrix.values, [](float value) { return std::abs(value) > kLargestHalf; })) {
    throw Error(fmt::format("{} has values too large for 16 bits", name), "check that the checkpoint is not damaged");
  }
  std::vector<uint16_t> halves(matrix.values.size());
  std::ranges::transform(matrix.values, halves.begin(), to_f16);
  return {DType::F16, {matrix.rows, matrix.columns}, std::move(halves)};
}

}  // namespace

std::string scales_name(const Value& value) { return value.name + ".scales"; }

Weight round_to_8_bits(const Matrix& matrix, ThreadPool& threads) {
  std::vector<int8_t> values(matrix.values.size());
  std::vector<float> scales(matrix.rows);
  threads.for_each(matrix.rows, [&](int64_t r, int /*worker*/) {
    float largest = 1e-12F;
    for (const float value : matrix.row(r)) largest = std::max(largest, std::abs(value));
    scales[r] = largest / 127;
    std::ranges::transform(matrix.row(r), &values[r * matrix.columns], [inverse = 1 / scales[r]](float value) {
      return static_cast<int8_t>(value * inverse + std::copysign(0.5F, value));
    });
  });
  return {Tensor(DType::I8, {matrix.rows, matrix.columns}, std::move(values)),
          Tensor(DType::F32, {matrix.rows}, std::move(scales))};
}

Graph round_model(const PreparedModel& model, const fs::path& file, ThreadPool& threads, Reporter& reporter) {
  Graph graph = model.outline();
  const ValueId table = Layers(graph).embedding->inputs[1];
  std::map<ValueId, DType> constants;
  std::vector<SafetensorsWriter::Entry> entries;
  int64_t total = 0;
  for (ValueId id = 0; id < std::ssize(graph.values()); ++id) {
    const Value& value = graph.value(id);
    if (!value.is_constant()) continue;
    constants[id] = value.shape.size() == 1 ? DType::F32 : id == table ? DType::F16 : DType::I8;
    entries.push_back({value.name, constants[id], value.shape});
    if (constants[id] == DType::I8) entries.push_back({scales_name(value), DType::F32, {value.shape[0]}});
    total += element_count(value.shape);
  }

  Progress progress(reporter, "Rounding the weights", static_cast<double>(total));
  SafetensorsWriter writer(file, entries);
  for (const auto& [id, dtype] : constants) {
    const Value& value = graph.value(id);
    const int64_t rows = value.shape[0];
    const bool in_parts = dtype != DType::F32 && model.has_independent_rows(id);
    const int64_t step = in_parts ? std::max<int64_t>(1, kValuesPerPass / value.shape[1]) : rows;
    for (int64_t first = 0; first < rows; first += step) {
      const Matrix matrix = model.rows(id, first, std::min(step, rows - first), threads);
      if (dtype == DType::I8) {
        const std::optional<Weight> exact = model.keeps_grid() ? on_grid(matrix, dtype) : std::nullopt;
        const Weight rounded = exact ? *exact : round_to_8_bits(matrix, threads);
        writer.add(value.name, rounded.values);
        writer.add(scales_name(value), rounded.scales);
      } else {
        writer.add(value.name,
                   dtype == DType::F16 ? to_halves(matrix, value.name) : Tensor(dtype, {rows}, matrix.values));
      }
      progress.advance(static_cast<double>(matrix.values.size()));
    }
  }
  writer.close();

  TensorMap written = read_safetensors(file);
  for (const auto& [id, dtype] : constants) {
    graph.replace_constant(id, {written[graph.value(id).name], written[scales_name(graph.value(id))]});
  }
  return graph;
}

}  // namespace hexcast
