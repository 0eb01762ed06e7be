// SigLIP, and what SmolVLM and Gemma 3 put after it.
#include <fmt/format.h>

#include <cmath>

#include "graph/indexing.h"
#include "models/vision/designs.h"

namespace hexcast {
namespace {

constexpr PreNormLayer::Names kSiglipNames{
    "layer_norm1",        "self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj",
    "self_attn.out_proj", "layer_norm2",      "mlp.fc1",          "mlp.fc2"};
constexpr int64_t kUsualGemmaRows = 256;

// Gives [1, patches down, patches across, width].
ValueId siglip(Builder& builder, const Settings& config, EncoderWeights& weights, const std::string& part) {
  const int64_t side = config.count("image_size"), patch = config.count("patch_size"), across = side / patch;
  const int64_t width = config.count("hidden_size"), heads = config.count("num_attention_heads");
  const double epsilon = config.positive("layer_norm_eps", 1e-6);
  if (width % heads != 0) throw config.invalid("num_attention_heads", "a divisor of hidden_size");
  if (across == 0) throw config.invalid("patch_size", "at most image_size");

  const ValueId pixels = builder.input("pixel_values", {1, side, side, 3}, DType::F32);
  const std::string stem = part + "embeddings.patch_embedding";
  const ValueId filter = weights.filter(builder, stem, {width, 3, patch, patch});
  const ValueId bias = weights.constant(builder, stem + ".bias", {width});
  const ValueId places =
      weights.constant(builder, part + "embeddings.position_embedding.weight", {across * across, width});
  Attributes window = Window({patch, patch}, {patch, patch}, {1, 1}, {0, 0}, {across, across}).attributes();
  window["groups"] = 1;
  builder.name_after(stem);
  ValueId x = builder.reshape(builder.add(Op::Conv, {pixels, filter, bias}, window), {1, -1, width});
  x = builder.add(Op::Add, {x, places});
  for (int64_t index = 0; index < config.count("num_hidden_layers"); ++index) {
    const PreNormLayer layer{builder,
                             weights,
                             fmt::format("{}encoder.layers.{}.", part, index),
                             kSiglipNames,
                             heads,
                             config.count("intermediate_size"),
                             epsilon,
                             gelu_of(config, "hidden_act", "gelu_pytorch_tanh")};
    x = layer.mlp(layer.self_attention(x));
  }
  refuse_unused_layers(weights.saved(), part + "encoder.layers.");
  return builder.reshape(weights.layer_norm(builder, part + "post_layernorm", x, epsilon), {1, across, across, width});
}

// [1, side, side, width] as squares of `step` patches: [side / step, side / step, step, step, width].
ValueId in_squares(Builder& builder, ValueId x, int64_t step) {
  const int64_t count = builder.shape(x)[1] / step;
  return builder.transpose(builder.reshape(x, {count, step, count, step, -1}), {0, 2, 1, 3, 4});
}

std::vector<Graph> ending_in(Builder& builder, ValueId rows) {
  builder.graph().add_output("image_rows", rows);
  return {pruned(builder.graph())};
}

}  // namespace

std::vector<Graph> build_smolvlm_vision(VisionParts& parts) {
  constexpr int64_t kLongestEdge = 4096, kMostTilesAlong = 6;  // the tokenizer names no further row or column
  const Settings config = parts.config.section("vision_config").over(R"({"hidden_size": 1152, "intermediate_size": 3072,
    "num_hidden_layers": 12, "num_attention_heads": 16, "image_size": 224, "patch_size": 32})");
  const int64_t side = config.count("image_size"), across = side / config.count("patch_size");
  const int64_t step = parts.config.count("scale_factor", 2), rows = (across / step) * (across / step);
  if (across % step != 0 || rows == 0)
    throw parts.config.invalid("scale_factor", "a divisor of the patches along a side");
  if (parts.outer.count("image_seq_len", rows) != rows)
    throw parts.outer.invalid("image_seq_len", std::to_string(rows));
  if (parts.published.section("max_image_size").count("longest_edge", 364) != side)
    throw parts.published.unsupported("max_image_size", "use tiles of the encoder's image_size");
  const int64_t longest =
      parts.limits.side != 0 ? parts.limits.side : parts.published.section("size").count("longest_edge", 1456);
  if (const int64_t most = std::min(kLongestEdge, kMostTilesAlong * side); longest > most)
    throw Error(fmt::format("this model takes pictures of up to {} pixels, not {}", most, longest),
                "give a smaller --size");
  parts.processor = {{"layout", "tiles"},
                     {"marker", "<image>"},
                     {"row_token", "<image>"},
                     {"side", side},
                     {"rows", rows},
                     {"longest_edge", longest},
                     {"splits", parts.published.flag("do_image_splitting", true)}};
  parts.read_pixel_settings(1, 0.5, 0.5);

  Builder builder;
  const std::string model = parts.prefix({"model.", ""}, "vision_model.post_layernorm.weight");
  const ValueId patches = siglip(builder, config, parts.weights, model + "vision_model.");
  builder.name_after(model + "connector.pixel_shuffle");
  const ValueId joined = builder.reshape(in_squares(builder, patches, step), {1, rows, -1});
  return ending_in(
      builder, parts.weights.linear(builder, model + "connector.modality_projection.proj", joined, parts.width, false));
}

void adapt_gemma3_decoder(const Settings& config, DecoderConfig& decoder) {
  decoder.mutual_rows = config.count("mm_tokens_per_image", kUsualGemmaRows);
}

std::vector<Graph> build_gemma3_vision(VisionParts& parts) {
  const Settings config = parts.config.section("vision_config").over(R"({"hidden_size": 768, "intermediate_size": 3072,
    "num_hidden_layers": 12, "num_attention_heads": 12, "image_size": 224, "patch_size": 16})");
  const int64_t side = config.count("image_size"), across = side / config.count("patch_size"),
                width = config.count("hidden_size");
  const int64_t rows = parts.config.count("mm_tokens_per_image", kUsualGemmaRows);
  const auto kept = static_cast<int64_t>(std::sqrt(static_cast<double>(rows)));
  if (kept * kept != rows || across % kept != 0)
    throw parts.config.invalid("mm_tokens_per_image", "the square of a divisor of the patches along a side");
  if (const Settings size = parts.published.section("size");
      size.count("height", 224) != side || size.count("width", 224) != side)
    throw parts.published.unsupported("size", "use pictures of the encoder's image_size");
  if (parts.published.flag("do_pan_and_scan")) throw parts.published.unsupported("do_pan_and_scan", "switch it off");
  if (parts.limits.side != 0) throw UsageError("Gemma 3 sees every picture at one size", "leave out --size");
  parts.processor = {{"layout", "square"},
                     {"marker", "<start_of_image>"},
                     {"row_token", "<image_soft_token>"},
                     {"closer", "<end_of_image>"},
                     {"side", side},
                     {"rows", rows}};
  parts.read_pixel_settings(2, 0.5, 0.5);

  Builder builder;
  const std::string tower = parts.prefix(
      {"vision_tower.vision_model.", "model.vision_tower.vision_model.", "vision_tower.", "model.vision_tower."},
      "post_layernorm.weight");
  const ValueId patches = siglip(builder, config, parts.weights, tower);
  const std::string part =
      parts.prefix({"multi_modal_projector.", "model.multi_modal_projector."}, "mm_soft_emb_norm.weight");
  const ValueId gain =
      builder.with(Op::Add, parts.weights.constant(builder, part + "mm_soft_emb_norm.weight", {width}), 1);
  const ValueId projection = builder.transpose(
      parts.weights.constant(builder, part + "mm_input_projection_weight", {width, parts.width}), {1, 0});
  builder.name_after(part + "projection");
  const Shape square{across / kept, across / kept};
  const ValueId pooled =
      builder.add(Op::AveragePool, {patches}, Window(square, square, {1, 1}, {0, 0}, {kept, kept}).attributes());
  const ValueId normed = builder.add(Op::RmsNorm, {builder.reshape(pooled, {1, rows, width}), gain},
                                     {{"epsilon", config.positive("layer_norm_eps", 1e-6)}});
  return ending_in(builder, builder.add(Op::Linear, {normed, projection}));
}

}  // namespace hexcast
