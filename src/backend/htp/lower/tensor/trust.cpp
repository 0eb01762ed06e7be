#include "backend/htp/lower/tensor/trust.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "backend/htp/lower/tensor/writer.h"
#include "graph/flow.h"
#include "graph/indexing.h"

namespace hexcast::htp::tensor {
namespace {

// Its exponential is 0 in fp16.
constexpr double kVanishing = -20;

// Marked, since the rule would meet its own result again.
ValueId as_it_is(Rewriter& r, Op op, std::vector<ValueId> inputs, Attributes attributes = {}) {
  attributes["safe"] = 1;
  return r.add(op, std::move(inputs), std::move(attributes));
}

ValueId safe_exp(Rewriter& r, const Node& node) {
  return as_it_is(r, Op::Exp, {r.with(Op::Max, node.inputs[0], kVanishing)});
}

// QNN's own is off by 0.01 near zero. Here log(1 + t) is a polynomial, which keeps a small t's digits.
ValueId safe_softplus(Rewriter& r, const Node& node) {
  const ValueId x = node.inputs[0];
  const ValueId t = r.add(Op::Exp, {r.add(Op::Neg, {r.add(Op::Abs, {x})})});
  ValueId factor = r.with(Op::Mul, t, -0.07391);
  for (const double term : {0.25191, -0.48466}) factor = r.add(Op::Mul, {r.with(Op::Add, factor, term), t});
  return r.add(Op::Add, {r.with(Op::Max, x, 0), r.add(Op::Mul, {r.with(Op::Add, factor, 0.99931), t})});
}

// QNN's own is wrong in a whole row that spans more than its Exp takes.
ValueId safe_log_softmax(Rewriter& r, const Node& node) {
  const ValueId x = node.inputs[0];
  const Attributes last{{"axes", Shape{r.rank(x) - 1}}};
  const ValueId below = r.add(Op::Sub, {x, r.add(Op::ReduceMax, {x}, last)});
  return r.add(Op::Sub, {below, r.add(Op::Log, {r.add(Op::ReduceSum, {r.add(Op::Exp, {below})}, last)})});
}

ValueId safe_atan(Rewriter& r, const Node& node) {
  return as_it_is(r, Op::Atan, {r.add(Op::Clip, {node.inputs[0]}, {{"low", -8192}, {"high", 8192}})});
}

// A constant's reciprocal may not fit fp16 where its root does.
ValueId times_reciprocal(Rewriter& r, ValueId x, ValueId divisor) {
  const std::vector<float> numbers = r.tensor(divisor).to_floats();
  if (std::ranges::count(numbers, 0.F) != 0) return kAbsent;
  const ValueId factor = r.add(Op::Div, {r.scalar(1), divisor});
  const auto fits = [](float number) { return std::abs(number) >= 0x1p-15F && std::abs(number) <= 0x1p14F; };
  if (std::ranges::all_of(numbers, fits)) return r.add(Op::Mul, {x, factor});
  const ValueId root = r.add(Op::Sqrt, {r.add(Op::Abs, {factor})});
  return r.add(Op::Mul, {r.add(Op::Mul, {x, root}), r.add(Op::Div, {factor, root})});
}

// QNN multiplies by the divisor's reciprocal, which it takes for 0 from 16,384 on.
ValueId safe_div(Rewriter& r, const Node& node) {
  const ValueId a = node.inputs[0], b = node.inputs[1];
  if (r.is_constant(b)) return times_reciprocal(r, a, b);
  return as_it_is(r, Op::Div, {r.with(Op::Mul, a, 0.25), r.with(Op::Mul, b, 0.25)});
}

// QNN works out a power as an exponential, so a base is kept from where that would leave its domain. A whole
// power becomes products.
ValueId safe_pow(Rewriter& r, const Node& node) {
  const ValueId base = node.inputs[0], exponent = node.inputs[1];
  if (r.is_constant(base) && std::ranges::min(r.tensor(base).to_floats()) > 0)
    return r.add(Op::Exp, {r.add(Op::Mul, {exponent, r.add(Op::Log, {base})})});
  const double power = r.uniform_value(exponent).value_or(0);
  if (power < 2) return kAbsent;
  if (power != std::round(power))
    return as_it_is(r, Op::Pow, {r.with(Op::Max, base, std::exp(kVanishing / power)), exponent});
  const ValueId root = power < 4 ? base : r.with(Op::Pow, base, std::floor(power / 2));
  const ValueId square = r.add(Op::Mul, {root, root});
  return r.expand(std::fmod(power, 2) == 0 ? square : r.add(Op::Mul, {square, base}), r.shape(node.output));
}

// QNN folds a row whose length is a multiple of 8 into eight, and gets the pads wrong that reach `past` a point.
bool has_folded_pads(const Shape& image, const Window& window, int64_t past) {
  return image.size() == 4 && image[1] == 1 && image[2] % 8 == 0 && window.pads[1] >= 0 &&
         std::max(window.pads[1], window.overhang(1, image[2])) > past;
}

// QNN would take any zeros that are put around the row back into the op. One more result keeps it from folding.
ValueId safe_conv(Rewriter& r, const Node& node) {
  const Shape image = r.shape(node.inputs[0]);
  if (image.size() != 4 || !has_folded_pads(image, Window(node.attributes), image[2] / 8)) return kAbsent;
  Attributes attributes = node.attributes;
  Shape size = node.list("size");
  if (size[1]++ % 8 != 0) return kAbsent;
  attributes["size"] = size;
  return r.slice(as_it_is(r, Op::Conv, node.inputs, attributes), 2, 0, size[1] - 1);
}

ValueId safe_mean(Rewriter& r, const Node& node) {
  const Window window(node.attributes);
  Shape image = r.shape(node.inputs[0]);
  if (!has_folded_pads(image, window, 0)) return kAbsent;
  const int64_t after = window.overhang(1, image[2]);
  std::vector<ValueId> parts{node.inputs[0]};
  if ((image[2] = window.pads[1]) > 0) parts.insert(parts.begin(), r.expand(r.scalar(0), image));
  if ((image[2] = after) > 0) parts.push_back(r.expand(r.scalar(0), image));
  Attributes attributes = node.attributes;
  attributes["pads"] = Shape{window.pads[0], 0};
  attributes["counted_pads"] = Shape{node.list("counted_pads")[0], 0};
  return r.add(node.op, {r.with_range(r.concat(parts, 2), r.graph().value(node.inputs[0]).range)}, attributes);
}

// After a product QNN fuses a tanh, even across other ops. That one is coarse in fp16 and wrong in 16 bits.
ValueId safe_tanh(Rewriter& r, const Node& node) {
  constexpr double kFlat = -10;
  constexpr std::array kFolded{Op::Reshape, Op::Transpose, Op::Clip, Op::Snap, Op::Add, Op::Sub, Op::Mul, Op::Div};
  const ValueId x = node.inputs[0];
  std::optional<Node> maker = r.maker(x);
  while (maker && std::ranges::count(kFolded, maker->op) != 0) {
    std::erase_if(maker->inputs, [&](ValueId id) { return r.is_constant(id); });
    maker = maker->inputs.size() == 1 ? r.maker(maker->inputs[0]) : std::nullopt;
  }
  if (!maker || !is_heavy(r.graph(), *maker)) return kAbsent;
  std::optional<Range> range = r.graph().value(x).range;
  if (range) range = Range{std::max<float>(range->low, kFlat), range->high};
  return as_it_is(r, Op::Tanh, {r.with_range(r.with(Op::Max, x, kFlat), range)});
}

// clang-format off
constexpr auto kTrust = std::to_array<Trust>({
    {.op = Op::Exp,      .domain = {.low = -64, .high = 11.08F},                          .safe_form = safe_exp},
    {.op = Op::Log,      .domain = {.low = 0x1p-24F}},
    {.op = Op::Sin,      .domain = {.low = -256, .high = 256, .error = 1e-3F},  .error = 2e-4F, .in_16_bits = {1e-2F}},
    {.op = Op::Cos,      .domain = {.low = -256, .high = 256, .error = 1e-3F},  .error = 2e-4F},
    {.op = Op::Asin,     .domain = {.low = -1, .high = 1, .error = 1e-2F},      .error = 2e-5F, .in_16_bits = {1e-2F}},
    {.op = Op::Atan,     .domain = {.low = -16384, .high = 16384},              .error = 1e-4F,
                         .in_16_bits = {1e-2F, 1e6F},                                     .safe_form = safe_atan},
    {.op = Op::Sigmoid,  .error = 3e-4F, .in_16_bits = {0, 1e4F}},
    {.op = Op::Tanh,     .error = 6e-8F, .in_16_bits = {1e-2F, 1e3F}, .in_8_bits = {0, 3e4F}, .safe_form = safe_tanh},
    {.op = Op::Softplus, .domain = {.low = -64},                                .error = 1e-2F,
                         .in_16_bits = {0, 64}, .in_8_bits = {0, 64},                     .safe_form = safe_softplus},
    {.op = Op::HardSwish, .error = 2e-5F, .in_16_bits = {0, 1e5F}, .in_8_bits = {2e-2F, 1e5F}},
    {.op = Op::Gelu,     .domain = {.error = 1e-3F}, .in_16_bits = {1e-3F, 6e4F}},
    {.op = Op::Elu,      .error = 4e-5F, .in_16_bits = {0.2F, 6e4F}},
    {.op = Op::Sign,     .domain = {.low = -1e4F, .high = 1e4F}},
    {.op = Op::Ceil,     .in_16_bits = {0.2F}},
    {.op = Op::Floor,    .in_16_bits = {0.2F}},
    {.op = Op::Div,      .domain = {1, -16384, 16384, 0x1p-16F},                          .safe_form = safe_div},
    {.op = Op::Pow,      .in_16_bits = {2e-2F, 500}, .in_8_bits = {0, 1e8F},              .safe_form = safe_pow},
    {.op = Op::Conv,                                                                      .safe_form = safe_conv},
    {.op = Op::AveragePool,                                                               .safe_form = safe_mean},
    {.op = Op::Softmax,  .domain = {.error = 5e-4F}, .in_16_bits = {0.2F, 1e5F}, .in_8_bits = {1e-4F}},
    {.op = Op::LogSoftmax, .domain = {.low = -32, .high = 32},
                         .in_16_bits = {0, 6e4F}, .in_8_bits = {0, 6e4F},                 .safe_form = safe_log_softmax},
    {.op = Op::LayerNorm, .in_16_bits = {0, 6e4F}, .in_8_bits = {0, 5e3F}},
    {.op = Op::GroupNorm, .in_16_bits = {0, 6e4F}, .in_8_bits = {0, 5e3F}},
    {.op = Op::ArgMax,          .longest_axis = 65536},
    {.op = Op::ArgMin,          .longest_axis = 65536},
    {.op = Op::TopK,            .longest_axis = 65535},
    {.op = Op::CumSum,          .longest_axis = 512},
    {.op = Op::GatherElements,  .longest_axis = 65535},
    {.op = Op::ScatterElements, .longest_axis = 65535},
});
// clang-format on

bool works_in_halves(const Rewriter& r, const Node& node, const TensorVariant& variant) {
  const auto is_fixed = [&](ValueId id) { return id == kAbsent || r.is_constant(id) || r.graph().value(id).range; };
  const bool has_float_filter = node.op == Op::Conv && !r.graph().value(node.inputs[1]).constant.scales.present();
  const Precision precision = variant.precision_of(r.graph().value(node.output).name);
  return precision == Precision::Half || has_float_filter || !std::ranges::all_of(node.inputs, is_fixed) ||
         !is_trusted_in_fixed_point(r.graph(), node, precision);
}

}  // namespace

Trust trust_of(Op op) {
  const auto* row = std::ranges::find(kTrust, op, &Trust::op);
  return row != kTrust.end() ? *row : Trust{op};
}

bool is_trusted_in_fixed_point(const Graph& graph, const Node& node, Precision precision) {
  const Value& x = graph.value(node.inputs[0]);
  if (!x.range) return node.op != Op::Pow;
  const Magnitudes allowed =
      precision == Precision::Fixed8 ? trust_of(node.op).in_8_bits : trust_of(node.op).in_16_bits;
  return x.range->magnitude() >= allowed.least && x.range->magnitude() <= allowed.most;
}

void check_trust(const Graph& graph, const Node& node) {
  if (node.op == Op::Pow && !graph.value(node.inputs[1]).is_constant() && !graph.value(node.inputs[0]).is_constant())
    throw Obstacle("the NPU gets some powers wrong, and this one is not known in advance");
  const int64_t longest = trust_of(node.op).longest_axis;
  const Value& x = graph.value(node.inputs[0]);
  if (longest == INT64_MAX || (node.op == Op::CumSum && !is_float(x.dtype))) return;
  if ((node.attributes.contains("axis") ? x.shape[node.integer("axis")] : x.shape.back()) <= longest) return;
  throw Obstacle(fmt::format("the NPU gets it wrong along more than {} elements", longest));
}

Graph with_safe_forms(const Graph& graph, const TensorVariant& variant) {
  const auto rule = [&](Rewriter& r, const Node& node, const Shape& /*shape*/) {
    const auto write = trust_of(node.op).safe_form;
    const bool applies = write != nullptr && !node.flag("safe") && r.dtype(node.output) == DType::F32;
    return applies && (node.op == Op::Tanh || works_in_halves(r, node, variant)) ? write(r, node) : kAbsent;
  };
  return Rewriter::rewrite(graph, {rule});
}

}  // namespace hexcast::htp::tensor
