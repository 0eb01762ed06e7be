#include <algorithm>

#include "backend/htp/lower/tensor/rules.h"
#include "graph/indexing.h"

namespace hexcast::htp::tensor {
namespace {

std::optional<Range> range_of(const Rewriter& r, ValueId id) { return r.graph().value(id).range; }

ValueId spell_out_attention(Rewriter& r, const Node& node, const Shape& /*shape*/) {
  if (node.op != Op::Attention) return kAbsent;
  const float scale = node.number("scale");
  std::optional<Range> range = range_of(r, node.inputs[0]);
  if (range) range = scale < 0 ? range->mirrored().times(-scale) : range->times(scale);
  const ValueId q = r.with_range(r.with(Op::Mul, node.inputs[0], scale), range);
  ValueId scores = r.add(Op::MatMul, {q, node.inputs[1]}, {{"transposed", 1}});
  r.with_range(scores, node.range(inner::kScores));
  if (node.inputs[3] != kAbsent) {
    scores = r.with_range(r.add(Op::Add, {scores, node.inputs[3]}, node.attributes), node.range(inner::kMaskedScores));
  }
  const ValueId probabilities =
      r.with_range(r.add(Op::Softmax, {scores}), range ? std::optional(Range{0, 1}) : std::nullopt);
  return r.add(Op::MatMul, {probabilities, node.inputs[2]});
}

// Some of the heads of x [batch, heads, rows, columns], worked out apart from the others.
ValueId some_heads(Rewriter& r, ValueId x, int64_t first, int64_t count, int depth) {
  const int64_t axis = r.rank(x) - 3;
  if (axis < 0 || r.shape(x)[axis] == 1) return x;
  std::optional<Node> node = r.is_private(x) && depth > 0 ? r.maker(x) : std::nullopt;
  if (!node || !(node->op == Op::MatMul || node->op == Op::Softmax || is_elementwise(node->op))) {
    return r.with_range(r.slice(x, axis, first, count), range_of(r, x));
  }
  for (ValueId& input : node->inputs) input = some_heads(r, input, first, count, depth - 1);
  return r.with_range(r.redo(*node, node->inputs), range_of(r, x));
}

bool ends_in_product(const Rewriter& r, const Node& node) {
  const auto is_product = [&](ValueId id) { return r.made_by(id, Op::MatMul).has_value(); };
  return node.op == Op::MatMul || (is_elementwise(node.op) && std::ranges::any_of(node.inputs, is_product));
}

// Starts where the heads are put side by side again.
ValueId separate_heads(Rewriter& r, const Node& node, const Shape& shape) {
  const std::optional<Node> turn =
      node.op == Op::Reshape ? r.private_maker(node.inputs[0], Op::Transpose) : std::nullopt;
  if (!turn || turn->list("order") != Shape{0, 2, 1, 3}) return kAbsent;
  const std::optional<Node> last = r.maker(turn->inputs[0]);
  const Shape from = r.shape(turn->inputs[0]);
  // A longer axis is one of tokens or pixels, and a copy of the chain for each would swamp QNN.
  constexpr int kMostHeads = 64, kLongestChain = 12;
  if (!last || !ends_in_product(r, *last) || shape.back() != from[1] * from[3] || from[1] > kMostHeads) return kAbsent;
  std::vector<ValueId> heads;
  for (int64_t head = 0; head < from[1]; ++head)
    heads.push_back(some_heads(r, turn->inputs[0], head, 1, kLongestChain));
  return r.reshape(r.concat(heads, 3), shape);
}

ValueId blend_results(Rewriter& r, const Node& node, const Shape& /*shape*/) {
  const std::optional<Node> sum = node.op == Op::MatMul ? r.private_maker(node.inputs[0], Op::Add) : std::nullopt;
  // The new values would have no ranges.
  if (!sum || range_of(r, sum->output)) return kAbsent;
  const size_t side = r.is_constant(sum->inputs[0]) ? 1 : 0;
  const ValueId fixed = sum->inputs[1 - side];
  const std::optional<Node> product = r.is_constant(fixed) ? r.maker(sum->inputs[side]) : std::nullopt;
  if (!product) return kAbsent;
  const std::optional<rules::Scaled> scaled = rules::as_scaled(r, *product);
  const Shape probabilities = r.shape(sum->output);
  if (!scaled || r.shape(scaled->x) != probabilities || r.shape(fixed) != probabilities ||
      r.shape(r.raise(scaled->factor, 1)).back() != 1)
    return kAbsent;
  const ValueId own = r.add(Op::Mul, {r.redo(node, {scaled->x, node.inputs[1]}), scaled->factor});
  return r.add(Op::Add, {own, r.redo(node, {fixed, node.inputs[1]})});
}

// The NPU works on 32 channels at once, of which a photograph fills three.
ValueId stack_pixels(Rewriter& r, const Node& node, const Shape& shape) {
  if (node.op != Op::Conv || shape.size() != 4 || node.integer("groups") != 1 || !r.is_constant(node.inputs[1]))
    return kAbsent;
  const Window window(node.attributes);
  const Shape image = r.shape(node.inputs[0]);
  const Shape& s = window.strides;
  const int64_t channels = image[3];
  constexpr int64_t kFewChannels = 8;
  if (channels > kFewChannels || s[0] * s[1] == 1 || window.dilations != Shape{1, 1} || image[1] % s[0] != 0 ||
      image[2] % s[1] != 0 || std::ranges::min(window.pads) < 0)
    return kAbsent;
  Shape kernel(2), pads(2), before(4), after(4);
  for (size_t i = 0; i < 2; ++i) {
    pads[i] = (window.pads[i] + s[i] - 1) / s[i];
    before[i + 1] = pads[i] * s[i] - window.pads[i];
    kernel[i] = (before[i + 1] + window.kernel[i] + s[i] - 1) / s[i];
    after[i + 1] = kernel[i] * s[i] - before[i + 1] - window.kernel[i];
  }
  const auto stacked = [&](ValueId x) {
    const Shape from = r.shape(x);
    const ValueId blocks = r.reshape(x, {from[0], from[1] / s[0], s[0], from[2] / s[1], s[1], channels});
    return r.reshape(r.transpose(blocks, {0, 1, 3, 2, 4, 5}), {from[0], from[1] / s[0], from[2] / s[1], -1});
  };
  Weight weight = r.graph().value(node.inputs[1]).constant;
  const DType stored = weight.values.dtype();
  ValueId filter = r.reshape(r.constant(weight.values), {shape[3], window.kernel[0], window.kernel[1], channels});
  filter = r.add(Op::Pad, {filter, r.scalar(0)}, {{"before", before}, {"after", after}, {"mode", "constant"}});
  weight.values = r.tensor(r.reshape(stacked(filter), {shape[3], -1})).cast(stored);
  Attributes attributes = Window(kernel, {1, 1}, {1, 1}, pads, window.size).attributes();
  attributes["groups"] = 1;
  return r.add(Op::Conv, {stacked(node.inputs[0]), r.constant(weight), node.inputs[2]}, attributes);
}

}  // namespace

Graph in_variant(const Graph& source, const TensorVariant& variant) {
  using namespace rules;
  const auto guard = [&](Rewriter& r, const Node& node, const Shape& /*shape*/) {
    return spell_out_guard(r, node, variant.precision);
  };
  Graph graph = Rewriter::rewrite(source, {tame_mask, guard, spell_out_attention, drop_neutral, merge_transposes,
                                           sink_transpose, merge_scalars, fold_into_weights});
  if (variant.blend == TensorVariant::kBlendedResults) graph = Rewriter::rewrite(graph, {blend_results});
  if (variant.heads != TensorVariant::kBatchedHeads) {
    graph = variant.heads == TensorVariant::kSlicedHeads
                ? Rewriter::rewrite(graph, {separate_heads})
                : Rewriter::rewrite(graph, {separate_heads, merge_transposes, sink_transpose, raise_slice});
  }
  if (variant.stem == TensorVariant::kStackedStem) graph = Rewriter::rewrite(graph, {stack_pixels, merge_transposes});
  return graph;
}

}  // namespace hexcast::htp::tensor
