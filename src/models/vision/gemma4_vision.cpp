// The encoder of Gemma 4. As in Qwen3-VL's, whatever depends on a picture's proportions is an input.
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "graph/expand.h"
#include "models/vision/designs.h"

namespace hexcast {
namespace {

// The most rows of a picture: the model was trained with each of these.
constexpr auto kGemmaBudgets = std::to_array<int64_t>({70, 140, 280, 560, 1120});

class Gemma4VisionBuilder {
 public:
  explicit Gemma4VisionBuilder(const VisionParts& parts)
      : config(parts.config.section("vision_config").over(R"({"hidden_size": 768, "intermediate_size": 3072,
          "num_hidden_layers": 16, "num_attention_heads": 12, "num_key_value_heads": 12, "head_dim": 64,
          "patch_size": 16, "pooling_kernel_size": 3, "position_embedding_size": 10240})")),
        head_size(config.count("head_dim")),
        patch(config.count("patch_size")),
        pool(config.count("pooling_kernel_size")),
        width_(config.count("hidden_size")),
        heads_(config.count("num_attention_heads")),
        outputs_(parts.width),
        epsilon_(config.positive("rms_norm_eps", 1e-6)),
        weights_(parts.weights),
        model_(parts.prefix({"model.", ""}, "vision_tower.patch_embedder.input_proj.weight")),
        tower_(model_ + "vision_tower.") {
    if (head_size % 4 != 0) throw config.invalid("head_dim", "a multiple of four");
    if (config.count("num_key_value_heads") != heads_)
      throw config.unsupported("num_key_value_heads", "use an encoder with as many as it has attention heads");
  }

  Graph build(int64_t rows) {
    const int64_t count = rows * pool * pool, layers = config.count("num_hidden_layers");
    ValueId x = embed(count, rows * pool);
    cosines_ = builder_.input("cosines", {1, 1, count, head_size}, DType::F32);
    sines_ = builder_.input("sines", {1, 1, count, head_size}, DType::F32);
    mask_ = builder_.input("mask", {1, 1, 1, count}, DType::F32);
    const auto layer = [&](int64_t index) { return fmt::format("{}encoder.layers.{}.", tower_, index); };
    for (int64_t index = 0; index < layers; ++index) {
      const std::string part = layer(index);
      ValueId branch = self_attention(part + "self_attn.", normed(part + "input_layernorm", x));
      x = builder_.add(Op::Add, {normed(part + "post_attention_layernorm", branch), x});
      branch = mlp(part + "mlp.", normed(part + "pre_feedforward_layernorm", x));
      x = builder_.add(Op::Add, {normed(part + "post_feedforward_layernorm", branch), x});
    }
    refuse_unused_layers(weights_.saved(), layer(layers));
    builder_.graph().add_output("image_rows", pooled(x, rows));
    return pruned(builder_.graph());
  }

  Settings config;
  int64_t head_size, patch, pool;

 private:
  // Of the columns' table and then the rows', it keeps the `reach` places that a picture can have along a side.
  ValueId embed(int64_t count, int64_t reach) {
    const int64_t saved_places = config.count("position_embedding_size");
    if (saved_places < reach) throw config.invalid("position_embedding_size", fmt::format("at least {}", reach));
    const ValueId patches = builder_.input("patches", {1, count, patch * patch * 3}, DType::F32);
    const ValueId places = builder_.input("places", {count, 2}, DType::I64);
    const std::string part = tower_ + "patch_embedder.";
    const ValueId tables = weights_.constant(builder_, part + "position_embedding_table", {2, saved_places, width_});
    const ValueId table = builder_.reshape(builder_.slice(tables, 1, 0, reach), {-1, width_});
    const ValueId both = builder_.add(Op::Gather, {table, places}, {{"axis", 0}});
    const ValueId position =
        builder_.reshape(builder_.add(Op::ReduceSum, {both}, {{"axes", Shape{1}}}), {1, count, width_});
    return builder_.add(Op::Add, {weights_.linear(builder_, part + "input_proj", patches, width_, false), position});
  }

  ValueId normed(const std::string& name, ValueId x) {
    return normed(name, x, weights_.constant(builder_, name + ".weight", {width_}));
  }

  ValueId normed(const std::string& name, ValueId x, ValueId gain) {
    builder_.name_after(name);
    return builder_.add(Op::RmsNorm, {x, gain}, {{"epsilon", epsilon_}});
  }

  // An end that is open is saved as an infinity, which the check of the taken weights would refuse.
  ValueId clipped(const std::string& name, ValueId x) {
    if (!config.flag("use_clipped_linears")) return x;
    Attributes ends;
    const auto read = [&](const char* key, const std::string& saved_name, float open) {
      const Tensor* saved = weights_.saved().find(saved_name);
      if (saved == nullptr || !is_float(saved->dtype()) || saved->to_floats() != std::vector{open})
        ends[key] = static_cast<double>(weights_.take(saved_name, {}).to_floats().front());
    };
    read("low", name + "_min", -std::numeric_limits<float>::infinity());
    read("high", name + "_max", std::numeric_limits<float>::infinity());
    builder_.name_after(name);
    return ends.empty() ? x : builder_.add(Op::Clip, {x}, std::move(ends));
  }

  ValueId matrix(const std::string& name, int64_t outputs, ValueId x) {
    return weights_.constant(builder_, name + ".linear.weight", {outputs, builder_.shape(x).back()});
  }

  ValueId clipped_linear(const std::string& name, ValueId x, ValueId weight) {
    x = clipped(name + ".input", x);
    builder_.name_after(name);
    return clipped(name + ".output", builder_.add(Op::Linear, {x, weight}));
  }

  ValueId project(const std::string& name, ValueId x, int64_t outputs) {
    return clipped_linear(name, x, matrix(name, outputs, x));
  }

  // A saved head has the column's pairs in its first half, and the row's in its second. This moves each pair half a
  // head apart, with the row's first. Queries and keys move alike, so the scores stay.
  ValueId in_rotary_order(ValueId constant) {
    const ValueId quarters = builder_.reshape(constant, {builder_.shape(constant)[0] / head_size, 4, -1});
    const ValueId moved = builder_.add(Op::Gather, {quarters, builder_.integers({4}, {2, 0, 3, 1})}, {{"axis", 1}});
    return builder_.reshape(moved, builder_.shape(constant));
  }

  ValueId turned_heads(const std::string& stem, ValueId x) {
    const ValueId weight = in_rotary_order(matrix(stem + "_proj", heads_ * head_size, x));
    const ValueId heads = split_heads(builder_, clipped_linear(stem + "_proj", x, weight), heads_);
    const ValueId gain = in_rotary_order(weights_.constant(builder_, stem + "_norm.weight", {head_size}));
    return apply_rope(builder_, normed(stem + "_norm", heads, gain), cosines_, sines_);
  }

  ValueId self_attention(const std::string& part, ValueId x) {
    const ValueId q = turned_heads(part + "q", x), k = turned_heads(part + "k", x);
    const ValueId values = split_heads(builder_, project(part + "v_proj", x, heads_ * head_size), heads_);
    const ValueId v = normed(part + "v_norm", values, kAbsent);
    builder_.name_after(part + "scores");
    const ValueId context = builder_.add(Op::Attention, {q, k, v, mask_}, {{"scale", 1.0}});
    return project(part + "o_proj", join_heads(builder_, context), width_);
  }

  ValueId mlp(const std::string& part, ValueId x) {
    const int64_t inner = config.count("intermediate_size");
    const ValueId gate = builder_.add(Op::Gelu, {project(part + "gate_proj", x, inner)},
                                      gelu_of(config, "hidden_activation", "gelu_pytorch_tanh"));
    return project(part + "down_proj", builder_.add(Op::Mul, {gate, project(part + "up_proj", x, inner)}), width_);
  }

  // transformers multiplies the means by the root of the width, which could overflow fp16. The next step absorbs it.
  ValueId pooled(ValueId x, int64_t rows) {
    const auto width = static_cast<double>(width_);
    const bool standardizes = config.flag("standardize");
    builder_.name_after(tower_ + "pooler");
    x = builder_.add(Op::ReduceMean, {builder_.reshape(x, {rows, -1, width_})}, {{"axes", Shape{1}}});
    x = builder_.reshape(x, {1, rows, width_});
    if (standardizes) {
      const auto scaled = [&](const char* name, Op op) {
        return builder_.with(op, weights_.constant(builder_, tower_ + name, {width_}), std::sqrt(width));
      };
      x = builder_.add(Op::Sub, {x, scaled("std_bias", Op::Div)});
      x = builder_.add(Op::Mul, {x, scaled("std_scale", Op::Mul)});
    }
    builder_.name_after(model_ + "embed_vision.norm");
    x = builder_.add(Op::RmsNorm, {x}, {{"epsilon", standardizes ? epsilon_ : epsilon_ / width}});
    return weights_.linear(builder_, model_ + "embed_vision.embedding_projection", x, outputs_, false);
  }

  int64_t width_, heads_, outputs_;
  double epsilon_;
  EncoderWeights& weights_;
  std::string model_, tower_;  // what tensors' names start with
  Builder builder_;
  ValueId cosines_ = kAbsent, sines_ = kAbsent, mask_ = kAbsent;
};

// A row covers a square of `cell` pixels a side.
int64_t gemma_budget(const VisionParts& parts, int64_t cell) {
  if (parts.limits.side == 0) {
    const int64_t own = parts.published.count("max_soft_tokens", 280);
    if (std::ranges::count(kGemmaBudgets, own) != 0) return own;
    throw parts.published.invalid("max_soft_tokens", "70, 140, 280, 560 or 1120");
  }
  const auto side_for = [&](int64_t rows) {
    return std::llround(std::ceil(std::sqrt(rows) * static_cast<double>(cell)));
  };
  for (auto rows = kGemmaBudgets.rbegin(); rows != kGemmaBudgets.rend(); ++rows) {
    if (side_for(*rows) <= parts.limits.side) return *rows;
  }
  throw UsageError(fmt::format("this model sees at least as many pixels as {0}x{0}", side_for(kGemmaBudgets.front())),
                   "give a --size of at least that");
}

}  // namespace

// There, a picture's rows see each other in the windowed layers alone, whereas mutual_rows holds in every layer.
void adapt_gemma4_decoder(const Settings& config, DecoderConfig& /*decoder*/) {
  const Settings text = config.section("text_config");
  if (text.text("use_bidirectional_attention", "") == "vision") {
    throw text.unsupported("use_bidirectional_attention",
                           "use Gemma 4 E2B or E4B, or compile the language model alone with --no-vision");
  }
}

std::vector<Graph> build_gemma4_vision(VisionParts& parts) {
  Gemma4VisionBuilder builder(parts);
  parts.published = parts.published.over(R"({"do_normalize": false, "patch_size": 16, "pooling_kernel_size": 3})");
  for (const char* key : {"patch_size", "pooling_kernel_size"}) {
    if (parts.published.count(key) != builder.config.count(key))
      throw parts.published.unsupported(key, "use that of the model's vision_config");
  }
  const int64_t rows = gemma_budget(parts, builder.patch * builder.pool);
  parts.processor = {{"layout", "filling_patches"},
                     {"marker", "<|image|>"},
                     {"row_token", "<|image|>"},
                     {"opener", "<|image>"},
                     {"closer", "<image|>"},
                     {"patch", builder.patch},
                     {"merge", builder.pool},
                     {"table_side", rows * builder.pool},
                     {"head_size", builder.head_size},
                     {"theta", builder.config.section("rope_parameters").positive("rope_theta", 100)},
                     {"rows", Shape{rows}}};
  parts.read_pixel_settings(3, 0, 1);
  // The model's own first step, from [0, 1] to [-1, 1].
  for (size_t channel = 0; channel < 3; ++channel) {
    const double half = parts.processor["std"][channel].get<double>() / 2;
    parts.processor["std"][channel] = half;
    parts.processor["mean"][channel] = parts.processor["mean"][channel].get<double>() + half;
  }
  return {builder.build(rows)};
}

}  // namespace hexcast
