#include "graph/ops.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "base/error.h"
#include "graph/reference/elements.h"
#include "graph/reference/reference.h"
#include "graph/shapes/shape_rules.h"

namespace hexcast {
namespace {

constexpr uint32_t from(size_t input) { return ~0U << input; }

template <std::vector<float> (*Function)(reference::Inputs, const Attributes&)>
Tensor fused(const Operands& operands) {
  return reference::flat(Function(operands.inputs, operands.attributes));
}

constexpr OpInfo unary(Op op, std::string_view name, Reference function, Yields yields = Yields::Floats) {
  return {op, name, 1, yields, shapes::same, function};
}

constexpr OpInfo binary(Op op, std::string_view name, Reference function, Yields yields = Yields::LikeFirst) {
  return {op, name, 2, yields, shapes::broadcast, function};
}

namespace ref = reference;
using enum Yields;
using ref::each;
using ref::each_number;
using ref::each_pair;
using ref::reduce;

Tensor scaled_sum(const Operands& operands) {
  Tensor sum = each_pair<ref::sum, ref::wrapping_sum>(operands);
  const float scale = scale_of_sum(operands.attributes);
  if (scale == 1) return sum;
  std::vector<float> values = sum.to_floats();
  for (float& value : values) value *= scale;
  return ref::flat(std::move(values));
}

// In the order of the enum.
// clang-format off
constexpr auto kOps = std::to_array<OpInfo>({
    {Op::Embedding, "Embedding", 2, Floats, shapes::embedding, fused<ref::embedding>, 0, from(1)},
    {Op::RotaryAngles, "RotaryAngles", 2, Floats, shapes::rotary_angles, fused<ref::rotary_angles>, 0, from(1)},
    {Op::RmsNorm, "RmsNorm", 2, Floats, shapes::norm, fused<ref::rms_norm>, from(1), from(1)},
    {Op::Linear, "Linear", 3, Floats, shapes::linear, fused<ref::linear>, from(2), from(1)},
    binary(Op::Add, "Add", scaled_sum),
    {Op::SelfAttention, "SelfAttention", attention::InputCount, Floats, shapes::self_attention,
     fused<ref::self_attention>, 1U << attention::Angles | 1U << attention::K | 1U << attention::V | from(attention::QBias),
     from(attention::Q) & ~from(attention::Source)},
    {Op::GatedMlp, "GatedMlp", 4, Floats, shapes::gated_mlp, fused<ref::gated_mlp>, 0, from(mlp::Gate)},
    {Op::ShortConv, "ShortConv", short_conv::InputCount, Floats, shapes::gated_conv, fused<ref::gated_conv>, 0,
     from(short_conv::B)},
    {Op::DeltaNet, "DeltaNet", delta_net::InputCount, Floats, shapes::gated_delta, fused<ref::gated_delta>, 0,
     from(delta_net::Q)},
    {Op::Experts, "Experts", experts::InputCount, Floats, shapes::mixture, fused<ref::mixture>,
     from(experts::ChoiceBias), from(experts::Router)},
    {Op::PerLayerInput, "PerLayerInput", per_layer::InputCount, Floats, shapes::per_layer_input,
     fused<ref::per_layer_input>, 0, from(per_layer::Gate)},

    unary(Op::Abs, "Abs", each_number<std::fabs, ref::wrapping_abs>, LikeFirst),
    unary(Op::Neg, "Neg", each_number<ref::negated, ref::wrapping_negated>, LikeFirst),
    unary(Op::Sign, "Sign", each<ref::sign>, LikeFirst),
    unary(Op::Ceil, "Ceil", each<std::ceil>),
    unary(Op::Floor, "Floor", each<std::floor>),
    unary(Op::Round, "Round", each<std::nearbyint>),
    unary(Op::Exp, "Exp", each<std::exp>),
    unary(Op::Log, "Log", each<std::log>),
    unary(Op::Sqrt, "Sqrt", each<std::sqrt>),
    unary(Op::Erf, "Erf", each<std::erf>),
    unary(Op::Sigmoid, "Sigmoid", each<ref::sigmoid>),
    unary(Op::Softplus, "Softplus", each<ref::softplus>),
    unary(Op::HardSwish, "HardSwish", each<ref::hard_swish>),
    unary(Op::Not, "Not", each<ref::is_zero>, Truths),
    unary(Op::Sin, "Sin", each<std::sin>),
    unary(Op::Cos, "Cos", each<std::cos>),
    unary(Op::Tan, "Tan", each<std::tan>),
    unary(Op::Asin, "Asin", each<std::asin>),
    unary(Op::Acos, "Acos", each<std::acos>),
    unary(Op::Atan, "Atan", each<std::atan>),
    unary(Op::Sinh, "Sinh", each<std::sinh>),
    unary(Op::Cosh, "Cosh", each<std::cosh>),
    unary(Op::Tanh, "Tanh", each<std::tanh>),
    unary(Op::Asinh, "Asinh", each<std::asinh>),
    unary(Op::Acosh, "Acosh", each<std::acosh>),
    unary(Op::Atanh, "Atanh", each<std::atanh>),
    unary(Op::Gelu, "Gelu", ref::gelu),
    unary(Op::Elu, "Elu", ref::elu),
    unary(Op::Clip, "Clip", ref::clip),
    unary(Op::Snap, "Snap", ref::snap),
    unary(Op::Cast, "Cast", ref::cast, Named),

    binary(Op::Sub, "Sub", each_pair<ref::difference, ref::wrapping_difference>),
    binary(Op::Mul, "Mul", each_pair<ref::product, ref::wrapping_product>),
    binary(Op::Div, "Div", each_pair<ref::quotient, ref::whole_quotient>),
    binary(Op::Pow, "Pow", each_pair<std::pow, ref::whole_power>),
    binary(Op::Min, "Min", each_pair<ref::lesser<double>, ref::lesser<int64_t>>),
    binary(Op::Max, "Max", each_pair<ref::greater<double>, ref::greater<int64_t>>),
    binary(Op::PRelu, "PRelu", each_pair<ref::leaky, nullptr>),
    binary(Op::Equal, "Equal", each_pair<ref::is_equal<double>, ref::is_equal<int64_t>>, Truths),
    binary(Op::Less, "Less", each_pair<ref::is_less<double>, ref::is_less<int64_t>>, Truths),
    binary(Op::LessOrEqual, "LessOrEqual", each_pair<ref::is_at_most<double>, ref::is_at_most<int64_t>>, Truths),
    binary(Op::And, "And", each_pair<nullptr, ref::bits_of_both>),
    binary(Op::Or, "Or", each_pair<nullptr, ref::bits_of_either>),
    binary(Op::Xor, "Xor", each_pair<nullptr, ref::bits_of_one>),
    binary(Op::ShiftLeft, "ShiftLeft", each_pair<nullptr, ref::shifted_left>),
    binary(Op::ShiftRight, "ShiftRight", each_pair<nullptr, ref::shifted_right>),
    binary(Op::Mod, "Mod", ref::mod),
    {Op::Where, "Where", 3, LikeSecond, shapes::broadcast, ref::where},

    {Op::MatMul, "MatMul", 2, LikeFirst, shapes::matmul, ref::matmul},
    {Op::Conv, "Conv", 3, Floats, shapes::conv, ref::conv, from(2)},
    {Op::ConvTranspose, "ConvTranspose", 3, Floats, shapes::conv, ref::conv_transpose, from(2)},
    {Op::Attention, "Attention", 4, Floats, shapes::attention, ref::attention, from(3)},
    {Op::MaxPool, "MaxPool", 1, LikeFirst, shapes::pool, ref::max_pool},
    {Op::AveragePool, "AveragePool", 1, Floats, shapes::pool, ref::average_pool},
    {Op::LayerNorm, "LayerNorm", 3, Floats, shapes::norm, ref::layer_norm, 0, from(1)},
    {Op::GroupNorm, "GroupNorm", 3, Floats, shapes::group_norm, ref::group_norm, 0, from(1)},
    {Op::Softmax, "Softmax", 1, Floats, shapes::rows, ref::softmax},
    {Op::LogSoftmax, "LogSoftmax", 1, Floats, shapes::rows, ref::log_softmax},

    {Op::ReduceSum, "ReduceSum", 1, LikeFirst, shapes::reduce, reduce<ref::sum, ref::wrapping_sum, 0>},
    {Op::ReduceMean, "ReduceMean", 1, LikeFirst, shapes::reduce, ref::reduce_mean},
    {Op::ReduceMax, "ReduceMax", 1, LikeFirst, shapes::reduce,
     reduce<ref::greater<double>, ref::greater<int64_t>, INT64_MIN>},
    {Op::ReduceMin, "ReduceMin", 1, LikeFirst, shapes::reduce,
     reduce<ref::lesser<double>, ref::lesser<int64_t>, INT64_MAX>},
    {Op::ReduceProd, "ReduceProd", 1, LikeFirst, shapes::reduce, reduce<ref::product, ref::wrapping_product, 1>},
    {Op::ArgMax, "ArgMax", 1, Indices, shapes::arg, ref::arg_max},
    {Op::ArgMin, "ArgMin", 1, Indices, shapes::arg, ref::arg_min},
    {Op::TopK, "TopK", 1, Indices, shapes::top_k, ref::top_k},
    {Op::CumSum, "CumSum", 1, LikeFirst, shapes::along_axis, ref::cum_sum},

    {Op::Reshape, "Reshape", 1, LikeFirst, shapes::reshape, ref::unchanged},
    {Op::Transpose, "Transpose", 1, LikeFirst, shapes::transpose, ref::transpose},
    {Op::Slice, "Slice", 1, LikeFirst, shapes::slice, ref::slice},
    {Op::Expand, "Expand", 1, LikeFirst, shapes::expand, ref::expand},
    {Op::Concat, "Concat", kAnyInputs, LikeFirst, shapes::concat, ref::concat},
    {Op::Pad, "Pad", 2, LikeFirst, shapes::pad, ref::pad},
    {Op::Gather, "Gather", 2, LikeFirst, shapes::gather, ref::gather},
    {Op::GatherElements, "GatherElements", 2, LikeFirst, shapes::gather_elements, ref::gather_elements},
    {Op::GatherND, "GatherND", 2, LikeFirst, shapes::gather_nd, ref::gather_nd},
    {Op::ScatterElements, "ScatterElements", 3, LikeFirst, shapes::scatter_elements, ref::scatter_elements},
    {Op::ScatterND, "ScatterND", 3, LikeFirst, shapes::scatter_nd, ref::scatter_nd},

    {Op::Resize, "Resize", 1, Floats, shapes::resize, ref::resize},
    {Op::GridSample, "GridSample", 2, Floats, shapes::grid_sample, ref::grid_sample},
    {Op::RoiAlign, "RoiAlign", 3, Floats, shapes::roi_align, ref::roi_align},
    {Op::MaxRoiPool, "MaxRoiPool", 2, Floats, shapes::max_roi_pool, ref::max_roi_pool},
    {Op::MaxPoolIndices, "MaxPoolIndices", 1, Indices, shapes::pool, ref::max_pool_indices},
    {Op::Inverse, "Inverse", 1, Floats, shapes::inverse, ref::inverse},
    {Op::Det, "Det", 1, Floats, shapes::determinant, ref::determinant},
    {Op::NonZero, "NonZero", 1, Indices, shapes::non_zero, ref::non_zero},
    {Op::NonMaxSuppression, "NonMaxSuppression", 5, Indices, shapes::non_max_suppression, ref::non_max_suppression,
     from(4)},
    {Op::Distinct, "Distinct", 1, Indices, shapes::distinct, ref::distinct},

    {Op::Length, "Length", 1, Indices, shapes::length, ref::length},
    {Op::Choose, "Choose", 3, LikeSecond, shapes::choose, ref::choose},
    {Op::Check, "Check", 3, LikeFirst, shapes::check, ref::check},
    {Op::Random, "Random", 1, Floats, shapes::random, ref::random},
});
// clang-format on

static_assert(std::ranges::all_of(kOps, [](const OpInfo& row) { return &row == &kOps[static_cast<size_t>(row.op)]; }));

int64_t count_attribute(const Attributes& attributes, std::string_view name, double largest = 1 << 20) {
  const double value = attribute(attributes, name);
  if (!(value >= 1 && value <= largest)) throw misfit(fmt::format("{} cannot be {}", name, value));
  return static_cast<int64_t>(value);
}

}  // namespace

std::vector<uint8_t> rope_axes(const Attributes& attributes, int64_t frequencies) {
  std::vector<uint8_t> axes(frequencies);
  if (!attributes.contains(picture_rows::kSections)) return axes;
  const Shape& sections = list_attribute(attributes, picture_rows::kSections);
  if (sections.size() != 3) throw Error("M-RoPE has three sections", "compile the model again");
  for (int64_t i = 0; i < frequencies; ++i) axes[i] = i / 3 < sections[i % 3] ? i % 3 : 0;
  return axes;
}

int64_t addition_of(const Attributes& attributes) {
  return static_cast<int64_t>(attribute_or(attributes, picture_rows::kAddition, -1));
}

int32_t window_of(const Attributes& attributes) {
  if (!attributes.contains("window")) return kNoWindow;
  return static_cast<int32_t>(count_attribute(attributes, "window", kNoWindow));
}

Activation activation_of(const Attributes& attributes) {
  if (!attributes.contains("activation")) return Activation::Silu;
  const double number = attribute(attributes, "activation");
  for (const Activation known : {Activation::Silu, Activation::TanhGelu}) {
    if (number == static_cast<int>(known)) return known;
  }
  throw Error(fmt::format("unknown activation {}", number), "use a newer hexcast");
}

HeadLayout::HeadLayout(const Attributes& attributes)
    : heads(count_attribute(attributes, "heads")),
      kv_heads(count_attribute(attributes, "kv_heads")),
      head_size(count_attribute(attributes, "head_size")) {
  if (heads % kv_heads != 0) throw misfit(fmt::format("{} heads cannot share {} key heads", heads, kv_heads));
}

DeltaLayout::DeltaLayout(const Attributes& attributes)
    : key_heads(count_attribute(attributes, "key_heads")),
      value_heads(count_attribute(attributes, "value_heads")),
      key_size(count_attribute(attributes, "key_size")),
      value_size(count_attribute(attributes, "value_size")),
      taps(count_attribute(attributes, "taps", delta_net::kMostTaps)) {
  if (value_heads % key_heads != 0 || taps < short_conv::kFewestTaps)
    throw misfit(fmt::format("no DeltaNet has {} heads, {} key heads and {} taps", value_heads, key_heads, taps));
}

float result_epsilon(const Attributes& attributes) {
  return static_cast<float>(attribute(attributes, "epsilon") * attribute(attributes, "key_size"));
}

float scale_of_sum(const Attributes& attributes) {
  return static_cast<float>(attribute_or(attributes, "layer_scale", 1));
}

float softcap_of(const Attributes& attributes) { return static_cast<float>(attribute_or(attributes, "softcap", 0)); }

DType OpInfo::result_type(DType first, DType second, const Attributes& attributes) const {
  if (yields == Named) {
    const DType named = find_dtype(word_attribute(attributes, "to"));
    if (named == DType::I4) throw misfit("nothing is cast to 4 bits");
    return named;
  }
  if (yields == LikeFirst || yields == LikeSecond) return yields == LikeFirst ? first : second;
  return yields == Floats ? DType::F32 : yields == Truths ? DType::Bool : DType::I64;
}

Tensor run_op(Op op, std::span<const Weight* const> inputs, const Attributes& attributes) {
  const OpInfo& info = info_of(op);
  std::vector<const Shape*> input_shapes;
  for (const Weight* input : inputs) input_shapes.push_back(input != nullptr ? &input->values.shape() : nullptr);
  const Weight* second = inputs.size() > 1 && inputs[1] != nullptr ? inputs[1] : inputs[0];
  const DType dtype = info.result_type(inputs[0]->dtype(), second->dtype(), attributes);
  Shape shape = info.shape_rule(input_shapes, attributes);
  shapes::check_size(shape);
  if (op == Op::Choose || op == Op::Check) return info.reference({inputs, attributes, dtype, shape}).cast(dtype);
  if (element_count(shape) == 0) return {dtype, shape, std::vector<std::byte>()};
  const Tensor values = info.reference({inputs, attributes, dtype, shape});
  // An op that finds things leaves their number open, and the product of the dimensions is then negative.
  std::ranges::replace(shape, kTokens, values.size() / -element_count(shape));
  return values.cast(dtype).reshaped(shape);
}

bool is_elementwise(Op op) { return op == Op::Add || (op >= Op::Abs && op <= Op::Where); }

const OpInfo& info_of(Op op) { return kOps.at(static_cast<size_t>(op)); }

const OpInfo& find_op(std::string_view name) {
  const auto* found = std::ranges::find(kOps, name, &OpInfo::name);
  if (found == kOps.end()) throw Error(fmt::format("unknown op {}", name), "use a newer hexcast");
  return *found;
}

}  // namespace hexcast
