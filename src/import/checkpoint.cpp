#include "import/checkpoint.h"

#include <fmt/format.h>

#include <set>
#include <utility>

#include "base/json.h"
#include "import/hf_config.h"
#include "import/hf_text.h"
#include "import/model_files.h"

namespace hexcast {
namespace {

constexpr const char* kSingleFile = "model.safetensors";
constexpr const char* kIndex = "model.safetensors.index.json";

std::set<std::string> weight_files(ModelFiles& files) {
  if (files.has(kSingleFile)) return {kSingleFile};
  if (!files.has(kIndex)) {
    const bool pickled = files.has("pytorch_model.bin") || files.has("pytorch_model.bin.index.json");
    throw Error(fmt::format("{} has neither {} nor {}", files.identity().location, kSingleFile, kIndex),
                pickled ? "load its pytorch_model.bin with transformers and call save_pretrained, which writes them"
                        : files.remedy_for_missing());
  }
  const Settings index = files.settings(kIndex);
  const Json& file_of_tensor = index.at("weight_map");
  const auto invalid = [&] { return index.invalid("weight_map", "an object that gives each tensor's file"); };
  if (!file_of_tensor.is_object()) throw invalid();
  std::set<std::string> names;
  for (const Json& name : file_of_tensor) {
    if (!name.is_string()) throw invalid();
    names.insert(name.get<std::string>());
  }
  return names;
}

WeightSet read_weights(ModelFiles& files) {
  const std::set<std::string> names = weight_files(files);
  for (const std::string& name : names) files.require(name);  // before the first long download
  TensorMap tensors;
  ForeignTypes foreign;
  for (const std::string& name : names) {
    TensorMap shard = read_safetensors(files.fetch(name), &foreign);
    tensors.merge(shard);
    if (!shard.empty()) {
      throw Error(
          fmt::format("the tensor {} is in {} and in another file too", shard.begin()->first, files.describe(name)),
          "check that the model's files come from one save");
    }
  }
  return {files.identity().location, std::move(tensors), std::move(foreign)};
}

// Tensors left over often mean that the config describes a smaller model than the weights do.
void mention_unused(const WeightSet& weights, Reporter& reporter) {
  std::vector<std::string> unused = weights.untaken();
  std::erase_if(unused, [](const std::string& name) {
    const bool copy_of_tied_table = name.starts_with(kHuggingFaceNames.head) && name.ends_with(".weight");
    return copy_of_tied_table || name.ends_with(".inv_freq");
  });
  if (unused.empty()) return;
  reporter.notice(fmt::format("config.json has no use for {} of the checkpoint's tensors, such as {}", unused.size(),
                              unused.front()));
}

}  // namespace

Checkpoint import_checkpoint(const std::string& model, Reporter& reporter) {
  const std::unique_ptr<ModelFiles> files = open_model_files(model, reporter);
  const DecoderConfig config = read_hf_config(files->settings("config.json"));
  ImportedText text = read_hf_text(*files, reporter);
  if (text.token_ids > config.vocabulary + config.rowless_tokens) {
    throw Error(fmt::format("{} has {} token ids, but the model's embedding has only {} rows (vocab_size)",
                            files->describe("tokenizer.json"), text.token_ids, config.vocabulary),
                "use the tokenizer that belongs to this model");
  }

  WeightSet weights = read_weights(*files);
  files->finish(ModelFiles::Fetched::Everything);
  Graph graph = build_decoder(config, hf_tensor_names(config, weights), weights);
  weights.check_finite(reporter);
  mention_unused(weights, reporter);
  return {.name = files->identity().name,
          .hub_id = files->identity().hub_id,
          .family = config.family,
          .parameters = weights.parameters_taken(),
          .max_context = config.max_context,
          .graph = std::move(graph),
          .text = std::move(text.assets)};
}

TextAssets import_text_assets(const std::string& model, Reporter& reporter) {
  const std::unique_ptr<ModelFiles> files = open_model_files(model, reporter);
  TextAssets assets = read_hf_text(*files, reporter).assets;
  files->finish(ModelFiles::Fetched::TextOnly);
  return assets;
}

}  // namespace hexcast
