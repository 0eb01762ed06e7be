#include "quantize/activations/graph_ranges.h"

#include <algorithm>
#include <array>
#include <cfloat>
#include <cmath>

#include "backend/cpu/tensor/evaluator.h"
#include "graph/flow.h"
#include "graph/rewrite/rewriter.h"

namespace hexcast {
namespace {

// A score this far below the greatest of its row has a share of under 1e-7.
constexpr float kNegligibleScore = 16;
// Other inputs reach a little further than the samples, and 16 bits can spare the room.
constexpr float kHeadroom = 1.25F, kHeadroomOfSome = 1.6F, kHeadroomOfFew = 2;
constexpr size_t kFewSamples = 4, kManySamples = 16;
constexpr int kBins = 1024;

struct Tally {
  float low = 0;
  float high = 0;
  float floor = HUGE_VALF;  // under a softmax: what no row's probabilities depend on
  std::vector<double> histogram;

  void add(std::span<const float> values) {
    for (const float value : values) {
      low = std::min(low, value);
      high = std::max(high, value);
    }
  }
  void add_rows(std::span<const float> values, size_t width) {
    for (size_t first = 0; first < values.size(); first += width) {
      floor = std::min(floor, std::ranges::max(values.subspan(first, width)) - kNegligibleScore);
    }
  }
  void count(std::span<const float> values) {
    if (!std::isnormal(high - low)) return;
    histogram.resize(kBins);
    const float per_bin = kBins / (high - low);
    for (const float value : values) {
      if (value != 0 && value >= low)
        ++histogram[std::min<size_t>(static_cast<size_t>((value - low) * per_bin), kBins - 1)];
    }
  }

  // Clipping the rare extremes gives all other values finer steps.
  [[nodiscard]] Range best_for_8_bits() const {
    const auto error = [&](Range range) {
      const double step = (range.high - range.low) / 255;
      double sum = 0;
      for (size_t bin = 0; bin < histogram.size(); ++bin) {
        const float value = low + (static_cast<float>(bin) + 0.5F) * (high - low) / kBins;
        const double clipped = value - std::clamp(value, range.low, range.high);
        sum += histogram[bin] * (clipped * clipped + step * step / 12);
      }
      return sum;
    };
    Range best{low, high};
    for (float Range::* end : {&Range::high, &Range::low}) {
      for (Range example = best; std::abs(example.*end) > (high - low) / 16; example.*end *= 0.97F) {
        if (error(example) < error(best)) best = example;
      }
    }
    return best;
  }
};

struct InnerValue {
  size_t node;
  std::string_view name;
  ValueId value;
};

// Adds nodes that work out what stays inside each Attention node.
std::vector<InnerValue> expose_scores(Graph& graph) {
  std::vector<InnerValue> exposed;
  for (size_t index = 0, count = graph.nodes().size(); index < count; ++index) {
    const Node node = graph.nodes()[index];
    if (node.op != Op::Attention) continue;
    const ValueId scale = graph.add_constant("scale", {Tensor(DType::F32, {}, std::vector{node.number("scale")})});
    ValueId scores = graph.add_node(Op::MatMul, node.name, {node.inputs[0], node.inputs[1]}, {{"transposed", 1}});
    scores = graph.add_node(Op::Mul, node.name, {scores, scale});
    exposed.push_back({index, inner::kScores, scores});
    if (node.inputs[3] != kAbsent) {
      scores = graph.add_node(Op::Add, node.name, {scores, node.inputs[3]});
      exposed.push_back({index, inner::kMaskedScores, scores});
    }
    graph.add_output(node.name, graph.add_node(Op::Softmax, node.name, {scores}));
  }
  return exposed;
}

Tensor as_column(Range range) { return {DType::F32, {2, 1}, std::vector{range.low, range.high}}; }

std::optional<Range> joined(std::optional<Range> a, std::optional<Range> b) {
  return a && b ? Range{std::min(a->low, b->low), std::max(a->high, b->high)} : a ? a : b;
}

void widen(Graph& graph, const Graph& other) {
  for (ValueId id = 0; id < std::ssize(graph.values()); ++id)
    graph.set_range(id, joined(graph.value(id).range, other.value(id).range));
  for (size_t i = 0; i < graph.nodes().size(); ++i) {
    for (const auto& [name, range] : other.nodes()[i].ranges) {
      graph.set_range(i, name, as_column(*joined(graph.nodes()[i].range(name), other.nodes()[i].range(name))));
    }
  }
}

}  // namespace

void calibrate_ranges(Graph& graph, const SampleWalk& samples, size_t real_samples, Precision precision,
                      ThreadPool& threads) {
  Graph exposed = graph;
  const std::vector<InnerValue> inner_values = expose_scores(exposed);
  const std::vector<int> uses = count_uses(exposed);
  std::vector<bool> is_score(uses.size());
  std::vector<bool> has_floor(uses.size());  // not a model's last scores, whose least probabilities are wanted too
  const std::vector<bool> is_inner = precedes_heavy(exposed);
  for (const Node& node : exposed.nodes()) {
    if (node.op != Op::Softmax || uses[node.inputs[0]] != 1) continue;
    is_score[node.inputs[0]] = true;
    has_floor[node.inputs[0]] = is_inner[node.output] || node.output >= std::ssize(graph.values());
  }

  std::vector<Tally> tallies(uses.size());
  bool counts = false;
  const auto observe = [&](ValueId id, std::span<const float> values) {
    if (counts) return tallies[id].count(values);
    tallies[id].add(values);
    if (has_floor[id] && exposed.width(id) > 0) tallies[id].add_rows(values, exposed.width(id));
  };
  cpu::Evaluator evaluator(exposed, threads, observe);
  const auto run = [&](const std::vector<Tensor>& inputs) {
    for (size_t i = 0; i < inputs.size(); ++i) observe(graph.inputs()[i], inputs[i].to_floats());
    evaluator.run(inputs);
  };
  samples(run);
  counts = precision == Precision::Fixed8;
  if (counts) samples(run);

  const std::vector<ValueId> outputs = output_ids(graph);
  const float headroom = real_samples < kManySamples ? kHeadroomOfSome : kHeadroom;
  // Scores are products of two activations, and a clipped one changes its whole row.
  const auto has_wide_tail = [&](ValueId id) { return is_score[id] || id >= std::ssize(graph.values()); };
  const auto choose = [&](ValueId id) -> std::optional<Range> {
    const Tally& tally = tallies[id];
    Range range{has_floor[id] ? std::max(tally.low, std::min(tally.floor, 0.F)) : tally.low, tally.high};
    const Node* node = exposed.find_producer(id);
    const bool is_unsure = precision == Precision::Fixed16 && real_samples < kFewSamples;
    // A logit that a few samples left below zero may rise above it.
    if (is_unsure && node != nullptr && is_heavy(exposed, *node)) range = range.mirrored();
    if (precision == Precision::Fixed16)
      range = range.times(is_unsure || has_wide_tail(id) ? kHeadroomOfFew : headroom);
    // An output's extremes, and a score's, are what matters most in it.
    if (precision == Precision::Fixed8 && !is_score[id] && std::ranges::count(outputs, id) == 0)
      range = tally.best_for_8_bits();
    return range.suits_fixed_point() ? std::optional(range) : std::nullopt;
  };
  for (ValueId id = 0; id < std::ssize(graph.values()); ++id) {
    const Value& value = graph.value(id);
    if (value.dtype == DType::F32 && !value.is_constant()) graph.set_range(id, choose(id));
  }
  for (const auto& [node, name, value] : inner_values) {
    if (const std::optional<Range> range = choose(value)) graph.set_range(node, name, as_column(*range));
  }
}

void pool_ranges(std::span<Graph> sizes) {
  const auto alike = [](const Node& a, const Node& b) { return a.op == b.op && a.output == b.output; };
  for (Graph& graph : sizes) {
    for (const Graph& other : sizes) {
      const bool match =
          graph.values().size() == other.values().size() && std::ranges::equal(graph.nodes(), other.nodes(), alike);
      if (match && &graph != &other) widen(graph, other);
    }
  }
}

std::optional<Precision> grid_precision(const Graph& graph) {
  std::optional<Precision> precision;
  for (const Node& node : graph.nodes()) {
    if (node.op == Op::Snap)
      precision = precision == Precision::Fixed16 || node.number("high") - node.number("low") > 255 ? Precision::Fixed16
                                                                                                    : Precision::Fixed8;
  }
  return precision;
}

void apply_limits(Graph& graph) {
  const std::vector<int> uses = count_uses(graph);
  std::vector<bool> is_limited(uses.size());
  for (auto node = graph.nodes().rbegin(); node != graph.nodes().rend(); ++node) {
    if (node->op == Op::Snap) {
      // A quantizer that has met a mask's huge constant leaves a grid whose ends are past any float.
      const Range grid = Range{node->number("low"), node->number("high")}.times(node->number("scale"));
      graph.set_range(node->output, Range{std::max(grid.low, -FLT_MAX), std::min(grid.high, FLT_MAX)});
    }
    if (const std::optional<Range> seen = graph.value(node->output).range; seen && node->op == Op::Clip) {
      // QNN folds a clip into the op before it, and then only the range clips.
      const auto end = [&](const char* name, float own) {
        return static_cast<float>(attribute_or(node->attributes, name, own));
      };
      graph.set_range(node->output,
                      Range{std::max(seen->low, end("low", seen->low)), std::min(seen->high, end("high", seen->high))});
    }
    const bool only_reorders = node->op == Op::Reshape || node->op == Op::Transpose;
    const bool limits = node->op == Op::Snap || node->op == Op::Clip || (only_reorders && is_limited[node->output]);
    const std::optional<Range> range = graph.value(node->output).range;
    if (!limits || !range || uses[node->inputs[0]] != 1) continue;
    graph.set_range(node->inputs[0], range);
    is_limited[node->inputs[0]] = true;
  }
  spread_ranges(graph);
}

}  // namespace hexcast
