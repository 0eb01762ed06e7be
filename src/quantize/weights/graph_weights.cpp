#include "quantize/weights/graph_weights.h"

#include <algorithm>
#include <cmath>
#include <deque>
#include <map>
#include <set>

#include "backend/cpu/tensor/evaluator.h"
#include "graph/counting.h"
#include "graph/rewrite/rewriter.h"
#include "graph/shapes/open_shapes.h"
#include "quantize/linear_algebra.h"
#include "quantize/weights/gptq.h"

namespace hexcast {
namespace {

constexpr int kLargestStep = 127;
// Of the ranges that the NPU is given.
constexpr float kNarrowest = 1e-6F;
// The Hessian of one pass over the samples, in floats.
constexpr int64_t kMostHessianEntriesAtOnce = 256'000'000;

struct Filter {
  Tensor values;
  std::vector<std::pair<size_t, const Node*>> readers;  // this and the next by size
  std::set<std::pair<size_t, ValueId>> rows_read;       // the inputs that it multiplies row by row
  std::optional<Matrix> hessian;
  int64_t rows_seen = 0;
};

bool is_fixed_product(const Graph& graph, const Node& node) {
  return (node.op == Op::Linear || node.op == Op::Conv || node.op == Op::ConvTranspose) &&
         graph.value(node.inputs[1]).is_constant() && graph.value(node.inputs[0]).range &&
         graph.value(node.output).range;
}

// By value: whether anything reads it but as the filter of such a product.
std::vector<bool> has_other_readers(const Graph& graph) {
  std::vector<bool> is_read(graph.values().size());
  for (const Output& output : graph.outputs()) is_read[output.value] = true;
  // Rounding would change a length or an index that is worked out from a product, and gains nothing where the NPU never
  // runs.
  const std::map<ValueId, std::string> on_cpu = bound_to_cpu(graph);
  const std::vector<bool> counts = counts_in_floats(graph);
  for (const Node& node : graph.nodes()) {
    const bool may_round = is_fixed_product(graph, node) && !on_cpu.contains(node.output) && !counts[node.output];
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      if (node.inputs[i] != kAbsent && !(i == 1 && may_round)) is_read[node.inputs[i]] = true;
    }
  }
  return is_read;
}

float width_of(Range range) { return std::max(range.high, 0.F) - std::min(range.low, 0.F); }

// A bias is counted in 32 bits, in steps of the input's times the row's. By row, this is the least product of the
// row's step and the width of the input's range with which it fits.
std::vector<float> room_for_bias(const Graph& graph, const Node& node, int bits) {
  const bool has_bias = node.inputs[2] != kAbsent && graph.value(node.inputs[2]).is_constant();
  std::vector<float> room = has_bias ? graph.weight(node, 2)->to_floats() : std::vector<float>();
  for (float& each : room) each = std::ldexp(std::abs(each), bits - 30);
  return room;
}

// A row of next to nothing gets a coarser step, which suits the node with the widest input. It is never coarser than
// the largest row's own: samples that hardly reach a filter say nothing of what else will.
std::vector<float> least_scales_of(const Filter& filter, std::span<const Graph> sizes, int bits) {
  float largest = 0, widest = kNarrowest;
  for (const float value : filter.values.as<float>()) largest = std::max(largest, std::abs(value));
  for (const auto& [size, node] : filter.readers)
    widest = std::max(widest, width_of(*sizes[size].value(node->inputs[0]).range));
  const float coarsest = largest > 0 ? largest / kLargestStep : HUGE_VALF;
  std::vector<float> scales(filter.values.rows());
  for (const auto& [size, node] : filter.readers) {
    std::ranges::transform(room_for_bias(sizes[size], *node, bits), scales, scales.begin(),
                           [=](float room, float scale) { return std::max(scale, std::min(room / widest, coarsest)); });
  }
  return scales;
}

// Where the bias still does not fit, the input gives way, since it is next to nothing beside the bias.
void widen_input(Graph& graph, const Node& node, std::span<const float> scales, int bits) {
  const std::vector<float> room = room_for_bias(graph, node, bits);
  float needed = 0;
  for (size_t row = 0; row < room.size(); ++row) needed = std::max(needed, room[row] / scales[row]);
  const Range range = *graph.value(node.inputs[0]).range;
  constexpr float kSlack = 1.01F;
  if (needed <= std::max(width_of(range), kNarrowest) * kSlack) return;
  widen_range(graph, node.inputs[0],
              width_of(range) > kNarrowest ? range.times(needed / width_of(range)) : Range{0, needed});
}

std::deque<Filter> find_filters(std::span<const Graph> sizes) {
  std::deque<Filter> filters;
  std::map<std::pair<Shape, std::string_view>, Filter*> by_content;
  for (size_t size = 0; size < sizes.size(); ++size) {
    const Graph& graph = sizes[size];
    const std::vector<bool> stays_float = has_other_readers(graph);
    for (const Node& node : graph.nodes()) {
      if (!is_fixed_product(graph, node) || stays_float[node.inputs[1]]) continue;
      const Tensor& values = graph.weight(node, 1)->values;
      if (!std::ranges::all_of(values.as<float>(), [](float value) { return std::isfinite(value); })) continue;
      Filter*& filter = by_content[{values.shape(), {values.as<char>().data(), values.bytes().size()}}];
      if (filter == nullptr) filter = &filters.emplace_back(Filter{values});
      filter->readers.emplace_back(size, &node);
      const bool is_by_row = node.op != Op::ConvTranspose && graph.width(node.inputs[0]) == values.columns() &&
                             (node.op == Op::Linear || node.integer("groups") == 1);
      if (is_by_row) filter->rows_read.emplace(size, node.inputs[0]);
    }
  }
  return filters;
}

void gather_hessians(const Graph& graph, size_t size, const SampleWalk& samples, const std::vector<Filter*>& filters,
                     ThreadPool& threads) {
  std::map<ValueId, std::vector<Filter*>> readers;
  for (Filter* filter : filters) {
    for (const auto& [its_size, id] : filter->rows_read) {
      if (its_size == size) readers[id].push_back(filter);
    }
  }
  if (readers.empty() || !samples) return;
  cpu::Evaluator evaluator(graph, threads, [&](ValueId id, std::span<const float> values) {
    if (!readers.contains(id) || values.empty()) return;
    Matrix rows(std::ssize(values) / graph.width(id), graph.width(id));
    std::ranges::copy(values, rows.values.begin());
    const Matrix hessian = correlate(rows, rows, threads);
    for (Filter* filter : readers[id]) {
      if (!filter->hessian) filter->hessian.emplace(rows.columns, rows.columns);
      add_scaled(*filter->hessian, hessian, 1);
      filter->rows_seen += rows.rows;
    }
  });
  samples([&](const std::vector<Tensor>& inputs) { evaluator.run(inputs); });
}

// A row that a quantizer has already rounded keeps its own grid, and so loses nothing more.
std::optional<float> own_scale(std::span<const float> row, float largest) {
  for (int steps = kLargestStep; steps > 0; --steps) {
    const float scale = largest / static_cast<float>(steps);
    const auto is_on_grid = [=](float value) { return std::abs(value / scale - std::round(value / scale)) < 1e-3F; };
    if (std::ranges::all_of(row, is_on_grid)) return scale;
  }
  return std::nullopt;
}

Weight round(const Filter& filter, const std::vector<float>& least_scales, bool wants_4_bits, ThreadPool& threads) {
  const Matrix matrix = to_matrix({filter.values});
  std::vector<int8_t> values(matrix.values.size());
  std::vector<float> scales(matrix.rows);
  bool is_exact = true;
  for (int64_t index = 0; index < matrix.rows; ++index) {
    float largest = 1e-12F;
    for (const float value : matrix.row(index)) largest = std::max(largest, std::abs(value));
    const std::optional<float> own = own_scale(matrix.row(index), largest);
    is_exact = is_exact && own;
    const float scale = scales[index] = std::max(least_scales[index], own.value_or(largest / kLargestStep));
    std::ranges::transform(matrix.row(index), &values[index * matrix.columns],
                           [=](float value) { return static_cast<int8_t>(std::lround(value / scale)); });
  }
  const DType type = wants_4_bits && matrix.columns % 2 == 0 ? DType::I4 : DType::I8;
  if ((!is_exact || type == DType::I4) && filter.hessian &&
      std::ranges::all_of(filter.hessian->values, [](float sum) { return std::isfinite(sum); })) {
    Weight fitted = Gptq(*filter.hessian, filter.rows_seen, threads).round(matrix, type, nullptr, Gptq::Effort::Quick);
    if (std::ranges::equal(fitted.scales.as<float>(), least_scales, std::greater_equal())) return fitted;
  }
  return {Tensor(DType::I8, filter.values.shape(), std::move(values)),
          Tensor(DType::F32, {matrix.rows}, std::move(scales))};
}

}  // namespace

void round_filters(std::span<Graph> sizes, std::span<const SampleWalk> samples, const Recipe& recipe,
                   ThreadPool& threads) {
  const int bits = bits_of(recipe.activations);
  std::deque<Filter> filters = find_filters(sizes);
  while (!filters.empty()) {
    std::vector<Filter*> batch;
    for (int64_t held = 0; batch.size() < filters.size() && held < kMostHessianEntriesAtOnce;) {
      Filter* filter = batch.emplace_back(&filters[batch.size()]);
      const int64_t hessian = filter->values.columns() * filter->values.columns();
      if (hessian > kMostHessianEntriesAtOnce) filter->rows_read.clear();
      if (!filter->rows_read.empty()) held += hessian;
    }
    for (size_t size = 0; size < sizes.size(); ++size)
      gather_hessians(sizes[size], size, samples[size], batch, threads);
    for (size_t done = 0; done < batch.size(); ++done, filters.pop_front()) {
      const Weight rounded =
          round(filters.front(), least_scales_of(filters.front(), sizes, bits), recipe.weight_bits == 4, threads);
      for (const auto& [size, node] : filters.front().readers) {
        sizes[size].replace_constant(node->inputs[1], rounded);
        widen_input(sizes[size], *node, rounded.scales.as<float>(), bits);
      }
    }
  }
}

}  // namespace hexcast
