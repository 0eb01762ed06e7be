// Norms that a model writes out. Their squares overflow fp16, and those inside the NPU's own norms do not.
#include <algorithm>
#include <cmath>

#include "graph/indexing.h"
#include "graph/rewrite/rules.h"

namespace hexcast::rules {
namespace {

constexpr int kLongestDivisor = 12;

// factor * max(sqrt(the mean square of x along axes + epsilon) + offset, floor) ^ power
struct Spread {
  ValueId x;
  Shape axes;
  double factor = 1;
  double power = 2;
  double epsilon = 0;
  double offset = 0;
  double floor = 0;

  [[nodiscard]] Spread raised(double exponent) const {
    Spread result = *this;
    result.factor = std::pow(factor, exponent);
    result.power *= exponent;
    return result;
  }
  [[nodiscard]] std::optional<Spread> times(double number) const {
    Spread result = *this;
    result.factor *= number;
    return number > 0 ? std::optional(result) : std::nullopt;
  }
  [[nodiscard]] std::optional<Spread> plus(double number) const {
    if (number < 0 || floor != 0 || (power != 1 && (power != 2 || offset != 0))) return std::nullopt;
    Spread result = *this;
    (power == 2 ? result.epsilon : result.offset) += number / factor;
    return result;
  }
  [[nodiscard]] std::optional<Spread> at_least(double number) const {
    if (power <= 0) return std::nullopt;
    Spread result = *this;
    if (number > 0) result.floor = std::max(floor, std::pow(number / factor, 1 / power));
    return result;
  }
};

// The node that makes `id`, past any that only repeat it.
std::optional<Node> unexpanded(const Rewriter& r, ValueId id) {
  const std::optional<Node> node = r.maker(id);
  return node && node->op == Op::Expand ? unexpanded(r, node->inputs[0]) : node;
}

ValueId squared_in(const Rewriter& r, ValueId id) {
  const std::optional<Node> square = r.made_by(id, Op::Mul);
  if (!square || square->inputs[0] != square->inputs[1]) return kAbsent;
  const std::optional<Node> magnitude = r.made_by(square->inputs[0], Op::Abs);
  return (magnitude ? magnitude : square)->inputs[0];
}

bool is_mean_of(const Rewriter& r, ValueId id, ValueId x, const Shape& axes) {
  const std::optional<Node> mean = unexpanded(r, id);
  return mean && mean->op == Op::ReduceMean && mean->inputs[0] == x && mean->list("axes") == axes;
}

std::optional<Spread> spread_in(Rewriter& r, ValueId id, int depth = kLongestDivisor);

// The mean square less the squared mean.
std::optional<Spread> variance_in(Rewriter& r, const Node& difference) {
  const ValueId mean = squared_in(r, difference.inputs[1]);
  std::optional<Spread> spread = mean == kAbsent ? std::nullopt : spread_in(r, difference.inputs[0], 1);
  if (!spread || spread->factor != 1 || !is_mean_of(r, mean, spread->x, spread->axes)) return std::nullopt;
  spread->x = r.add(Op::Sub, {spread->x, mean});
  return spread;
}

std::optional<Spread> spread_in(Rewriter& r, ValueId id, int depth) {
  const std::optional<Node> node = depth > 0 && r.dtype(id) == DType::F32 ? unexpanded(r, id) : std::nullopt;
  if (!node) return std::nullopt;
  if (node->op == Op::ReduceSum || node->op == Op::ReduceMean) {
    const ValueId x = squared_in(r, node->inputs[0]);
    if (x == kAbsent) return std::nullopt;
    const int64_t count = element_count(r.shape(x)) / element_count(r.shape(node->output));
    return Spread{x, node->list("axes"), node->op == Op::ReduceSum ? static_cast<double>(count) : 1};
  }
  if (node->op == Op::Sub) return variance_in(r, *node);

  constexpr std::array kSteps{Op::Sqrt, Op::Clip, Op::Add, Op::Max, Op::Mul, Op::Div, Op::Pow};
  if (std::ranges::count(kSteps, node->op) == 0) return std::nullopt;
  const size_t side = r.is_constant(node->inputs[0]) ? 1 : 0;
  const std::optional<Spread> before = spread_in(r, node->inputs[side], depth - 1);
  if (!before) return std::nullopt;
  if (node->op == Op::Sqrt) return before->raised(0.5);
  if (node->op == Op::Clip) {
    constexpr double kNoBound = 1e38;
    const bool has_top = attribute_or(node->attributes, "high", kNoBound) < kNoBound;
    return has_top ? std::nullopt : before->at_least(attribute_or(node->attributes, "low", 0));
  }
  const ValueId other = node->inputs[1 - side];
  const double number = r.is_constant(other) ? r.uniform_value(r.cast(other, DType::F32)).value_or(NAN) : NAN;
  if (!std::isfinite(number)) return std::nullopt;
  if (node->op == Op::Add) return before->plus(number);
  if (node->op == Op::Max) return before->at_least(number);
  if (node->op == Op::Mul) return before->times(number);
  if (node->op == Op::Div) return side == 0 ? before->times(1 / number) : before->raised(-1).times(number);
  return side == 0 ? std::optional(before->raised(number)) : std::nullopt;
}

// x over the spread's root.
ValueId normed(Rewriter& r, const Spread& spread) {
  const std::optional<Node> centring = r.made_by(spread.x, Op::Sub);
  const bool is_layer = spread.offset == 0 && spread.floor == 0 && centring &&
                        is_mean_of(r, centring->inputs[1], centring->inputs[0], spread.axes) &&
                        r.shape(centring->inputs[0]) == r.shape(spread.x);
  const ValueId x = is_layer ? centring->inputs[0] : spread.x;
  const Shape shape = r.shape(x);
  Attributes attributes{{"epsilon", spread.epsilon}};
  if (spread.offset != 0) attributes["offset"] = spread.offset;
  if (spread.floor != 0) attributes["floor"] = spread.floor;
  const auto apply = [&](Op op, ValueId rows) {
    if (op == Op::RmsNorm) return r.add(op, {rows}, attributes);
    const auto filled = [&](double value) { return r.expand(r.scalar(value), {r.shape(rows).back()}); };
    return r.add(op, {rows, filled(1), filled(0)}, attributes);
  };

  Shape order = identity_order(rank_of(shape));
  const auto is_kept = [&](int64_t axis) { return std::ranges::count(spread.axes, axis) == 0; };
  const int64_t kept = std::ranges::stable_partition(order, is_kept).begin() - order.begin();
  // Each channel of an image on its own.
  if (is_layer && shape.size() == 4 && kept == 2 && order[0] == 0 && order[1] != 2) {
    attributes["groups"] = shape[order[1]];
    return r.move_axis(apply(Op::GroupNorm, r.move_axis(x, order[1], 3)), 3, order[1]);
  }
  const Shape turned = permuted(shape, order);
  Shape rows(turned.begin(), turned.begin() + kept);
  rows.push_back(-1);
  const ValueId y = apply(is_layer ? Op::LayerNorm : Op::RmsNorm, r.reshape(r.transpose(x, order), rows));
  return r.transpose(r.reshape(y, turned), inverse_order(order));
}

// x times `divisor` to the power of `sign`, where either may come with a gain.
ValueId quotient(Rewriter& r, ValueId x, ValueId divisor, double sign, bool may_have_gain = true) {
  const std::optional<Spread> spread = spread_in(r, divisor);
  if (spread && spread->x == x && spread->power * sign == -1) {
    const auto factor = static_cast<float>(std::pow(spread->factor, sign));
    if (!std::isnormal(factor)) return kAbsent;
    return factor == 1 ? normed(r, *spread) : r.with(Op::Mul, normed(r, *spread), factor);
  }
  const std::optional<Node> product = r.made_by(spread ? x : divisor, Op::Mul);
  for (size_t side = 0; side < 2 && product && may_have_gain && (spread || sign > 0); ++side) {
    const ValueId part = product->inputs[side];
    const ValueId y = quotient(r, spread ? part : x, spread ? divisor : part, sign, false);
    if (y != kAbsent) return r.add(Op::Mul, {y, product->inputs[1 - side]});
  }
  return kAbsent;
}

// TensorFlow writes x * m + (bias - mean * m).
ValueId norm_with_late_mean(Rewriter& r, const Node& sum) {
  const std::optional<Node> scaled = r.made_by(sum.inputs[0], Op::Mul), rest = r.made_by(sum.inputs[1], Op::Sub);
  const std::optional<Node> shift = scaled && rest ? r.made_by(rest->inputs[1], Op::Mul) : std::nullopt;
  if (!shift || shift->inputs[1] != scaled->inputs[1] || !r.made_by(shift->inputs[0], Op::ReduceMean)) return kAbsent;
  const ValueId y = quotient(r, r.add(Op::Sub, {scaled->inputs[0], shift->inputs[0]}), scaled->inputs[1], 1);
  return y == kAbsent ? kAbsent : r.add(Op::Add, {y, rest->inputs[0]});
}

}  // namespace

ValueId find_norm(Rewriter& r, const Node& node, const Shape& shape) {
  if (r.dtype(node.output) != DType::F32) return kAbsent;
  ValueId y = kAbsent;
  if (node.op == Op::Div) y = quotient(r, node.inputs[0], node.inputs[1], -1);
  if (node.op == Op::Add) y = norm_with_late_mean(r, node);
  for (size_t side = 0; side < 2 && node.op == Op::Mul && y == kAbsent; ++side)
    y = quotient(r, node.inputs[side], node.inputs[1 - side], 1);
  return y == kAbsent ? kAbsent : r.expand(y, shape);
}

ValueId spell_out_guard(Rewriter& r, const Node& node, Precision precision) {
  if (node.op != Op::RmsNorm) return kAbsent;
  const double offset = attribute_or(node.attributes, "offset", 0), floor = attribute_or(node.attributes, "floor", 0);
  const double guard = std::max(offset, floor), epsilon = attribute(node.attributes, "epsilon");
  if (guard == 0) return kAbsent;
  const ValueId x = node.inputs[0];
  const std::optional<Range> range = precision == Precision::Half ? std::nullopt : r.graph().value(x).range;
  // A row that is small enough for the guard to count would be all noise in x's own type.
  constexpr double kFinestHalf = 1e-6, kLeastEpsilon = 1e-30;
  const double finest = range ? std::ldexp(range->magnitude(), precision == Precision::Fixed8 ? -9 : -14) : kFinestHalf;
  if (guard < finest || guard * guard < epsilon * 1e-5) {
    const double whole = std::max(std::pow(std::sqrt(epsilon) + offset, 2), floor * floor);
    return r.add(Op::RmsNorm, node.inputs, {{"epsilon", std::max(whole, kLeastEpsilon)}});
  }

  // The root is the mean of x times its norm, in which nothing is squared. It counts only where it is small.
  constexpr float kFarAbove = 256, kLargestProduct = 16000;
  const auto widest = static_cast<float>(std::sqrt(r.shape(x).back()));
  const float top = std::min({static_cast<float>(guard) * kFarAbove * widest, kLargestProduct / widest,
                              range ? range->magnitude() : HUGE_VALF});
  const auto within = [&](ValueId id, float low, float high) {
    return r.with_range(id, range ? std::optional(Range{low, high}) : std::nullopt);
  };
  const double least = std::max(epsilon, guard * guard * 1e-6);
  const ValueId plain = within(r.add(Op::RmsNorm, {x}, {{"epsilon", least}}), -widest, widest);
  const ValueId near = within(r.add(Op::Clip, {x}, {{"low", -top}, {"high", top}}), -top, top);
  const ValueId products = within(r.add(Op::Mul, {near, plain}), 0, top * widest);
  const ValueId root = within(r.add(Op::ReduceMean, {products}, {{"axes", Shape{r.rank(x) - 1}}}), 0, top);
  const ValueId divisor =
      within(r.with(Op::Max, within(r.with(Op::Add, root, offset), 0, top + guard), floor), 0, top + guard);
  const ValueId y = r.add(Op::Mul, {plain, within(r.add(Op::Div, {root, divisor}), 0, 1)});
  return node.inputs[1] == kAbsent ? y : r.add(Op::Mul, {within(y, -widest, widest), node.inputs[1]});
}

}  // namespace hexcast::rules
