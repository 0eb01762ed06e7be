#include "import/decoder_builder.h"

#include <fmt/format.h>

#include <cmath>
#include <utility>

namespace hexcast {
namespace {

class DecoderBuilder {
 public:
  DecoderBuilder(const DecoderConfig& config, const TensorNames& names, WeightSet& weights)
      : config_(config), names_(names), weights_(weights) {}

  Graph build() && {
    const ValueId tokens = graph_.add_input("tokens", {kTokens});
    const ValueId positions = graph_.add_input("positions", {kTokens});
    const Shape table_shape{config_.vocabulary, config_.width};
    const ValueId table = weight(table_name(), table_shape);

    ValueId x = graph_.add_node(Op::Embedding, "embedding", {tokens, table});
    const ValueId angles = graph_.add_node(Op::RotaryAngles, "angles", {positions, frequencies()});
    for (int64_t layer = 0; layer < config_.layers; ++layer) x = decoder_layer(layer, x, angles);
    x = rms_norm("norm", x, names_.norm);
    graph_.add_node(Op::Linear, "head", {x, config_.tied_head ? table : weight(names_.head, table_shape)});
    return std::move(graph_);
  }

 private:
  ValueId decoder_layer(int64_t layer, ValueId x, ValueId angles) {
    const auto node = [layer](std::string_view name) { return fmt::format("layers.{}.{}", layer, name); };
    ValueId branch = rms_norm(node("attention_norm"), x, in_layer(layer, names_.attention_norm));
    branch = self_attention(node("attention"), layer, branch, angles);
    x = graph_.add_node(Op::Add, node("attention_add"), {x, branch});

    branch = rms_norm(node("mlp_norm"), x, in_layer(layer, names_.mlp_norm));
    branch = gated_mlp(node("mlp"), layer, branch);
    return graph_.add_node(Op::Add, node("mlp_add"), {x, branch});
  }

  ValueId rms_norm(std::string name, ValueId x, std::string_view part) {
    return graph_.add_node(Op::RmsNorm, std::move(name), {x, weight(part, {config_.width})},
                           {{"epsilon", config_.norm_epsilon}});
  }

  ValueId self_attention(std::string name, int64_t layer, ValueId x, ValueId angles) {
    using namespace attention;
    const int64_t q_width = config_.heads * config_.head_size;
    const int64_t kv_width = config_.kv_heads * config_.head_size;
    std::vector<ValueId> in(InputCount, kAbsent);
    in[X] = x;
    in[Angles] = angles;
    in[Q] = weight(in_layer(layer, names_.q), {q_width, config_.width});
    in[K] = weight(in_layer(layer, names_.k), {kv_width, config_.width});
    in[V] = weight(in_layer(layer, names_.v), {kv_width, config_.width});
    in[Out] = weight(in_layer(layer, names_.out), {config_.width, q_width});
    if (config_.qkv_bias) {
      in[QBias] = bias(in_layer(layer, names_.q), q_width);
      in[KBias] = bias(in_layer(layer, names_.k), kv_width);
      in[VBias] = bias(in_layer(layer, names_.v), kv_width);
    }
    if (config_.out_bias) in[OutBias] = bias(in_layer(layer, names_.out), config_.width);
    if (config_.qk_norm) {
      in[QGain] = weight(in_layer(layer, names_.q_norm), {config_.head_size});
      in[KGain] = weight(in_layer(layer, names_.k_norm), {config_.head_size});
    }
    return graph_.add_node(Op::SelfAttention, std::move(name), std::move(in),
                           {{"heads", static_cast<double>(config_.heads)},
                            {"kv_heads", static_cast<double>(config_.kv_heads)},
                            {"head_size", static_cast<double>(config_.head_size)},
                            {"score_scale", 1 / std::sqrt(static_cast<double>(config_.head_size))},
                            {"epsilon", config_.norm_epsilon}});
  }

  ValueId gated_mlp(std::string name, int64_t layer, ValueId x) {
    const ValueId gate = weight(in_layer(layer, names_.gate), {config_.mlp_width, config_.width});
    const ValueId up = weight(in_layer(layer, names_.up), {config_.mlp_width, config_.width});
    const ValueId down = weight(in_layer(layer, names_.down), {config_.width, config_.mlp_width});
    return graph_.add_node(Op::GatedMlp, std::move(name), {x, gate, up, down});
  }

  ValueId frequencies() {
    Tensor values(DType::F32, {config_.head_size / 2}, config_.rope.frequencies(config_.head_size));
    return graph_.add_constant("rotary_frequencies", {std::move(values)});
  }

  // A tied table is saved once, under either of its names.
  [[nodiscard]] std::string_view table_name() const {
    const auto saved = [&](std::string_view part) { return weights_.contains(fmt::format("{}.weight", part)); };
    return config_.tied_head && !saved(names_.embedding) && saved(names_.head) ? names_.head : names_.embedding;
  }

  [[nodiscard]] std::string in_layer(int64_t layer, std::string_view part) const {
    return fmt::format("{}.{}.{}", names_.layers, layer, part);
  }

  ValueId weight(std::string_view part, const Shape& shape) { return constant(fmt::format("{}.weight", part), shape); }
  ValueId bias(std::string_view part, int64_t size) { return constant(fmt::format("{}.bias", part), {size}); }
  ValueId constant(const std::string& name, const Shape& shape) {
    return graph_.add_constant(name, {weights_.take(name, shape)});
  }

  const DecoderConfig& config_;
  const TensorNames& names_;
  WeightSet& weights_;
  Graph graph_;
};

}  // namespace

Graph build_decoder(const DecoderConfig& config, const TensorNames& names, WeightSet& weights) {
  return DecoderBuilder(config, names, weights).build();
}

}  // namespace hexcast
