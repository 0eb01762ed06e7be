#include "models/checkpoint.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <utility>

#include "models/gguf/gguf_choice.h"
#include "models/gguf/gguf_config.h"
#include "models/gguf/gguf_model.h"
#include "models/huggingface/hf_config.h"
#include "models/huggingface/weight_files.h"
#include "models/model_place.h"
#include "models/switched_adapters.h"
#include "models/tokenizer_fit.h"
#include "models/torch/meta_weights.h"
#include "models/torch/torch_design.h"
#include "models/vision/vision_tower.h"

namespace hexcast {
namespace {

// Tables that a model can work out for itself, and a tied head that is saved all the same.
std::vector<std::string> unused_weights(const WeightSet& weights, const TensorNames& names) {
  constexpr std::array kTables{
      ".inv_freq", "rope.freqs",  "freqs_cos",   "freqs_sin",         "freqs_cis",
      ".mask",     ".cos_cached", ".sin_cached", "rope_freqs.weight", "rope_factors_long.weight"};
  std::vector<std::string> unused = weights.untaken();
  std::erase_if(unused, [&](const std::string& name) {
    return name == fmt::format("{}.weight", names.head) ||
           std::ranges::any_of(kTables, [&](const char* ending) { return name.ends_with(ending); });
  });
  return unused;
}

// Gemma 4 is published with them, though its last layers have no keys and values of their own.
bool is_of_a_borrowed_cache(const std::string& name, const Design& design) {
  const auto& [config, names, source] = design;
  for (int64_t layer = config.layers - config.borrowing_layers; layer < config.layers; ++layer) {
    for (const std::string_view part : {names.k, names.v, names.k_norm}) {
      if (name == fmt::format("{}.{}.{}.weight", names.layers, layer, part)) return true;
    }
  }
  return false;
}

class Importer {
 public:
  Importer(const ModelSource& source, ModelPlace place, Reporter& reporter, const OutlineCheck& check)
      : source_(source),
        reporter_(reporter),
        check_(check),
        place_(std::move(place)),
        adapters_(source, *place_.files, reporter) {}

  Checkpoint run() {
    if (place_.kind == FileKind::Gguf) return from_gguf();
    const bool is_described = place_.file.empty() && source_.params.empty() && files().has("config.json");
    const bool has_other_sizes = !source_.params.empty() || !source_.like.empty() || files().has("params.json");
    return is_described || (place_.file.empty() && !has_other_sizes) ? from_hugging_face() : from_loose_weights();
  }

 private:
  [[nodiscard]] ModelFiles& files() const { return *place_.files; }

  Checkpoint from_hugging_face() {
    Design design{read_hf_config(files().settings("config.json")), {}, files().describe("config.json")};
    const bool sees = has_vision_tower(source_, place_);
    if (sees) prepare_for_pictures(files().settings("config.json"), design.config);
    checkpoint_.sees = sees;
    outline(design, source_.text_source() == source_.model);
    SavedWeights saved = read_weight_files(files());
    spare_ = saved.spare;
    if (sees || source_.text_only)
      std::erase_if(saved.tensors, [](const auto& each) { return is_vision_tensor(each.first); });
    // Qwen3.5's layer that predicts a second token, and Gemma 4's ears.
    std::erase_if(saved.tensors, [](const auto& each) {
      return std::ranges::any_of(std::array{"mtp.", "model.audio_tower.", "model.embed_audio."},
                                 [&](const char* start) { return each.first.starts_with(start); });
    });
    WeightSet weights(files().identity().location, std::move(saved.tensors), std::move(saved.foreign));
    design.names = hf_tensor_names(design.config, weights);
    if (weights.contains("tok_embeddings.weight")) design = find_design(source_, files(), weights, {}, reporter_);
    return build(design, weights);
  }

  Checkpoint from_loose_weights() {
    SavedWeights saved = read_weight_files(files(), place_.file);
    spare_ = saved.spare;
    WeightSet weights(place_.file.empty() ? files().identity().location : source_.model, std::move(saved.tensors),
                      std::move(saved.foreign));
    Design design = find_design(source_, files(), weights, saved.model_args, reporter_);
    // Sizes from another model would otherwise be blamed on the tokenizer.
    weights.set_config_source(design.source);
    const std::string table = fmt::format("{}.weight", design.names.embedding);
    if (weights.contains(table)) weights.take(table, {design.config.vocabulary, design.config.width});
    outline(design, false);
    return build(design, weights);
  }

  Checkpoint from_gguf() {
    if (!source_.params.empty()) {
      throw UsageError(fmt::format("{} is a GGUF file, which gives its own sizes", source_.model),
                       "leave out --params");
    }
    const std::vector<GgufFile> parts = fetch_gguf_parts(files(), place_.file);
    const Settings& metadata = parts.front().metadata();
    check_gguf_architecture(metadata);
    WeightSet weights = read_gguf_weights(parts);
    Design design{read_gguf_config(metadata, weights), {}, "its metadata"};
    design.names = gguf_tensor_names(design.config);
    weights.set_config_source(design.source);
    outline(design, source_.text_source() == source_.model);
    return build(design, weights);
  }

  // All but the weights.
  void outline(const Design& design, bool tokenizer_is_its_own) {
    checkpoint_.name = files().identity().name;
    checkpoint_.hub_id = source_.has_companions() ? "" : files().identity().hub_id + place_.tag;
    checkpoint_.hub_commit = source_.has_companions() ? "" : files().identity().hub_commit;
    checkpoint_.context_reason = design.config.context_reason;
    checkpoint_.family = design.config.family;
    checkpoint_.max_context = design.config.max_context;
    if (check_) check_(checkpoint_);
    FoundText found = read_text_of(source_, &place_, reporter_);
    check_tokenizer(found, design.config, tokenizer_is_its_own);
    checkpoint_.text_source = found.source;
    checkpoint_.text = std::move(found.text.assets);
  }

  // A model may pad far more than usual, so for its own tokenizer open_checkpoint has the last word.
  void check_tokenizer(const FoundText& found, const DecoderConfig& config, bool is_its_own) const {
    const int64_t ids = found.text.token_ids;
    const std::optional<Error> misfit = tokenizer_misfit(found.source, ids, config.vocabulary, config.rowless_tokens);
    if (!misfit) return;
    if (ids > config.vocabulary || !is_its_own) throw Error(*misfit);
    reporter_.notice(fmt::format("warning: {}; check that it belongs to this model", misfit->cause()));
  }

  // Tensors left over often mean that the config describes a smaller model than the weights do.
  void judge_unused(const Design& design, const WeightSet& weights) const {
    std::vector<std::string> unused = unused_weights(weights, design.names);
    std::erase_if(
        unused, [&](const std::string& name) { return spare_.contains(name) || is_of_a_borrowed_cache(name, design); });
    if (unused.empty()) return;
    const auto in_layer =
        std::ranges::find_if(unused, [&](const std::string& name) { return name.starts_with(design.names.layers); });
    const std::string cause =
        fmt::format("{} has no use for {} of the tensors in {}, such as {}", design.source, unused.size(),
                    weights.source(), in_layer != unused.end() ? *in_layer : unused[0]);
    if (in_layer != unused.end()) {
      throw Error(cause, "check that the sizes and the weights come from the same model, of a family that hexcast has");
    }
    reporter_.notice(cause);
  }

  // Where both are saved, their values decide, as in transformers 5.
  void settle_tying(Design& design, const WeightSet& weights) const {
    const std::string table = fmt::format("{}.weight", design.names.embedding);
    const std::string head = fmt::format("{}.weight", design.names.head);
    if (!weights.contains(table) || !weights.contains(head)) return;
    const bool was_tied = std::exchange(design.config.tied_head, weights.are_equal(table, head));
    if (was_tied && !design.config.tied_head)
      reporter_.notice(
          fmt::format("{} ties the head to the embedding, but {} differs, and is used", design.source, head));
  }

  Checkpoint build(Design& design, WeightSet& weights) {
    files().finish(ModelFiles::Fetched::Everything);
    DecoderConfig& config = design.config;
    settle_tying(design, weights);
    checkpoint_.graph = build_decoder(config, design.names, weights);
    adapters_.add_to(checkpoint_.graph, config, design.names, weights);
    if (design.names.q == kMetaNames.q) {
      DecoderConfig other = config;
      other.adjacent_pairs = !config.adjacent_pairs;
      checkpoint_.other_rotary_order = build_decoder(other, design.names, weights);
    }
    judge_unused(design, weights);
    weights.check_finite(reporter_);
    checkpoint_.parameters = weights.parameters_taken();
    return std::move(checkpoint_);
  }

  const ModelSource& source_;
  Reporter& reporter_;
  const OutlineCheck& check_;
  ModelPlace place_;
  SwitchedAdapters adapters_;
  Checkpoint checkpoint_;
  std::set<std::string> spare_;
};

}  // namespace

Checkpoint import_checkpoint(const ModelSource& source, ModelPlace place, Reporter& reporter,
                             const OutlineCheck& check) {
  return Importer(source, std::move(place), reporter, check).run();
}

TextAssets import_text_assets(const ModelSource& source, Reporter& reporter) {
  return read_text_of(source, nullptr, reporter).text.assets;
}

}  // namespace hexcast
