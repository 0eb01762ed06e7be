#include "models/torch/torch_design.h"

#include <fmt/format.h>

#include "base/json.h"
#include "formats/file_kind.h"
#include "models/huggingface/hf_config.h"
#include "models/torch/meta_params.h"
#include "models/torch/meta_weights.h"

namespace hexcast {
namespace {

constexpr const char* kParams = "params.json";
constexpr const char* kConfig = "config.json";

bool is_hf_config(const Settings& file) { return file.has("model_type") && !file.has("dim"); }

class DesignFinder {
 public:
  DesignFinder(const ModelSource& source, const WeightSet& weights, Reporter& reporter)
      : source_(source),
        weights_(weights),
        reporter_(reporter),
        meta_names_(weights.contains("layers.0.attention.wq.weight")),
        names_(meta_names_ ? kMetaNames : hf_tensor_names({}, weights)) {
    if (weights.contains(fmt::format("{}.0.{}.weight", names_.layers, names_.attention_norm))) return;
    if (weights.untaken().empty())
      throw Error(fmt::format("{} holds no tensors", weights.source()), "download the weights again");
    throw Error(fmt::format("the tensors in {} have neither Meta's names nor Hugging Face's: one is called {}",
                            weights.source(), weights.untaken().at(0)),
                "give a whole language model, with layers.N.attention.wq or model.layers.N.self_attn.q_proj");
  }

  Design find(ModelFiles& beside, const std::optional<Settings>& model_args) {
    const Settings file = choose_file(beside, model_args);
    Design design{is_hf_config(file) ? from_config(file) : from_params(file), names_, file.source()};
    if (!meta_names_) design.names = hf_tensor_names(design.config, weights_);
    if (meta_names_ || !is_hf_config(file)) {
      design.config.tied_head = !has(names_.head) || !has(names_.embedding);
    }
    if (model_args) hold_against(*model_args, design);
    return design;
  }

 private:
  [[nodiscard]] bool has(std::string_view part) const { return weights_.contains(fmt::format("{}.weight", part)); }
  [[nodiscard]] std::string table() const {
    return fmt::format("{}.weight", has(names_.embedding) || !has(names_.head) ? names_.embedding : names_.head);
  }

  [[nodiscard]] bool fits(const Settings& file) const {
    const Tensor* embedding = weights_.find(table());
    const auto has_layer = [&](int64_t layer) {
      return has(fmt::format("{}.{}.{}", names_.layers, layer, names_.attention_norm));
    };
    const int64_t layers = file.count(is_hf_config(file) ? "num_hidden_layers" : "n_layers", 0);
    return embedding != nullptr && file.at(is_hf_config(file) ? "hidden_size" : "dim") == embedding->columns() &&
           has_layer(layers - 1) && !has_layer(layers);
  }

  std::optional<Settings> config_of_like(bool required) {
    if (source_.like.empty()) return std::nullopt;
    const std::unique_ptr<ModelFiles> like = open_model_files(source_.like, reporter_);
    if (!like->has(kConfig) && !required) return std::nullopt;
    return like->settings(!like->has(kConfig) && like->has(kParams) ? kParams : kConfig);
  }

  Settings choose_file(ModelFiles& beside, const std::optional<Settings>& model_args) {
    if (!source_.params.empty()) {
      refuse_lfs_pointer(source_.params);
      return {read_json(source_.params), source_.params};
    }
    for (const char* name : {meta_names_ ? kParams : kConfig, meta_names_ ? kConfig : kParams}) {
      if (!beside.has(name)) continue;
      Settings file = beside.settings(name);
      if (source_.like.empty() || fits(file)) return file;
      reporter_.notice(fmt::format("{} does not fit the weights, so --like gives the sizes", file.source()));
    }
    if (std::optional<Settings> config = config_of_like(true)) return *config;
    if (model_args) return *model_args;
    throw Error(
        fmt::format("{} has no params.json or config.json to give the sizes of the model", beside.identity().location),
        "put one there, or give --params FILE, or --like HUB_ID to use that model's");
  }

  DecoderConfig from_params(const Settings& file) {
    const std::optional<Settings> like = config_of_like(false);
    DecoderConfig config =
        read_meta_params(file, weights_.rows_of(table()),
                         like && file.flag("use_scaled_rope") ? read_hf_config(*like).rope : Rope(), reporter_);
    if (like) config.max_context = static_cast<int32_t>(like->count("max_position_embeddings", config.max_context));
    config.adjacent_pairs = config.adjacent_pairs && meta_names_;
    return config;
  }

  // A config.json does not say how a conversion to Meta's names left the rotary pairs, so the usual order is taken.
  [[nodiscard]] DecoderConfig from_config(const Settings& file) const {
    DecoderConfig config = read_hf_config(file);
    if (!meta_names_) return config;
    if (config.post_norms) throw file.unsupported("model_type", "use this family's Hugging Face weights, or a GGUF");
    config.fused_qkv = config.fused_mlp = false;
    config.adjacent_pairs = !config.family.starts_with("qwen");
    return config;
  }

  // No tensor's shape shows the number of heads.
  void hold_against(const Settings& model_args, Design& design) const {
    DecoderConfig& config = design.config;
    if (const int64_t heads = model_args.count("n_heads", config.heads); heads != config.heads) {
      throw Error(fmt::format("{} gives {} heads, but {} was trained with {}", design.source, config.heads,
                              weights_.source(), heads),
                  "use the params.json that belongs to this model");
    }
    config.max_context = static_cast<int32_t>(model_args.count("max_seq_len", config.max_context));
  }

  const ModelSource& source_;
  const WeightSet& weights_;
  Reporter& reporter_;
  bool meta_names_;
  TensorNames names_;
};

}  // namespace

Design find_design(const ModelSource& source, ModelFiles& beside, const WeightSet& weights,
                   const std::optional<Settings>& model_args, Reporter& reporter) {
  return DesignFinder(source, weights, reporter).find(beside, model_args);
}

}  // namespace hexcast
