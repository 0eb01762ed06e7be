#include <fmt/format.h>

#include <algorithm>

#include "graph/shapes/shape_rules.h"

namespace hexcast::shapes {
namespace {

const Shape& matrix(const Shape* shape, std::string_view what) {
  if (shape->size() != 2 || shape->front() == 0 || shape->back() <= 0) {
    throw misfit(fmt::format("{} is {}, but must be a matrix", what, to_string(*shape)));
  }
  return *shape;
}

}  // namespace

Shape embedding(Shapes in, const Attributes& /*attributes*/) {
  expect(in[0], {kTokens}, "the list of tokens");
  return {kTokens, matrix(in[1], "the table")[1]};
}

Shape rotary_angles(Shapes in, const Attributes& /*attributes*/) {
  expect(in[0], {kTokens}, "the list of positions");
  expect(in[1], {element_count(*in[1])}, "the list of frequencies");
  return {kTokens, 2 * in[1]->front()};
}

Shape self_attention(Shapes in, const Attributes& attributes) {
  using namespace hexcast::attention;
  const HeadLayout layout(attributes);
  attribute(attributes, "score_scale");
  window_of(attributes);
  if (in[QGain] != nullptr || in[KGain] != nullptr) attribute(attributes, "epsilon");
  const int64_t width = matrix(in[X], "the input")[1];
  const int64_t q_width = layout.heads * layout.head_size;
  const int64_t kv_width = layout.kv_heads * layout.head_size;
  if ((in[K] == nullptr) != (in[Source] != nullptr) || (in[V] == nullptr) != (in[K] == nullptr))
    throw misfit("attention needs either its own keys and values or a source of them");
  expect(in[Gate], {q_width, width}, "the gate weight");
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

Shape gated_mlp(Shapes in, const Attributes& attributes) {
  activation_of(attributes);
  const int64_t width = matrix(in[mlp::X], "the input")[1];
  const int64_t inner_width = matrix(in[mlp::Gate], "the gate weight")[0];
  expect(in[mlp::Gate], {inner_width, width}, "the gate weight");
  expect(in[mlp::Up], {inner_width, width}, "the up weight");
  expect(in[mlp::Down], {width, inner_width}, "the down weight");
  return *in[mlp::X];
}

Shape gated_conv(Shapes in, const Attributes& /*attributes*/) {
  using namespace short_conv;
  const int64_t width = matrix(in[X], "the input")[1];
  const int64_t channels = matrix(in[B], "the B weight")[0];
  expect(in[B], {channels, width}, "the B weight");
  expect(in[C], {channels, width}, "the C weight");
  expect(in[V], {channels, width}, "the value weight");
  expect(in[Out], {width, channels}, "the output weight");
  const int64_t taps = std::clamp(element_count(*in[short_conv::Taps]) / channels, kFewestTaps, kMostTaps);
  expect(in[short_conv::Taps], {taps * channels}, "the list of taps");
  return *in[X];
}

Shape gated_delta(Shapes in, const Attributes& attributes) {
  using namespace delta_net;
  const DeltaLayout layout(attributes);
  attribute(attributes, "epsilon");
  const int64_t width = matrix(in[X], "the input")[1], values = layout.widths().back();
  for (size_t part = 0; part < 3; ++part) {
    expect(in[Q + part], {layout.widths()[part], width}, "a projection");
    expect(in[QTaps + part], {layout.taps * layout.widths()[part]}, "a list of taps");
  }
  expect(in[Z], {values, width}, "the gate weight");
  for (const Input each : {Decay, Beta}) expect(in[each], {layout.value_heads, width}, "a weight with a row per head");
  for (const Input each : {DecayBias, DecayRate}) expect(in[each], {layout.value_heads}, "a list by head");
  for (const Input each : {ValueScale, Gain}) expect(in[each], {values}, "a list by channel");
  expect(in[Out], {width, values}, "the output weight");
  return *in[X];
}

Shape mixture(Shapes in, const Attributes& attributes) {
  using namespace experts;
  const int64_t width = matrix(in[X], "the input")[1];
  const int64_t count = matrix(in[Router], "the router")[0], inner_width = matrix(in[Down], "the down weight")[1];
  const int64_t chosen = integer_attribute(attributes, "chosen");
  if (chosen < 1 || chosen > count) throw misfit(fmt::format("{} of {} experts cannot be chosen", chosen, count));
  expect(in[Router], {count, width}, "the router");
  expect(in[Gate], {count * inner_width, width}, "the gate weight");
  expect(in[Up], {count * inner_width, width}, "the up weight");
  expect(in[Down], {count * width, inner_width}, "the down weight");
  expect(in[ChoiceBias], {count}, "the experts' bias");
  return *in[X];
}

Shape per_layer_input(Shapes in, const Attributes& attributes) {
  using namespace per_layer;
  attribute(attributes, "epsilon");
  const int64_t width = matrix(in[X], "the input")[1], inner_width = matrix(in[Gate], "the gate weight")[0];
  const int64_t first = integer_attribute(attributes, "first");
  if (first < 0 || first > matrix(in[Rows], "the rows")[1] - inner_width) throw misfit("the layer has no columns");
  expect(in[Embedded], *in[X], "the embeddings");
  expect(in[Gate], {inner_width, width}, "the gate weight");
  expect(in[per_layer::Projection], {inner_width, width}, "the projection");
  expect(in[Gain], {inner_width}, "the gain");
  expect(in[Out], {width, inner_width}, "the output weight");
  return *in[X];
}

}  // namespace hexcast::shapes
