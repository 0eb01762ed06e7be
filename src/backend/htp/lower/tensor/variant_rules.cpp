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

// Some rows of attention's scores or probabilities, worked out apart from the others.
ValueId some_queries(Rewriter& r, ValueId x, int64_t first, int64_t count, int64_t keys) {
  const int64_t axis = r.rank(x) - 2;
  if (axis < 0 || r.shape(x)[axis] == 1) return x;
  std::optional<Node> node = r.is_private(x) && r.shape(x).back() == keys ? r.maker(x) : std::nullopt;
  if (node && node->op == Op::MatMul) {
    node->inputs[0] = some_queries(r, node->inputs[0], first, count, 0);
  } else if (node && (node->op == Op::Softmax || is_elementwise(node->op))) {
    for (ValueId& input : node->inputs) input = some_queries(r, input, first, count, keys);
  } else {
    return r.with_range(r.slice(x, axis, first, count), range_of(r, x));
  }
  return r.with_range(r.redo(*node, node->inputs), range_of(r, x));
}

ValueId tile_queries(Rewriter& r, const Node& node, const Shape& shape, int64_t tile) {
  if (node.op != Op::MatMul || shape.end()[-2] <= tile || !r.private_maker(node.inputs[0], Op::Softmax)) return kAbsent;
  const int64_t rows = shape.end()[-2], keys = r.shape(node.inputs[0]).back();
  std::vector<ValueId> tiles;
  for (int64_t first = 0; first < rows; first += tile)
    tiles.push_back(
        r.redo(node, {some_queries(r, node.inputs[0], first, std::min(tile, rows - first), keys), node.inputs[1]}));
  return r.concat(tiles, rank_of(shape) - 2);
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

// The divisor that leaves least of the NPU's tiles empty, which are 8 rows by 4 columns; 1 if there is none.
int64_t rows_for(int64_t length) {
  const auto filled = [&](int64_t rows) { return (rows + 7) / 8 * 8 * ((length / rows + 3) / 4 * 4); };
  int64_t best = 1;
  for (int64_t rows = 2; rows <= 24; ++rows) {
    // Each row is a slice of its own, so more must save a good part.
    if (length % rows == 0 && 10 * filled(rows) < 9 * filled(best)) best = rows;
  }
  return best;
}

// One row of pixels fills an eighth of each tile, and an activation after it is slower still.
ValueId fold_line(Rewriter& r, const Node& node, const Shape& shape) {
  constexpr int64_t kLongLine = 256;
  const int64_t length = shape.size() >= 3 ? shape.end()[-2] : 0;
  if (node.op != Op::Conv || length < kLongLine || element_count(shape) != length * shape.back()) return kAbsent;
  const Window window(node.attributes);
  const Shape image = r.shape(node.inputs[0]);
  const int64_t rows = rows_for(length), extent = image.end()[-2], before = window.pads.back();
  if (rows == 1 || before < 0 || element_count(image) != extent * image.back() ||
      element_count(window.kernel) != window.kernel.back() || (window.pads.size() > 1 && window.pads[0] != 0) ||
      shape.size() > 4)
    return kAbsent;
  const int64_t width = length / rows, stride = window.strides.back();
  const int64_t reach = (width - 1) * stride + (window.kernel.back() - 1) * window.dilations.back() + 1;
  const int64_t after = std::max<int64_t>(window.overhang(window.kernel.size() - 1, extent), 0);
  std::optional<Range> range = range_of(r, node.inputs[0]);
  if (range) range = Range{std::min(range->low, 0.F), std::max(range->high, 0.F)};
  const ValueId line =
      r.with_range(r.add(Op::Pad, {r.reshape(node.inputs[0], {1, 1, extent, -1}), r.scalar(0)},
                         {{"before", Shape{0, 0, before, 0}}, {"after", Shape{0, 0, after, 0}}, {"mode", "constant"}}),
                   range);
  std::vector<ValueId> pieces;
  for (int64_t row = 0; row < rows; ++row) pieces.push_back(r.slice(line, 2, row * width * stride, reach));
  Attributes attributes =
      Window({1, window.kernel.back()}, {1, stride}, {1, window.dilations.back()}, {0, 0}, {rows, width}).attributes();
  attributes["groups"] = node.integer("groups");
  return r.reshape(
      r.add(Op::Conv, {r.with_range(r.concat(pieces, 1), range), node.inputs[1], node.inputs[2]}, attributes), shape);
}

ValueId activate_while_folded(Rewriter& r, const Node& node, const Shape& shape) {
  const bool is_unary = is_elementwise(node.op) && node.inputs.size() == 1;
  const std::optional<Node> unfolding = is_unary ? r.private_maker(node.inputs[0], Op::Reshape) : std::nullopt;
  if (!unfolding || !r.made_by(unfolding->inputs[0], Op::Conv)) return kAbsent;
  const ValueId folded = unfolding->inputs[0];
  return r.reshape(r.redo(node, {range_of(r, folded) ? folded : r.with_range(folded, range_of(r, node.inputs[0]))}),
                   shape);
}

// From each matrix product or norm on, for as long as the nodes treat every token alike.
ValueId lay_tokens_in_rows(Rewriter& r, const Node& node, const Shape& shape, int64_t rows) {
  constexpr int64_t kLongSequence = 512;
  const int64_t tokens = shape.size() >= 2 ? shape.end()[-2] : 0;
  if (tokens < kLongSequence || tokens % rows != 0 || element_count(shape) != tokens * shape.back()) return kAbsent;
  const auto is_laid = [&](ValueId id) {
    const std::optional<Node> view = id != kAbsent ? r.made_by(id, Op::Reshape) : std::nullopt;
    return view && r.shape(view->inputs[0]) == Shape{1, rows, tokens / rows, r.shape(id).back()};
  };
  const bool joins_channels = node.op == Op::Concat && node.integer("axis") == rank_of(shape) - 1;
  const bool follows = is_elementwise(node.op) && std::ranges::any_of(node.inputs, is_laid);
  if (node.op != Op::Linear && node.op != Op::LayerNorm && !joins_channels && !follows) return kAbsent;
  std::vector<ValueId> inputs = node.inputs;
  for (ValueId& input : std::span(inputs).first(follows || joins_channels ? inputs.size() : 1)) {
    const Shape given = r.shape(input);
    const int64_t width = given.empty() ? 1 : given.back();
    if (element_count(given) != width)
      input = r.with_range(r.reshape(input, {1, rows, tokens / rows, width}), range_of(r, input));
  }
  return r.reshape(joins_channels ? r.concat(inputs, 3) : r.redo(node, inputs), shape);
}

}  // namespace

Graph in_variant(const Graph& source, const TensorVariant& variant) {
  using namespace rules;
  const auto guard = [&](Rewriter& r, const Node& node, const Shape& /*shape*/) {
    return spell_out_guard(r, node, variant.precision);
  };
  // A product takes the name of what is folded into it, and would lose the precision that splits its filter.
  const auto fold = [&](Rewriter& r, const Node& node, const Shape& shape) {
    const auto is_split = [&](ValueId id) {
      const std::optional<Node> maker = id != kAbsent ? r.maker(id) : std::nullopt;
      return maker && (maker->op == Op::Linear || maker->op == Op::Conv || maker->op == Op::ConvTranspose) &&
             variant.precision != Precision::Half && variant.node_precisions.contains(name_in_model(maker->name)) &&
             variant.precision_of(maker->name) == Precision::Fixed16;
    };
    return std::ranges::any_of(node.inputs, is_split) ? kAbsent : fold_into_weights(r, node, shape);
  };
  Graph graph = Rewriter::rewrite(source, {tame_mask, guard, spell_out_attention, drop_neutral, merge_transposes,
                                           sink_transpose, merge_scalars, fold});
  if (variant.blend == TensorVariant::kBlendedResults) graph = Rewriter::rewrite(graph, {blend_results});
  if (variant.heads != TensorVariant::kBatchedHeads) {
    graph = variant.heads == TensorVariant::kSlicedHeads
                ? Rewriter::rewrite(graph, {separate_heads})
                : Rewriter::rewrite(graph, {separate_heads, merge_transposes, sink_transpose, raise_slice});
  }
  if (variant.queries != 0) {
    const auto tile = [&](Rewriter& r, const Node& node, const Shape& shape) {
      return tile_queries(r, node, shape, variant.queries);
    };
    graph = Rewriter::rewrite(graph, {tile});
  }
  if (variant.lines == TensorVariant::kFoldedLines)
    graph = Rewriter::rewrite(graph, {fold_line, activate_while_folded});
  if (variant.stem == TensorVariant::kStackedStem) graph = Rewriter::rewrite(graph, {stack_pixels, merge_transposes});
  if (variant.token_rows != 1) {
    const auto lay = [&](Rewriter& r, const Node& node, const Shape& shape) {
      return lay_tokens_in_rows(r, node, shape, variant.token_rows);
    };
    graph = Rewriter::rewrite(graph, {lay});
  }
  return graph;
}

}  // namespace hexcast::htp::tensor
