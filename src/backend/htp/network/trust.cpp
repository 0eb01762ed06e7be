#include "backend/htp/network/trust.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "backend/htp/network/writer.h"
#include "graph/indexing.h"

namespace hexcast::htp::network {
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

// QNN works out a power as an exponential, so a base is kept from where that would leave its domain.
ValueId safe_pow(Rewriter& r, const Node& node) {
  const ValueId base = node.inputs[0], exponent = node.inputs[1];
  if (r.is_constant(base) && std::ranges::min(r.tensor(base).to_floats()) > 0)
    return r.add(Op::Exp, {r.add(Op::Mul, {exponent, r.add(Op::Log, {base})})});
  const double power = r.uniform_value(exponent).value_or(0);
  if (power < 2 || power == std::round(power)) return kAbsent;
  return as_it_is(r, Op::Pow, {r.with(Op::Max, base, std::exp(kVanishing / power)), exponent});
}

// QNN folds a row whose length is a multiple of 8 into eight, and gets the pads wrong: all of a mean's, and those of a
// convolution that reach past the next eighth. It would take a Pad back into the op, so the zeros are joined on.
ValueId safe_window(Rewriter& r, const Node& node) {
  std::vector<ValueId> inputs = node.inputs;
  Window window(node.attributes);
  Shape image = r.shape(inputs[0]);
  if (image.size() != 4 || image[1] != 1 || image[2] % 8 != 0 || window.pads[1] < 0) return kAbsent;
  const int64_t before = window.pads[1], after = std::max<int64_t>(window.overhang(1, image[2]), 0);
  if (std::max(before, after) <= (node.op == Op::Conv ? image[2] / 8 : 0)) return kAbsent;
  std::vector<ValueId> parts{inputs[0]};
  if ((image[2] = before) > 0) parts.insert(parts.begin(), r.expand(r.scalar(0), image));
  if ((image[2] = after) > 0) parts.push_back(r.expand(r.scalar(0), image));
  inputs[0] = r.with_range(r.concat(parts, 2), r.graph().value(inputs[0]).range);
  Attributes attributes = node.attributes;
  attributes["pads"] = Shape{window.pads[0], 0};
  if (node.op == Op::AveragePool) attributes["counted_pads"] = Shape{node.list("counted_pads")[0], 0};
  return r.add(node.op, inputs, attributes);
}

constexpr int64_t kAny = INT64_MAX;

// clang-format off
constexpr auto kTrust = std::to_array<Trust>({
    // op                 domain in fp16                                     error    axis   safe form
    {Op::Exp,             {.low = -64, .high = 11.08F},                      0,       kAny,  safe_exp},
    {Op::Log,             {.low = 0x1p-24F}},
    {Op::Sin,             {.low = -256, .high = 256, .error = 1e-3F},        2e-4F},
    {Op::Cos,             {.low = -256, .high = 256, .error = 1e-3F},        2e-4F},
    {Op::Asin,            {.low = -1, .high = 1, .error = 1e-3F},            2e-5F},
    {Op::Atan,            {.low = -16384, .high = 16384},                    1e-4F,   kAny,  safe_atan},
    {Op::Sigmoid,         {},                                                3e-4F},
    {Op::Tanh,            {},                                                6e-8F},
    {Op::Softplus,        {.low = -64},                                      1e-2F,   kAny,  safe_softplus},
    {Op::HardSwish,       {},                                                2e-5F},
    {Op::Gelu,            {.error = 1e-3F}},
    {Op::Elu,             {},                                                4e-5F},
    {Op::Div,             {1, -16384, 16384, 0x1p-16F},                      0,       kAny,  safe_div},
    {Op::Pow,             {},                                                0,       kAny,  safe_pow},
    {Op::Conv,            {},                                                0,       kAny,  safe_window},
    {Op::AveragePool,     {},                                                0,       kAny,  safe_window},
    {Op::LogSoftmax,      {.low = -32, .high = 32},                          0,       kAny,  safe_log_softmax},
    {Op::ArgMax,          {},                                                0,       65536},
    {Op::ArgMin,          {},                                                0,       65536},
    {Op::TopK,            {},                                                0,       65535},
    {Op::CumSum,          {},                                                0,       512},
    {Op::GatherElements,  {},                                                0,       65535},
    {Op::ScatterElements, {},                                                0,       65535},
});
// clang-format on

bool works_in_halves(const Rewriter& r, const Node& node, const Form& form) {
  const auto is_fixed = [&](ValueId id) { return id == kAbsent || r.is_constant(id) || r.graph().value(id).range; };
  const bool has_float_filter = node.op == Op::Conv && !r.graph().value(node.inputs[1]).constant.scales.present();
  return form.bits_of(r.graph().value(node.output).name) == 0 || has_float_filter ||
         !std::ranges::all_of(node.inputs, is_fixed);
}

}  // namespace

Trust trust_of(Op op) {
  const auto* row = std::ranges::find(kTrust, op, &Trust::op);
  return row != kTrust.end() ? *row : Trust{op};
}

void check_trust(const Graph& graph, const Node& node) {
  if (node.op == Op::Pow && !graph.value(node.inputs[1]).is_constant() && !graph.value(node.inputs[0]).is_constant())
    throw Obstacle("the NPU gets some powers wrong, and this one is not known in advance");
  const int64_t longest = trust_of(node.op).longest_axis;
  const Value& x = graph.value(node.inputs[0]);
  if (longest == kAny || (node.op == Op::CumSum && !is_float(x.dtype))) return;
  if ((node.attributes.contains("axis") ? x.shape[node.integer("axis")] : x.shape.back()) <= longest) return;
  throw Obstacle(fmt::format("the NPU gets it wrong along more than {} elements", longest));
}

Graph with_safe_forms(const Graph& graph, const Form& form) {
  const auto rule = [&](Rewriter& r, const Node& node, const Shape& /*shape*/) {
    const auto write = trust_of(node.op).safe_form;
    const bool applies = write != nullptr && !node.flag("safe") && r.dtype(node.output) == DType::F32;
    return applies && works_in_halves(r, node, form) ? write(r, node) : kAbsent;
  };
  return Rewriter::rewrite(graph, {rule});
}

}  // namespace hexcast::htp::network
