#include "models/decoder_blocks.h"

#include <fmt/format.h>

#include <cmath>
#include <numbers>

namespace hexcast {
namespace {

// A layer's own embedding is the sum of two, divided by this.
constexpr double kRootOfTwo = std::numbers::sqrt2;

}  // namespace

ValueId DecoderBlocks::gated_mlp(std::string name, int64_t layer, ValueId x, int64_t inner) {
  const auto [gate, up] =
      projections<2>(layer, config_.fused_mlp ? names_.gate_up : "", {names_.gate, names_.up}, {inner, inner});
  std::vector in{x, constant(gate), constant(up)};
  in.push_back(weight(in_layer(layer, names_.down), {config_.width, inner}, writer_scale()));
  Attributes attributes;
  if (config_.activation != Activation::Silu) attributes["activation"] = static_cast<int>(config_.activation);
  return graph_.add_node(Op::GatedMlp, std::move(name), std::move(in), std::move(attributes));
}

// One of experts::Gate, Up and Down.
DecoderWeights::Part DecoderBlocks::expert_matrices(int64_t layer, size_t input) {
  const int64_t count = config_.experts.count, which = static_cast<int64_t>(input - experts::Gate);
  const bool is_down = input == experts::Down;
  const int64_t rows = is_down ? config_.width : config_.experts.width,
                columns = is_down ? config_.experts.width : config_.width;
  const std::string all = in_layer(layer, names_.experts),
                    name = fmt::format("{}.{}.weight", all, std::array{"gate", "up", "down"}[which]);
  const auto own_name = [&](int64_t expert) {
    return fmt::format("{}.{}.{}.weight", all, expert,
                       std::array{names_.expert_gate, names_.expert_up, names_.expert_down}[which]);
  };
  if (weights_.contains(own_name(0))) {
    std::vector<Tensor> each;
    while (std::ssize(each) < count) each.push_back(weights_.take(own_name(std::ssize(each)), {rows, columns}));
    return {name, Tensor::derived({count * rows, columns}, each.front(),
                                  [each, rows](const Tensor& /*first*/, int64_t row, float* out) {
                                    each[row / rows].read_row(row % rows, out);
                                    if ((row + 1) % rows == 0) each[row / rows].release_pages();
                                  })};
  }
  const int64_t parts = is_down || names_.stacked_gate_up.empty() ? 1 : 2;
  const std::string_view saved = parts == 2
                                     ? names_.stacked_gate_up
                                     : std::array{names_.stacked_gate, names_.stacked_up, names_.stacked_down}[which];
  return {name, Tensor::derived({count * rows, columns},
                                weights_.take(in_layer(layer, saved), {count, parts * rows, columns}),
                                [=](const Tensor& source, int64_t row, float* out) {
                                  source.read_row((row / rows * parts + which % parts) * rows + row % rows, out);
                                })};
}

ValueId DecoderBlocks::mixture(std::string name, int64_t layer, ValueId x) {
  const ExpertsConfig& own = config_.experts;
  std::vector in{x, weight(in_layer(layer, names_.router), {own.count, config_.width}),
                 constant(expert_matrices(layer, experts::Gate)), constant(expert_matrices(layer, experts::Up))};
  const Part down = expert_matrices(layer, experts::Down);
  in.push_back(constant({down.name, scaled(down.values, own.scale * writer_scale())}));
  if (own.has_bias) in.push_back(constant(in_layer(layer, names_.expert_bias), {own.count}, 1));
  return graph_.add_node(Op::Experts, std::move(name), std::move(in),
                         {{"chosen", own.chosen}, {"sigmoid", own.by_sigmoid}, {"renormalize", own.renormalizes}});
}

// Those of `count` channels, tap by tap. A checkpoint holds them channel by channel: as [width, 1, taps], or in a GGUF
// file as [width, taps].
std::vector<float> DecoderBlocks::conv_taps(const std::string& name, int64_t width, int64_t taps, int64_t first,
                                            int64_t count) {
  const Tensor* found = weights_.find(name);
  const Shape shape = found != nullptr && found->shape().size() == 2 ? Shape{width, taps} : Shape{width, 1, taps};
  const std::vector<float> saved = weights_.take(name, shape).to_floats();
  std::vector<float> by_tap(count * taps);
  for (int64_t i = 0; i < count * taps; ++i) by_tap[i % taps * count + i / taps] = saved[first * taps + i];
  return by_tap;
}

ValueId DecoderBlocks::gated_conv(std::string name, int64_t layer, ValueId x) {
  const int64_t width = config_.width;
  const auto [b, c, v] = fused_parts<3>(layer, names_.conv_in, {width, width, width});
  const std::string taps = weight_name(in_layer(layer, names_.conv));
  const std::vector in{x,
                       constant(b),
                       constant(c),
                       constant(v),
                       list(taps, conv_taps(taps, width, config_.conv_taps, 0, width)),
                       weight(in_layer(layer, names_.conv_out), {width, width}, writer_scale())};
  return graph_.add_node(Op::ShortConv, std::move(name), in);
}

ValueId DecoderBlocks::gated_delta(std::string name, int64_t layer, ValueId x) {
  const DeltaConfig& own = config_.delta;
  const Attributes attributes{{"key_heads", own.key_heads}, {"value_heads", own.value_heads},
                              {"key_size", own.key_size},   {"value_size", own.value_size},
                              {"taps", own.taps},           {"epsilon", config_.norm_epsilon}};
  const DeltaLayout layout(attributes);
  const int64_t heads = own.value_heads, values = layout.widths().back();
  const auto saved = [&](std::string_view part) { return in_layer(layer, part); };
  std::vector in{x};
  for (const Part& part : fused_parts(layer, names_.delta_qkv, layout.widths())) in.push_back(constant(part));
  in.insert(in.end(), {weight(saved(names_.delta_z), {values, config_.width}),
                       weight(saved(names_.delta_decay), {heads, config_.width}),
                       weight(saved(names_.delta_beta), {heads, config_.width}),
                       weight(saved(names_.delta_out), {config_.width, values}, writer_scale())});
  for (int64_t part = 0; part < 3; ++part) {
    in.push_back(list(part_name(saved(names_.delta_conv), part),
                      conv_taps(weight_name(saved(names_.delta_conv)), layout.channels(), own.taps,
                                part * layout.widths()[0], layout.widths()[part])));
  }
  std::vector<float> rates = weights_.take(saved(names_.delta_log_rate), {heads}).to_floats(), gains;
  for (float& rate : rates) rate = std::exp(rate);
  // This norm's gains have no offset.
  const std::vector<float> of_a_head =
      weights_.take(weight_name(saved(names_.delta_norm)), {own.value_size}).to_floats();
  for (int64_t head = 0; head < heads; ++head) gains.insert(gains.end(), of_a_head.begin(), of_a_head.end());
  in.insert(in.end(), {constant(saved(names_.delta_bias), {heads}, 1), list(name + ".rates", std::move(rates)),
                       list(name + ".value_scales", std::vector<float>(values, 1)),
                       list(weight_name(saved(names_.delta_norm)), std::move(gains))});
  return graph_.add_node(Op::DeltaNet, std::move(name), std::move(in), attributes);
}

ValueId DecoderBlocks::per_layer_rows(ValueId tokens) {
  const int64_t size = config_.per_layer_width;
  const ValueId table =
      weight(names_.per_layer_table, {config_.vocabulary, config_.layers * size}, std::sqrt(size) / kRootOfTwo);
  return graph_.add_node(Op::Embedding, "per_layer_embedding", {tokens, table},
                         {{"picture_token", config_.picture_token}});
}

ValueId DecoderBlocks::per_layer_input(std::string name, int64_t layer, std::vector<ValueId> in) {
  const int64_t size = config_.per_layer_width, width = config_.width;
  const Tensor& all = weights_.take(weight_name(names_.per_layer_projection), {config_.layers * size, width});
  in.insert(
      in.end(),
      {weight(in_layer(layer, names_.per_layer_gate), {size, width}),
       constant({part_name(names_.per_layer_projection, layer),
                 scaled(rows_of(all, layer * size, size), 1 / std::sqrt(width))}),
       constant({part_name(names_.per_layer_norm, layer), gain_values(names_.per_layer_norm, size, 1 / kRootOfTwo)}),
       weight(in_layer(layer, names_.per_layer_out), {width, size})});
  return graph_.add_node(Op::PerLayerInput, std::move(name), std::move(in),
                         {{"first", layer * size}, {"epsilon", config_.norm_epsilon}});
}

}  // namespace hexcast
