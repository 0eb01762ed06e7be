#include "models/speech/whisper.h"

#include <fmt/format.h>

#include "graph/indexing.h"
#include "models/encoder/pre_norm_layer.h"
#include "models/huggingface/weight_files.h"
#include "models/speech/whisper_settings.h"

namespace hexcast {
namespace {

constexpr PreNormLayer::Names kWhisperNames{"self_attn_layer_norm",
                                            "self_attn.q_proj",
                                            "self_attn.k_proj",
                                            "self_attn.v_proj",
                                            "self_attn.out_proj",
                                            "final_layer_norm",
                                            "fc1",
                                            "fc2"};
constexpr double kWhisperEpsilon = 1e-5;

class WhisperBuilder {
 public:
  WhisperBuilder(const Settings& config, EncoderWeights& weights)
      : config_(config),
        weights_(weights),
        prefix_(weights.saved().contains("encoder.conv1.weight") ? "" : "model."),
        width_(config.count("d_model")),
        positions_(config.count("max_source_positions")) {
    for (const char* key : {"encoder_attention_heads", "decoder_attention_heads"}) {
      if (width_ % config.count(key) != 0) throw config.invalid(key, "a divisor of d_model");
    }
  }

  [[nodiscard]] std::string layers_name(const std::string& side) const { return prefix_ + side + ".layers."; }

  // It ends with the projections of the decoder's cross-attention, which then run once for a window.
  Graph encoder() {
    Builder builder;
    ValueId x = builder.input("log_mel", {1, 1, 2 * positions_, config_.count("num_mel_bins")}, DType::F32);
    x = builder.reshape(convolve(builder, "conv2", convolve(builder, "conv1", x, 1), 2), {1, positions_, width_});
    const ValueId places = weights_.constant(builder, prefix_ + "encoder.embed_positions.weight", {positions_, width_});
    builder.name_after(prefix_ + "encoder.embed_positions");
    x = builder.add(Op::Add, {x, places});
    for (int64_t index = 0; index < config_.count("encoder_layers"); ++index) {
      const PreNormLayer layer = layer_of(builder, "encoder", index);
      x = layer.mlp(layer.self_attention(x));
    }
    x = weights_.layer_norm(builder, prefix_ + "encoder.layer_norm", x, kWhisperEpsilon);
    for (int64_t index = 0; index < config_.count("decoder_layers"); ++index) {
      const PreNormLayer layer = layer_of(builder, "decoder", index);
      builder.graph().add_output(fmt::format("cross_keys_{}", index), layer.heads_of("encoder_attn.k_proj", x, false));
      builder.graph().add_output(fmt::format("cross_values_{}", index), layer.heads_of("encoder_attn.v_proj", x));
    }
    return pruned(builder.graph());
  }

  Graph decoder(int64_t context) {
    Builder builder;
    const ValueId token = builder.input("token", {1, 1}, DType::I64);
    const ValueId position = builder.input("position", {1, 1}, DType::I64);
    const ValueId mask = builder.input("mask", {1, 1, 1, context}, DType::F32);
    const std::vector<ValueId> past = cell_inputs(builder, "past", context - 1),
                               heard = cell_inputs(builder, "cross", positions_);

    const std::string part = prefix_ + "decoder.";
    const Shape table_shape{config_.count("vocab_size"), width_};
    const ValueId table = weights_.constant(builder, part + "embed_tokens.weight", table_shape);
    const ValueId places =
        weights_.constant(builder, part + "embed_positions.weight", {config_.count("max_target_positions"), width_});
    builder.name_after(part + "embedding");
    const ValueId word = builder.add(Op::Gather, {table, token}, {{"axis", 0}});
    ValueId x = builder.add(Op::Add, {word, builder.add(Op::Gather, {places, position}, {{"axis", 0}})});

    std::vector<Output> fresh;
    for (size_t index = 0; index < past.size() / 2; ++index) {
      const PreNormLayer layer = layer_of(builder, "decoder", static_cast<int64_t>(index));
      const ValueId in = layer.normed(layer.names.attention_norm, x);
      const ValueId k = layer.heads_of(layer.names.k, in, false), v = layer.heads_of(layer.names.v, in);
      fresh.insert(fresh.end(), {{fmt::format("new_keys_{}", index), k}, {fmt::format("new_values_{}", index), v}});
      x = layer.attend(layer.names.out,
                       {layer.heads_of(layer.names.q, in), builder.concat({past[2 * index], k}, 2),
                        builder.concat({past[2 * index + 1], v}, 2), mask},
                       x);
      const ValueId q = layer.heads_of("encoder_attn.q_proj", layer.normed("encoder_attn_layer_norm", x));
      x = layer.mlp(layer.attend("encoder_attn.out_proj", {q, heard[2 * index], heard[2 * index + 1]}, x));
    }
    x = weights_.layer_norm(builder, part + "layer_norm", x, kWhisperEpsilon);
    const bool is_tied = config_.flag("tie_word_embeddings") &&
                         (!weights_.saved().contains("proj_out.weight") ||
                          weights_.saved().are_equal("proj_out.weight", part + "embed_tokens.weight"));
    const ValueId head = is_tied ? table : weights_.constant(builder, "proj_out.weight", table_shape);
    builder.name_after("proj_out");
    builder.graph().add_output("logits", builder.add(Op::Linear, {x, head}));
    for (const auto& [name, value] : fresh) builder.graph().add_output(name, value);
    return pruned(builder.graph());
  }

 private:
  PreNormLayer layer_of(Builder& builder, const std::string& side, int64_t index) {
    return {builder,
            weights_,
            fmt::format("{}{}.", layers_name(side), index),
            kWhisperNames,
            config_.count(side + "_attention_heads"),
            config_.count(side + "_ffn_dim"),
            kWhisperEpsilon,
            gelu_of(config_, "activation_function", "gelu"),
            false};
  }

  ValueId convolve(Builder& builder, const std::string& name, ValueId x, int64_t stride) {
    const std::string part = prefix_ + "encoder." + name;
    const Shape image = builder.shape(x);
    const ValueId filter = weights_.filter(builder, part, {width_, image[3], 3});
    const ValueId bias = weights_.constant(builder, part + ".bias", {width_});
    Attributes attributes = Window({1, 3}, {1, stride}, {1, 1}, {0, 1}, {1, image[2] / stride}).attributes();
    attributes["groups"] = 1;
    builder.name_after(part);
    return builder.add(Op::Gelu, {builder.add(Op::Conv, {x, filter, bias}, attributes)});
  }

  std::vector<ValueId> cell_inputs(Builder& builder, std::string_view kind, int64_t cells) const {
    const int64_t heads = config_.count("decoder_attention_heads");
    std::vector<ValueId> inputs;
    for (int64_t i = 0; i < 2 * config_.count("decoder_layers"); ++i) {
      inputs.push_back(builder.input(fmt::format("{}_{}_{}", kind, i % 2 == 0 ? "keys" : "values", i / 2),
                                     {1, heads, cells, width_ / heads}, DType::F32));
    }
    return inputs;
  }

  const Settings& config_;
  EncoderWeights& weights_;
  std::string prefix_;
  int64_t width_, positions_;
};

}  // namespace

bool SpeechCheckpoint::is_at(const ModelPlace& place) {
  return place.file.empty() && place.files->settings_if_any("config.json").text("model_type", "") == "whisper";
}

SpeechCheckpoint SpeechCheckpoint::read(ModelFiles& files, Reporter& reporter) {
  // Half a minute of speech seldom has more tokens.
  constexpr int64_t kUsualContext = 160;
  const Settings config = whisper_config(files);
  SpeechCheckpoint model;
  Reporter of_sampling;  // a language model's notices do not apply
  model.tokenizer_json = read_hf_text(files, of_sampling).assets.tokenizer_json;
  model.processor_json = whisper_processor(files, config, model.tokenizer_json);

  SavedWeights saved = read_weight_files(files);
  EncoderWeights weights(WeightSet(files.identity().location, std::move(saved.tensors), std::move(saved.foreign)));
  files.finish(ModelFiles::Fetched::Everything);
  WhisperBuilder builder(config, weights);
  model.encoder = builder.encoder();
  const int64_t context = config.count("max_target_positions");
  if (context > kUsualContext) model.decoder.push_back(builder.decoder(kUsualContext));
  model.decoder.push_back(builder.decoder(context));
  for (const char* side : {"encoder", "decoder"}) refuse_unused_layers(weights.saved(), builder.layers_name(side));
  weights.saved().check_finite(reporter);
  model.parameters = weights.saved().parameters_taken();
  return model;
}

}  // namespace hexcast
