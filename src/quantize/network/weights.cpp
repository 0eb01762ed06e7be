#include "quantize/network/weights.h"

#include <algorithm>
#include <cmath>
#include <deque>
#include <map>
#include <set>

#include "backend/cpu/evaluator.h"
#include "graph/open_shapes.h"
#include "quantize/gptq.h"
#include "quantize/linear_algebra.h"

namespace hexcast {
namespace {

constexpr int kLargestStep = 127;
// The moments of one pass over the samples, in floats.
constexpr int64_t kMostMomentsAtOnce = 256'000'000;

struct Filter {
  Tensor values;
  std::vector<std::pair<size_t, ValueId>> constants;  // this and the next by size
  std::set<std::pair<size_t, ValueId>> rows_read;     // the inputs that it multiplies row by row
  std::vector<float> least_scales;
  std::optional<Matrix> moments;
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
  // Rounding would change a length that is worked out from a product, and gains nothing where the NPU never runs.
  const std::map<ValueId, std::string> on_cpu = bound_to_cpu(graph);
  for (const Node& node : graph.nodes()) {
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      if (node.inputs[i] != kAbsent && !(i == 1 && is_fixed_product(graph, node) && !on_cpu.contains(node.output)))
        is_read[node.inputs[i]] = true;
    }
  }
  return is_read;
}

// A bias is counted in 32 bits, in steps of the input's times the row's. A row of next to nothing would overflow it.
void make_room_for_bias(const Graph& graph, const Node& node, int bits, std::vector<float>& least_scales) {
  if (node.inputs[2] == kAbsent || !graph.value(node.inputs[2]).is_constant()) return;
  const Range input = *graph.value(node.inputs[0]).range;
  const float room = std::ldexp(std::max(input.high - input.low, 1e-6F), 30 - bits);
  std::ranges::transform(least_scales, graph.weight(node, 2)->to_floats(), least_scales.begin(),
                         [=](float scale, float bias) { return std::max(scale, std::abs(bias) / room); });
}

std::deque<Filter> find_filters(std::span<const Graph> sizes, int bits) {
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
      filter->constants.emplace_back(size, node.inputs[1]);
      const bool is_by_row = node.op != Op::ConvTranspose && graph.width(node.inputs[0]) == values.columns() &&
                             (node.op == Op::Linear || node.integer("groups") == 1);
      if (is_by_row) filter->rows_read.emplace(size, node.inputs[0]);
      filter->least_scales.resize(values.rows());
      make_room_for_bias(graph, node, bits, filter->least_scales);
    }
  }
  return filters;
}

void gather_moments(const Graph& graph, size_t size, const SampleWalk& samples, const std::vector<Filter*>& filters,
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
    const Matrix moments = correlate(rows, rows, threads);
    for (Filter* filter : readers[id]) {
      if (!filter->moments) filter->moments.emplace(rows.columns, rows.columns);
      add_scaled(*filter->moments, moments, 1);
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

Weight round(const Filter& filter, ThreadPool& threads) {
  const Matrix matrix = to_matrix({filter.values});
  std::vector<int8_t> values(matrix.values.size());
  std::vector<float> scales(matrix.rows);
  bool is_exact = true;
  for (int64_t index = 0; index < matrix.rows; ++index) {
    float largest = 1e-12F;
    for (const float value : matrix.row(index)) largest = std::max(largest, std::abs(value));
    const std::optional<float> own = own_scale(matrix.row(index), largest);
    is_exact = is_exact && own;
    const float scale = scales[index] = std::max(filter.least_scales[index], own.value_or(largest / kLargestStep));
    std::ranges::transform(matrix.row(index), &values[index * matrix.columns],
                           [=](float value) { return static_cast<int8_t>(std::lround(value / scale)); });
  }
  if (!is_exact && filter.moments &&
      std::ranges::all_of(filter.moments->values, [](float sum) { return std::isfinite(sum); })) {
    Weight fitted =
        Gptq(*filter.moments, filter.rows_seen, threads).round(matrix, DType::I8, nullptr, Gptq::Effort::Quick);
    if (std::ranges::equal(fitted.scales.as<float>(), filter.least_scales, std::greater_equal())) return fitted;
  }
  return {Tensor(DType::I8, filter.values.shape(), std::move(values)),
          Tensor(DType::F32, {matrix.rows}, std::move(scales))};
}

}  // namespace

void round_filters(std::span<Graph> sizes, std::span<const SampleWalk> samples, int bits, ThreadPool& threads) {
  std::deque<Filter> filters = find_filters(sizes, bits);
  while (!filters.empty()) {
    std::vector<Filter*> batch;
    for (int64_t held = 0; batch.size() < filters.size() && held < kMostMomentsAtOnce;) {
      Filter* filter = batch.emplace_back(&filters[batch.size()]);
      const int64_t moments = filter->values.columns() * filter->values.columns();
      if (moments > kMostMomentsAtOnce) filter->rows_read.clear();
      if (!filter->rows_read.empty()) held += moments;
    }
    for (size_t size = 0; size < sizes.size(); ++size) gather_moments(sizes[size], size, samples[size], batch, threads);
    for (size_t done = 0; done < batch.size(); ++done, filters.pop_front()) {
      const Weight rounded = round(filters.front(), threads);
      for (const auto& [size, id] : filters.front().constants) sizes[size].replace_constant(id, rounded);
    }
  }
}

}  // namespace hexcast
