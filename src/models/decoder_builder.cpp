#include "models/decoder_builder.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <utility>

#include "base/error.h"

namespace hexcast {
namespace {

bool marked(const std::vector<bool>& layers, int64_t layer) { return layer < std::ssize(layers) && layers[layer]; }

Attributes only_if(bool applies, std::string_view name, const Attribute& value) {
  return applies ? Attributes{{std::string(name), value}} : Attributes();
}

void scale(float* row, int64_t count, double factor) {
  for (float& value : std::span(row, count)) value *= static_cast<float>(factor);
}

Tensor scaled(const Tensor& tensor, double factor) {
  if (factor == 1) return tensor;
  return Tensor::derived(tensor.shape(), tensor, [factor](const Tensor& source, int64_t row, float* out) {
    source.read_row(row, out);
    scale(out, source.columns(), factor);
  });
}

Tensor rows_of(const Tensor& matrix, int64_t first, int64_t count) {
  return Tensor::derived({count, matrix.columns()}, matrix,
                         [first](const Tensor& source, int64_t row, float* out) { source.read_row(first + row, out); });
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
    if (factor != 1) scale(out, source.columns(), factor);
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

class DecoderBuilder {
 public:
  DecoderBuilder(const DecoderConfig& config, const TensorNames& names, WeightSet& weights)
      : config_(config), names_(names), weights_(weights) {}

  Graph build() && {
    const ValueId tokens = graph_.add_input("tokens", {kTokens});
    const ValueId positions = graph_.add_input("positions", {kTokens});
    const ValueId table = weight(table_name(), {config_.vocabulary, config_.width}, config_.embedding_scale);

    ValueId x = graph_.add_node(Op::Embedding, "embedding", {tokens, table},
                                only_if(config_.mutual_rows > 0, picture_rows::kMutual, config_.mutual_rows));
    angles_ = windowed_angles_ = rotary_angles("", positions, config_.rope);
    if (config_.windowed_rope) windowed_angles_ = rotary_angles("windowed_", positions, *config_.windowed_rope);
    for (int64_t layer = 0; layer < config_.layers; ++layer) x = decoder_layer(layer, x);
    x = rms_norm("norm", x, names_.norm, config_.logit_scale);
    graph_.add_node(Op::Linear, "head", {x, head(table)});
    return std::move(graph_);
  }

 private:
  ValueId decoder_layer(int64_t layer, ValueId x) {
    const auto node = [layer](std::string_view name) { return fmt::format("layers.{}.{}", layer, name); };
    const auto post_norm = [&](std::string_view name, ValueId branch, std::string_view part) {
      return config_.post_norms ? rms_norm(node(name), branch, in_layer(layer, part), config_.branch_scale) : branch;
    };
    ValueId branch = rms_norm(node("attention_norm"), x, in_layer(layer, names_.attention_norm));
    branch = marked(config_.convolved, layer) ? gated_conv(node("conv"), layer, branch)
                                              : self_attention(node("attention"), layer, branch);
    branch = post_norm("attention_post_norm", branch, names_.attention_post_norm);
    x = graph_.add_node(Op::Add, node("attention_add"), {x, branch});

    branch = rms_norm(node("mlp_norm"), x, in_layer(layer, names_.mlp_norm));
    branch = gated_mlp(node("mlp"), layer, branch);
    branch = post_norm("mlp_post_norm", branch, names_.mlp_post_norm);
    return graph_.add_node(Op::Add, node("mlp_add"), {x, branch},
                           only_if(layer < config_.additions, picture_rows::kAddition, layer));
  }

  ValueId rms_norm(std::string name, ValueId x, std::string_view part, double factor = 1) {
    return graph_.add_node(Op::RmsNorm, std::move(name), {x, gain(part, config_.width, factor)},
                           {{"epsilon", config_.norm_epsilon}});
  }

  ValueId self_attention(std::string name, int64_t layer, ValueId x) {
    using namespace attention;
    const int64_t size = config_.head_size;
    const int64_t q_width = config_.heads * size;
    const int64_t kv_width = config_.kv_heads * size;
    const bool windowed = marked(config_.windowed, layer);
    std::vector<ValueId> in(InputCount, kAbsent);
    in[X] = x;
    auto [q, k, v] = projections<3>(layer, config_.fused_qkv ? names_.qkv : "", {names_.q, names_.k, names_.v},
                                    {q_width, kv_width, kv_width});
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
    for (Part* part : {&q, &k}) part->values = in_rotary_order(part->values, config_.qk_norm);

    double score_scale = config_.score_scale.value_or(1 / std::sqrt(static_cast<double>(size)));
    if (turns) in[Angles] = windowed ? windowed_angles_ : angles_;
    if (turns && !turns_a_part) score_scale *= rope.attention_factor * rope.attention_factor;
    in[Q] = constant(q);
    in[K] = constant(k);
    in[V] = constant(v);
    in[Out] = weight(in_layer(layer, names_.out), {config_.width, q_width}, writer_scale());
    if (config_.qkv_bias) {
      in[QBias] = rotary_bias(names_.q, q_width);
      in[KBias] = rotary_bias(names_.k, kv_width);
      in[VBias] = bias(in_layer(layer, names_.v), kv_width);
    }
    if (config_.out_bias) in[OutBias] = bias(in_layer(layer, names_.out), config_.width, writer_scale());
    if (config_.qk_norm) {
      in[QGain] = rotary_gain(names_.q_norm);
      in[KGain] = rotary_gain(names_.k_norm);
    }
    Attributes attributes{{"heads", static_cast<double>(config_.heads)},
                          {"kv_heads", static_cast<double>(config_.kv_heads)},
                          {"head_size", static_cast<double>(size)},
                          {"score_scale", score_scale},
                          {"epsilon", config_.norm_epsilon}};
    if (windowed && config_.window != kNoWindow) attributes["window"] = config_.window;
    return graph_.add_node(Op::SelfAttention, std::move(name), std::move(in), std::move(attributes));
  }

  ValueId gated_conv(std::string name, int64_t layer, ValueId x) {
    const int64_t width = config_.width;
    const auto [b, c, v] = fused_parts<3>(layer, names_.conv_in, {width, width, width});
    const std::vector in{x,
                         constant(b),
                         constant(c),
                         constant(v),
                         conv_taps(weight_name(in_layer(layer, names_.conv))),
                         weight(in_layer(layer, names_.conv_out), {width, width}, writer_scale())};
    return graph_.add_node(Op::ShortConv, std::move(name), in);
  }

  // A checkpoint holds them channel by channel: as [width, 1, taps], or in a GGUF file as [width, taps].
  ValueId conv_taps(const std::string& name) {
    const int64_t width = config_.width;
    const int64_t taps = config_.conv_taps;
    const Tensor* found = weights_.find(name);
    const Shape shape = found != nullptr && found->shape().size() == 2 ? Shape{width, taps} : Shape{width, 1, taps};
    const std::vector<float> saved = weights_.take(name, shape).to_floats();
    std::vector<float> by_tap(saved.size());
    for (int64_t i = 0; i < width * taps; ++i) by_tap[i % taps * width + i / taps] = saved[i];
    return graph_.add_constant(name, {Tensor(DType::F32, {taps * width}, std::move(by_tap))});
  }

  ValueId gated_mlp(std::string name, int64_t layer, ValueId x) {
    const int64_t inner = config_.mlp_width;
    const auto [gate, up] =
        projections<2>(layer, config_.fused_mlp ? names_.gate_up : "", {names_.gate, names_.up}, {inner, inner});
    std::vector in{x, constant(gate), constant(up)};
    in.push_back(weight(in_layer(layer, names_.down), {config_.width, inner}, writer_scale()));
    Attributes attributes;
    if (config_.activation != Activation::Silu) attributes["activation"] = static_cast<int>(config_.activation);
    return graph_.add_node(Op::GatedMlp, std::move(name), std::move(in), std::move(attributes));
  }

  ValueId rotary_angles(const std::string& prefix, ValueId positions, const Rope& rope) {
    Tensor values(DType::F32, {config_.head_size / 2}, rope.frequencies(config_.head_size));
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

  // A norm after a branch would undo a scale on its last weight, and so takes that scale itself.
  [[nodiscard]] double writer_scale() const { return config_.post_norms ? 1 : config_.branch_scale; }

  struct Part {
    std::string name;
    Tensor values;
  };

  // Matrices that a checkpoint holds one above the other.
  template <size_t N>
  std::array<Part, N> fused_parts(int64_t layer, std::string_view fused, const std::array<int64_t, N>& rows) {
    const std::string whole = in_layer(layer, fused);
    const Tensor& matrix = weights_.take(weight_name(whole), {std::reduce(rows.begin(), rows.end()), config_.width});
    std::array<Part, N> result;
    int64_t first = 0;
    for (size_t i = 0; i < N; first += rows[i++]) {
      result[i] = {fmt::format("{}.{}.weight", whole, i), rows_of(matrix, first, rows[i])};
    }
    return result;
  }

  // Matrices that read the same input, which a checkpoint holds as `fused` unless that is empty.
  template <size_t N>
  std::array<Part, N> projections(int64_t layer, std::string_view fused, const std::array<std::string_view, N>& parts,
                                  const std::array<int64_t, N>& rows) {
    if (!fused.empty()) return fused_parts(layer, fused, rows);
    std::array<Part, N> result;
    for (size_t i = 0; i < N; ++i) {
      result[i].name = weight_name(in_layer(layer, parts[i]));
      result[i].values = weights_.take(result[i].name, {rows[i], config_.width});
    }
    return result;
  }

  // A tied table is saved once, under either of its names.
  [[nodiscard]] std::string_view table_name() const {
    const auto saved = [&](std::string_view part) { return weights_.contains(weight_name(part)); };
    return config_.tied_head && !saved(names_.embedding) && saved(names_.head) ? names_.head : names_.embedding;
  }

  [[nodiscard]] std::string in_layer(int64_t layer, std::string_view part) const {
    return fmt::format("{}.{}.{}", names_.layers, layer, part);
  }

  static std::string weight_name(std::string_view part) { return fmt::format("{}.weight", part); }

  ValueId constant(const Part& part) { return graph_.add_constant(part.name, {part.values}); }
  ValueId constant(const std::string& name, const Shape& shape, double factor) {
    return graph_.add_constant(name, {scaled(weights_.take(name, shape), factor)});
  }
  ValueId weight(std::string_view part, const Shape& shape, double factor = 1) {
    return constant(weight_name(part), shape, factor);
  }
  ValueId bias(std::string_view part, int64_t size, double factor = 1) {
    return constant(fmt::format("{}.bias", part), {size}, factor);
  }
  Tensor gain_values(std::string_view part, int64_t size, double factor) {
    std::vector<float> gains = weights_.take(weight_name(part), {size}).to_floats();
    for (float& value : gains) value = (value + config_.gain_offset) * static_cast<float>(factor);
    return {DType::F32, {size}, std::move(gains)};
  }
  ValueId gain(std::string_view part, int64_t size, double factor) {
    return graph_.add_constant(weight_name(part), {gain_values(part, size, factor)});
  }

  const DecoderConfig& config_;
  const TensorNames& names_;
  WeightSet& weights_;
  Graph graph_;
  ValueId angles_ = kAbsent;
  ValueId windowed_angles_ = kAbsent;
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

Graph build_decoder(const DecoderConfig& config, const TensorNames& names, WeightSet& weights) {
  return DecoderBuilder(config, names, weights).build();
}

}  // namespace hexcast
