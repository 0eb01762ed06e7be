#include "graph/ops.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "base/error.h"
#include "graph/reference.h"

namespace hexcast {
namespace {

using Shapes = std::span<const Shape* const>;

Error misfit(const std::string& cause) { return {cause, "check that the model's files belong together"}; }

void expect(const Shape* shape, const Shape& wanted, std::string_view what) {
  if (shape != nullptr && *shape != wanted) {
    throw misfit(fmt::format("{} is {}, but must be {}", what, to_string(*shape), to_string(wanted)));
  }
}

const Shape& matrix(const Shape* shape, std::string_view what) {
  if (shape->size() != 2 || shape->front() == 0 || shape->back() <= 0) {
    throw misfit(fmt::format("{} is {}, but must be a matrix", what, to_string(*shape)));
  }
  return *shape;
}

Shape embedding_shape(Shapes in, const Attributes& /*attributes*/) {
  expect(in[0], {kTokens}, "the list of tokens");
  return {kTokens, matrix(in[1], "the table")[1]};
}

Shape rotary_angles_shape(Shapes in, const Attributes& /*attributes*/) {
  expect(in[0], {kTokens}, "the list of positions");
  expect(in[1], {element_count(*in[1])}, "the list of frequencies");
  return {kTokens, 2 * in[1]->front()};
}

Shape rms_norm_shape(Shapes in, const Attributes& attributes) {
  attribute(attributes, "epsilon");
  expect(in[1], {matrix(in[0], "the input")[1]}, "the gain");
  return *in[0];
}

Shape linear_shape(Shapes in, const Attributes& /*attributes*/) {
  const int64_t outputs = matrix(in[1], "the weight")[0];
  expect(in[1], {outputs, matrix(in[0], "the input")[1]}, "the weight");
  expect(in[2], {outputs}, "the bias");
  return {kTokens, outputs};
}

Shape add_shape(Shapes in, const Attributes& /*attributes*/) {
  expect(in[1], matrix(in[0], "the first input"), "the second input");
  return *in[0];
}

Shape self_attention_shape(Shapes in, const Attributes& attributes) {
  using namespace attention;
  const HeadLayout layout(attributes);
  attribute(attributes, "score_scale");
  window_of(attributes);
  if (in[QGain] != nullptr || in[KGain] != nullptr) attribute(attributes, "epsilon");
  const int64_t width = matrix(in[X], "the input")[1];
  const int64_t q_width = layout.heads * layout.head_size;
  const int64_t kv_width = layout.kv_heads * layout.head_size;
  expect(in[Angles], {kTokens, layout.head_size}, "the table of angles");
  expect(in[Q], {q_width, width}, "the query weight");
  expect(in[K], {kv_width, width}, "the key weight");
  expect(in[V], {kv_width, width}, "the value weight");
  expect(in[Out], {width, q_width}, "the output weight");
  expect(in[QBias], {q_width}, "the query bias");
  expect(in[KBias], {kv_width}, "the key bias");
  expect(in[VBias], {kv_width}, "the value bias");
  expect(in[OutBias], {width}, "the output bias");
  expect(in[QGain], {layout.head_size}, "the query gain");
  expect(in[KGain], {layout.head_size}, "the key gain");
  return *in[X];
}

Shape gated_mlp_shape(Shapes in, const Attributes& attributes) {
  activation_of(attributes);
  const int64_t width = matrix(in[mlp::X], "the input")[1];
  const int64_t inner_width = matrix(in[mlp::Gate], "the gate weight")[0];
  expect(in[mlp::Gate], {inner_width, width}, "the gate weight");
  expect(in[mlp::Up], {inner_width, width}, "the up weight");
  expect(in[mlp::Down], {width, inner_width}, "the down weight");
  return *in[mlp::X];
}

constexpr uint32_t inputs_from(size_t input) { return ~0U << input; }

constexpr std::array<OpInfo, 7> kOps{{
    {Op::Embedding, "Embedding", 2, 0, inputs_from(1), embedding_shape, reference::embedding},
    {Op::RotaryAngles, "RotaryAngles", 2, 0, inputs_from(1), rotary_angles_shape, reference::rotary_angles},
    {Op::RmsNorm, "RmsNorm", 2, inputs_from(1), inputs_from(1), rms_norm_shape, reference::rms_norm},
    {Op::Linear, "Linear", 3, inputs_from(2), inputs_from(1), linear_shape, reference::linear},
    {Op::Add, "Add", 2, 0, 0, add_shape, reference::add},
    {Op::SelfAttention, "SelfAttention", attention::InputCount, 1U << attention::Angles | inputs_from(attention::QBias),
     inputs_from(attention::Q), self_attention_shape, reference::self_attention},
    {Op::GatedMlp, "GatedMlp", 4, 0, inputs_from(mlp::Gate), gated_mlp_shape, reference::gated_mlp},
}};

int64_t count_attribute(const Attributes& attributes, std::string_view name, double largest = 1 << 20) {
  const double value = attribute(attributes, name);
  if (!(value >= 1 && value <= largest)) throw misfit(fmt::format("{} cannot be {}", name, value));
  return static_cast<int64_t>(value);
}

}  // namespace

double attribute(const Attributes& attributes, std::string_view name) {
  const auto found = attributes.find(name);
  if (found == attributes.end()) throw misfit(fmt::format("the attribute {} is missing", name));
  return found->second;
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

const OpInfo& info_of(Op op) { return *std::ranges::find(kOps, op, &OpInfo::op); }

const OpInfo& find_op(std::string_view name) {
  const auto* found = std::ranges::find(kOps, name, &OpInfo::name);
  if (found == kOps.end()) throw Error(fmt::format("unknown op {}", name), "use a newer hexcast");
  return *found;
}

}  // namespace hexcast
