#include "models/decoder_builder.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <utility>

#include "base/error.h"
#include "models/decoder_blocks.h"

namespace hexcast {
namespace {

bool marked(const std::vector<bool>& layers, int64_t layer) { return layer < std::ssize(layers) && layers[layer]; }

Attributes only_if(bool applies, std::string_view name, const Attribute& value) {
  return applies ? Attributes{{std::string(name), value}} : Attributes();
}

// Where the row that belongs at `row` lies, in a checkpoint whose rotary pairs are adjacent.
int64_t adjacent_place(int64_t row, int64_t head_size, int64_t turned) {
  const int64_t inner = row % head_size;
  return inner >= turned ? row : row - inner + 2 * (inner % (turned / 2)) + inner / (turned / 2);
}

// Takes each row of a matrix, or each element of a bias or a gain, from the place that `origin` gives, times its
// factor.
template <class Origin>
Tensor rearranged(const Tensor& tensor, Origin origin) {
  const bool is_vector = tensor.shape().size() == 1;
  const Tensor rows = is_vector ? Tensor(DType::F32, {tensor.size(), 1}, tensor.to_floats()) : tensor;
  const Tensor moved = Tensor::derived(rows.shape(), rows, [origin](const Tensor& source, int64_t row, float* out) {
    const auto [place, factor] = origin(row);
    source.read_row(place, out);
    for (float& value : std::span(out, factor != 1 ? source.columns() : 0)) value *= static_cast<float>(factor);
  });
  return is_vector ? Tensor(DType::F32, tensor.shape(), moved.to_floats()) : moved;
}

// Moves adjacent rotary pairs apart.
Tensor part_pairs(const Tensor& tensor, int64_t head_size, int64_t turned) {
  return rearranged(tensor, [=](int64_t row) { return std::pair(adjacent_place(row, head_size, turned), 1.0); });
}

// Where only the first `turned` rows of each head turn, moves their pairs half a head apart and scales them.
// The other rows fill the gaps, as pairs that stand still.
Tensor spread_pairs(const Tensor& tensor, int64_t head_size, int64_t turned, double factor) {
  return rearranged(tensor, [=](int64_t row) {
    const int64_t head_start = row - row % head_size;
    const int64_t pair = row % (head_size / 2);
    const int64_t side = row % head_size / (head_size / 2);
    return pair >= turned / 2 ? std::pair(head_start + turned + 2 * (pair - turned / 2) + side, 1.0)
                              : std::pair(head_start + side * turned / 2 + pair, factor);
  });
}

class DecoderBuilder : DecoderBlocks {
 public:
  using DecoderBlocks::DecoderBlocks;

  Graph build() && {
    const ValueId tokens = graph_.add_input("tokens", {kTokens});
    const ValueId positions = graph_.add_input("positions", {kTokens});
    const ValueId table = weight(table_name(), {config_.vocabulary, config_.width}, config_.embedding_scale);

    ValueId x = graph_.add_node(Op::Embedding, "embedding", {tokens, table},
                                only_if(config_.mutual_rows > 0, picture_rows::kMutual, config_.mutual_rows));
    embedded_ = x;
    if (config_.per_layer_width > 0) layer_rows_ = per_layer_rows(tokens);
    angles_ = windowed_angles_ = rotary_angles("", positions, config_.rope, head_size(false));
    if (config_.windowed_rope)
      windowed_angles_ = rotary_angles("windowed_", positions, *config_.windowed_rope, head_size(true));
    for (int64_t layer = 0; layer < config_.layers; ++layer) x = decoder_layer(layer, x);
    x = rms_norm("norm", x, names_.norm, config_.logit_scale);
    graph_.add_node(Op::Linear, "head", {x, head(table)},
                    only_if(config_.logit_softcap > 0, "softcap", config_.logit_softcap));
    return std::move(graph_);
  }

 private:
  [[nodiscard]] int64_t head_size(bool windowed) const {
    return windowed || config_.full_head_size == 0 ? config_.head_size : config_.full_head_size;
  }
  [[nodiscard]] bool borrows(int64_t layer) const { return layer >= config_.layers - config_.borrowing_layers; }

  ValueId decoder_layer(int64_t layer, ValueId x) {
    const auto node = [layer](std::string_view name) { return fmt::format("layers.{}.{}", layer, name); };
    const auto post_norm = [&](std::string_view name, ValueId branch, std::string_view part) {
      return config_.post_norms ? rms_norm(node(name), branch, in_layer(layer, part), config_.branch_scale) : branch;
    };
    ValueId branch = rms_norm(node("attention_norm"), x, in_layer(layer, names_.attention_norm));
    branch = marked(config_.convolved, layer)      ? gated_conv(node("conv"), layer, branch)
             : marked(config_.delta.layers, layer) ? gated_delta(node("delta_net"), layer, branch)
                                                   : self_attention(node("attention"), layer, branch);
    branch = post_norm("attention_post_norm", branch, names_.attention_post_norm);
    x = graph_.add_node(Op::Add, node("attention_add"), {x, branch});

    branch = rms_norm(node("mlp_norm"), x, in_layer(layer, names_.mlp_norm));
    const int64_t mlp_width =
        borrows(layer) && config_.borrowers_mlp_width != 0 ? config_.borrowers_mlp_width : config_.mlp_width;
    branch = marked(config_.experts.layers, layer) ? mixture(node("experts"), layer, branch)
                                                   : gated_mlp(node("mlp"), layer, branch, mlp_width);
    branch = post_norm("mlp_post_norm", branch, names_.mlp_post_norm);
    Attributes last_sum = only_if(layer < config_.additions, picture_rows::kAddition, layer);
    if (config_.layer_scalars) last_sum["layer_scale"] = layer_scalar(layer);
    if (config_.per_layer_width == 0) return graph_.add_node(Op::Add, node("mlp_add"), {x, branch}, last_sum);

    x = graph_.add_node(Op::Add, node("mlp_add"), {x, branch});
    branch = per_layer_input(node("per_layer"), layer, {x, embedded_, layer_rows_});
    branch = post_norm("per_layer_post_norm", branch, names_.per_layer_post_norm);
    return graph_.add_node(Op::Add, node("per_layer_add"), {x, branch}, last_sum);
  }

  float layer_scalar(int64_t layer) {
    const std::string name = in_layer(layer, names_.layer_scalar);
    const float scalar = weights_.take(name, {1}).to_floats().front();
    if (scalar > 0) return scalar;
    throw Error(fmt::format("the tensor {} in {} is {}, but must be positive", name, weights_.source(), scalar),
                "check that the checkpoint is not damaged");
  }

  // Q, K, V and the gate, of which a layer may lack the last three.
  std::array<Part, 4> attention_matrices(int64_t layer, int64_t size) {
    const int64_t q_width = config_.heads * size, kv_width = config_.kv_heads * size;
    if (borrows(layer)) return {projections<1>(layer, "", {names_.q}, {q_width})[0]};
    const auto [q, k, v] = projections<3>(layer, config_.fused_qkv ? names_.qkv : "", {names_.q, names_.k, names_.v},
                                          {(config_.gated_attention ? 2 : 1) * q_width, kv_width, kv_width});
    if (!config_.gated_attention) return {q, k, v};
    const auto half = [&, &both = q.values](int64_t which) {
      return Part{part_name(in_layer(layer, names_.q), which),
                  Tensor::derived({q_width, config_.width}, both, [=](const Tensor& source, int64_t row, float* out) {
                    source.read_row(row + (row / size + which) * size, out);
                  })};
    };
    return {half(0), k, v, half(1)};
  }

  ValueId rms_norm(std::string name, ValueId x, std::string_view part, double factor = 1) {
    return graph_.add_node(Op::RmsNorm, std::move(name), {x, gain(part, config_.width, factor)},
                           {{"epsilon", config_.norm_epsilon}});
  }

  ValueId self_attention(std::string name, int64_t layer, ValueId x) {
    using namespace attention;
    const bool windowed = marked(config_.windowed, layer);
    const int64_t size = head_size(windowed);
    const int64_t q_width = config_.heads * size;
    const int64_t kv_width = config_.kv_heads * size;
    std::vector<ValueId> in(InputCount, kAbsent);
    in[X] = x;
    auto [q, k, v, gate] = attention_matrices(layer, size);
    const Rope& rope = windowed && config_.windowed_rope ? *config_.windowed_rope : config_.rope;
    const bool turns = !marked(config_.without_rope, layer);
    const bool turns_a_part = turns && rope.rotary_dims_of(size) != size;
    // A norm would undo a factor that comes before it.
    const auto in_rotary_order = [&](Tensor tensor, bool is_normed) {
      if (config_.adjacent_pairs) tensor = part_pairs(tensor, size, rope.rotary_dims_of(size));
      return turns_a_part ? spread_pairs(tensor, size, rope.rotary_dims, is_normed ? 1 : rope.attention_factor)
                          : tensor;
    };
    const auto rotary_bias = [&](std::string_view part, int64_t width) {
      const std::string saved = fmt::format("{}.bias", in_layer(layer, part));
      return graph_.add_constant(saved, {in_rotary_order(weights_.take(saved, {width}), config_.qk_norm)});
    };
    const auto rotary_gain = [&](std::string_view part) {
      const std::string saved = in_layer(layer, part);
      return graph_.add_constant(weight_name(saved), {in_rotary_order(gain_values(saved, size, 1), false)});
    };
    for (Part* part : {&q, &k}) {
      if (part->values.present()) part->values = in_rotary_order(part->values, config_.qk_norm);
    }

    double score_scale = config_.score_scale.value_or(1 / std::sqrt(static_cast<double>(size)));
    if (turns) in[Angles] = windowed ? windowed_angles_ : angles_;
    if (turns && !turns_a_part) score_scale *= rope.attention_factor * rope.attention_factor;
    in[Q] = constant(q);
    if (borrows(layer)) {
      in[Source] = lenders_[windowed ? 1 : 0];
    } else {
      in[K] = constant(k);
      in[V] = constant(v);
    }
    if (config_.gated_attention) in[Gate] = constant(gate);
    in[Out] = weight(in_layer(layer, names_.out), {config_.width, q_width}, writer_scale());
    if (config_.qkv_bias) {
      in[QBias] = rotary_bias(names_.q, q_width);
      in[KBias] = rotary_bias(names_.k, kv_width);
      in[VBias] = bias(in_layer(layer, names_.v), kv_width);
    }
    if (config_.out_bias) in[OutBias] = bias(in_layer(layer, names_.out), config_.width, writer_scale());
    if (config_.qk_norm) {
      in[QGain] = rotary_gain(names_.q_norm);
      if (!borrows(layer)) in[KGain] = rotary_gain(names_.k_norm);
    }
    Attributes attributes{{"heads", static_cast<double>(config_.heads)},
                          {"kv_heads", static_cast<double>(config_.kv_heads)},
                          {"head_size", static_cast<double>(size)},
                          {"score_scale", score_scale},
                          {"epsilon", config_.norm_epsilon}};
    if (windowed && config_.window != kNoWindow) attributes["window"] = config_.window;
    if (config_.value_norm) attributes["value_norm"] = 1;
    const ValueId result = graph_.add_node(Op::SelfAttention, std::move(name), std::move(in), std::move(attributes));
    if (!borrows(layer)) lenders_[windowed ? 1 : 0] = result;
    return result;
  }

  ValueId rotary_angles(const std::string& prefix, ValueId positions, const Rope& rope, int64_t size) {
    Tensor values(DType::F32, {size / 2}, rope.frequencies(size));
    const ValueId frequencies = graph_.add_constant(prefix + "rotary_frequencies", {std::move(values)});
    return graph_.add_node(Op::RotaryAngles, prefix + "angles", {positions, frequencies},
                           only_if(!config_.rope_sections.empty(), picture_rows::kSections, config_.rope_sections));
  }

  // A tied head does not share the embedding's scale.
  ValueId head(ValueId table) {
    const Shape shape{config_.vocabulary, config_.width};
    if (!config_.tied_head) return weight(names_.head, shape);
    if (config_.embedding_scale == 1) return table;
    return graph_.add_constant("head.weight", {weights_.take(weight_name(table_name()), shape)});
  }

  // A tied table is saved once, under either of its names.
  [[nodiscard]] std::string_view table_name() const {
    const auto saved = [&](std::string_view part) { return weights_.contains(weight_name(part)); };
    return config_.tied_head && !saved(names_.embedding) && saved(names_.head) ? names_.head : names_.embedding;
  }

  ValueId angles_ = kAbsent;
  ValueId windowed_angles_ = kAbsent;
  ValueId embedded_ = kAbsent;
  ValueId layer_rows_ = kAbsent;
  std::array<ValueId, 2> lenders_{kAbsent,
                                  kAbsent};  // the last attention with a cache: without the window, and with it
};

}  // namespace

void read_conv_taps(const Settings& file, const std::string& layers_key, const std::string& taps_key,
                    DecoderConfig& config) {
  if (std::ranges::count(config.convolved, false) == 0) {
    throw file.unsupported(layers_key, "use a model with attention in at least one layer");
  }
  config.conv_taps = file.count(taps_key);
  if (config.conv_taps < short_conv::kFewestTaps || config.conv_taps > short_conv::kMostTaps) {
    throw file.unsupported(taps_key, fmt::format("use a model whose convolutions have {} to {} taps",
                                                 short_conv::kFewestTaps, short_conv::kMostTaps));
  }
}

void read_borrowing_layers(const Settings& file, const std::string& key, DecoderConfig& config) {
  config.borrowing_layers = file.integer(key, 0);
  const auto own_end = config.windowed.end() - std::clamp<int64_t>(config.borrowing_layers, 0, config.layers);
  const auto has_lender = [&](bool windowed) { return std::count(config.windowed.begin(), own_end, windowed) != 0; };
  if (config.borrowing_layers < 0 || !std::all_of(own_end, config.windowed.end(), has_lender))
    throw file.invalid(key, "few enough to leave a layer of each type its own cache");
}

void check_experts(const Settings& file, const std::string& width_key, const std::string& chosen_key,
                   const DecoderConfig& config) {
  constexpr int64_t kStep = 32;
  if (config.experts.chosen > config.experts.count)
    throw file.invalid(chosen_key, fmt::format("at most the number of experts, {}", config.experts.count));
  if (config.experts.width % kStep != 0 || config.width % kStep != 0)
    throw file.unsupported(width_key,
                           fmt::format("use a model whose width and whose experts' are multiples of {}", kStep));
  if (config.activation != Activation::Silu) throw file.unsupported("hidden_act", "use experts with silu");
}

void check_delta(const Settings& file, const std::string& layers_key, const std::string& heads_key,
                 const std::string& taps_key, const DecoderConfig& config) {
  const DeltaConfig& delta = config.delta;
  if (std::ranges::count(delta.layers, false) == 0)
    throw file.unsupported(layers_key, "use a model with attention in at least one layer");
  if (delta.value_heads % delta.key_heads != 0)
    throw file.invalid(heads_key, fmt::format("a multiple of {}", delta.key_heads));
  if (delta.taps < short_conv::kFewestTaps || delta.taps > delta_net::kMostTaps) {
    throw file.unsupported(taps_key, fmt::format("use a model whose convolutions have {} to {} taps",
                                                 short_conv::kFewestTaps, delta_net::kMostTaps));
  }
}

Graph build_decoder(const DecoderConfig& config, const TensorNames& names, WeightSet& weights) {
  return DecoderBuilder(config, names, weights).build();
}

}  // namespace hexcast
