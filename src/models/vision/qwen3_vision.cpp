// The encoder of Qwen3-VL, and without DeepStack that of Qwen3.5.
// Whatever depends on a picture's proportions is an input, so one graph serves all of a size.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "graph/expand.h"
#include "models/vision/designs.h"

namespace hexcast {
namespace {

constexpr PreNormLayer::Names kQwenNames{"norm1", "", "", "", "attn.proj", "norm2", "mlp.linear_fc1", "mlp.linear_fc2"};
constexpr double kQwenEpsilon = 1e-6;

Settings qwen_vision_config(const Settings& model) {
  const bool has_deepstack = model.text("model_type") == "qwen3_vl";
  Json given = model.section("vision_config").all();
  if (!has_deepstack) given["deepstack_visual_indexes"] = Json::array();
  return Settings(given, model.section("vision_config").source())
      .over(R"({"depth": 27, "hidden_size": 1152, "intermediate_size": 4304,
    "num_heads": 16, "patch_size": 16, "spatial_merge_size": 2, "temporal_patch_size": 2,
    "num_position_embeddings": 2304, "deepstack_visual_indexes": [8, 16, 24]})");
}

Shape list_below(const Settings& file, const std::string& key, int64_t limit) {
  const Json& list = file.at(key);
  const auto is_fit = [&](const Json& item) { return item.is_number_integer() && item >= 0 && item < limit; };
  if (list.is_array() && std::all_of(list.begin(), list.end(), is_fit)) return list.get<Shape>();
  throw file.invalid(key, fmt::format("a list of whole numbers under {}", limit));
}

class QwenVisionBuilder {
 public:
  explicit QwenVisionBuilder(const VisionParts& parts)
      : config(qwen_vision_config(parts.config)),
        width(config.count("hidden_size")),
        heads(config.count("num_heads")),
        patch(config.count("patch_size")),
        merge(config.count("spatial_merge_size")),
        weights_(parts.weights),
        part_(parts.prefix({"model.visual.", "visual."}, "pos_embed.weight")),
        outputs_(parts.width) {
    if (width % (4 * heads) != 0) throw config.invalid("hidden_size", "a multiple of four times num_heads");
  }

  Graph build(int64_t rows) {
    Builder builder;
    const int64_t count = rows * merge * merge;
    ValueId x = embed(builder, count);
    const ValueId cosines = builder.input("cosines", {1, 1, count, width / heads}, DType::F32);
    const ValueId sines = builder.input("sines", {1, 1, count, width / heads}, DType::F32);
    const ValueId mask = builder.input("mask", {1, 1, 1, count}, DType::F32);
    const Shape tapped = list_below(config, "deepstack_visual_indexes", config.count("depth"));
    std::vector<ValueId> additions;
    for (int64_t index = 0; index < config.count("depth"); ++index) {
      const PreNormLayer layer{builder,
                               weights_,
                               fmt::format("{}blocks.{}.", part_, index),
                               kQwenNames,
                               heads,
                               config.count("intermediate_size"),
                               kQwenEpsilon,
                               gelu_of(config, "hidden_act", "gelu_pytorch_tanh")};
      const ValueId in = layer.normed(layer.names.attention_norm, x);
      const auto turned = [&](int64_t which) { return apply_rope(builder, project(layer, in, which), cosines, sines); };
      x = layer.mlp(layer.attend(layer.names.out, {turned(0), turned(1), project(layer, in, 2), mask}, x));
      if (const auto tap = std::ranges::find(tapped, index); tap != tapped.end()) {
        const std::string name = fmt::format("{}deepstack_merger_list.{}.", part_, tap - tapped.begin());
        additions.push_back(
            merged(builder, name,
                   weights_.layer_norm(builder, name + "norm", builder.reshape(x, {1, rows, -1}), kQwenEpsilon)));
      }
    }
    refuse_unused_layers(weights_.saved(), part_ + "blocks.");
    x = weights_.layer_norm(builder, part_ + "merger.norm", x, kQwenEpsilon);
    builder.graph().add_output("image_rows", merged(builder, part_ + "merger.", builder.reshape(x, {1, rows, -1})));
    for (size_t i = 0; i < additions.size(); ++i)
      builder.graph().add_output(fmt::format("additions_{}", i), additions[i]);
    return pruned(builder.graph());
  }

  Settings config;
  int64_t width, heads, patch, merge;

 private:
  // A still picture is every frame of a clip, so the frames' weights add up.
  ValueId embed(Builder& builder, int64_t count) {
    const ValueId patches = builder.input("patches", {1, count, patch * patch * 3}, DType::F32);
    const ValueId places = builder.input("places", {count, 4}, DType::I64);
    const ValueId shares = builder.input("place_weights", {count, 4, 1}, DType::F32);
    const int64_t frames = config.count("temporal_patch_size");
    const std::string stem = part_ + "patch_embed.proj";
    const ValueId by_frame =
        builder.reshape(weights_.filter(builder, stem, {width, 3, frames, patch, patch}), {width, frames, -1});
    const ValueId filter = builder.reshape(builder.add(Op::ReduceSum, {by_frame}, {{"axes", Shape{1}}}), {width, -1});
    const ValueId bias = weights_.constant(builder, stem + ".bias", {width});
    const ValueId table =
        weights_.constant(builder, part_ + "pos_embed.weight", {config.count("num_position_embeddings"), width});
    builder.name_after(part_ + "pos_embed");
    const ValueId corners = builder.add(Op::Mul, {builder.add(Op::Gather, {table, places}, {{"axis", 0}}), shares});
    const ValueId position =
        builder.reshape(builder.add(Op::ReduceSum, {corners}, {{"axes", Shape{1}}}), {1, count, width});
    builder.name_after(stem);
    return builder.add(Op::Add, {builder.add(Op::Linear, {patches, filter, bias}), position});
  }

  // Q, K and V are saved as one matrix.
  ValueId project(const PreNormLayer& layer, ValueId x, int64_t which) {
    Builder& builder = layer.builder;
    const std::string name = layer.part + "attn.qkv";
    const auto third = [&](const char* ending, Shape shape) {
      const Tensor& whole = weights_.take(name + ending, shape);
      shape[0] = width;
      const size_t bytes = whole.bytes().size() / 3;
      builder.name_after(fmt::format("{}.{}{}", name, which, ending));
      return builder.constant(Weight{
          Tensor(DType::F32, shape, whole.bytes().subspan(which * bytes, bytes), std::make_shared<Tensor>(whole))});
    };
    const std::vector operands{x, third(".weight", {3 * width, width}), third(".bias", {3 * width})};
    builder.name_after(fmt::format("{}.{}", name, which));
    return split_heads(builder, builder.add(Op::Linear, operands), heads);
  }

  ValueId merged(Builder& builder, const std::string& name, ValueId x) {
    const ValueId inner = weights_.linear(builder, name + "linear_fc1", x, builder.shape(x).back());
    return weights_.linear(builder, name + "linear_fc2", builder.add(Op::Gelu, {inner}), outputs_);
  }

  EncoderWeights& weights_;
  std::string part_;
  int64_t outputs_;
};

}  // namespace

void adapt_qwen3_decoder(const Settings& config, DecoderConfig& decoder) {
  const Settings text = config.section("text_config"), vision = qwen_vision_config(config);
  const Settings rope = text.section(text.has("rope_scaling") ? "rope_scaling" : "rope_parameters")
                            .over(decoder.delta.layers.empty() ? R"({"mrope_section": [24, 20, 20]})"
                                                               : R"({"mrope_section": [11, 11, 10]})");
  decoder.rope_sections = list_below(rope, "mrope_section", Settings::kLargestCount);
  if (decoder.rope_sections.size() != 3) throw rope.invalid("mrope_section", "three numbers");
  decoder.additions = std::ssize(list_below(vision, "deepstack_visual_indexes", vision.count("depth")));
  if (decoder.additions > decoder.layers)
    throw vision.invalid("deepstack_visual_indexes", "no longer than the decoder has layers");
}

std::vector<Graph> build_qwen3_vision(VisionParts& parts) {
  // Attention's work grows with the square of these.
  constexpr int64_t kLeastRows = 64, kUsualRows = 1024, kStep = 4;
  QwenVisionBuilder builder(parts);
  const Settings& published = parts.published;
  if (published.count("patch_size", 14) != builder.patch || published.count("merge_size", 2) != builder.merge)
    throw published.unsupported("patch_size", "use the patch_size and spatial_merge_size of the model's vision_config");
  const int64_t cell = builder.patch * builder.merge, side = parts.limits.side / cell;
  if (parts.limits.side != 0 && side == 0)
    throw UsageError(fmt::format("a token of this model covers {0}x{0} pixels", cell),
                     "give a --size of at least that");
  const Settings size = published.section("size");
  const double own_most = published.positive("max_pixels", size.positive("longest_edge", 28 * 28 * 1280));
  const int64_t wanted = parts.limits.side != 0 ? side * side : std::min<int64_t>(kUsualRows, parts.limits.context / 2);
  const int64_t most = std::max<int64_t>(1, std::min(wanted, static_cast<int64_t>(own_most) / (cell * cell)));
  if (most > parts.limits.context)
    throw UsageError(fmt::format("a picture of that --size takes {} tokens, more than the context", most),
                     "give a smaller --size, or a larger --context");
  Shape rows;
  for (int64_t count = kLeastRows; 2 * count <= most; count *= kStep) rows.push_back(count);
  rows.push_back(most);
  const double most_pixels = std::min(own_most, static_cast<double>(wanted * cell * cell));
  const double least_pixels = published.positive("min_pixels", size.positive("shortest_edge", 56 * 56));
  parts.processor = {
      {"layout", "patches"},
      {"marker", "<|image_pad|>"},
      {"row_token", "<|image_pad|>"},
      {"patch", builder.patch},
      {"merge", builder.merge},
      {"table_side",
       static_cast<int64_t>(std::sqrt(static_cast<double>(builder.config.count("num_position_embeddings"))))},
      {"head_size", builder.width / builder.heads},
      {"theta", builder.config.section("rope_parameters").positive("rope_theta", 1e4)},
      {"least_pixels", std::min(least_pixels, most_pixels)},
      {"most_pixels", std::max(most_pixels, 1.0)},
      {"rows", rows}};
  parts.read_pixel_settings(3, {0.48145466, 0.4578275, 0.40821073}, {0.26862954, 0.26130258, 0.27577711});
  std::vector<Graph> sizes;
  for (const int64_t count : rows) sizes.push_back(builder.build(count));
  return sizes;
}

}  // namespace hexcast
