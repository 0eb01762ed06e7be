#include "models/huggingface/weight_files.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <set>

#include "base/json.h"
#include "models/huggingface/lora_adapter.h"
#include "models/huggingface/quantized_format.h"
#include "models/torch/meta_weights.h"

namespace hexcast {
namespace {

constexpr const char* kTorchIndex = "pytorch_model.bin.index.json";
// The first that a model has is read.
constexpr std::array kUsualFiles{"model.safetensors", "model.safetensors.index.json", "pytorch_model.bin",
                                 kTorchIndex,         "consolidated.00.pth",          "consolidated.safetensors"};

const char* usual_file(const ModelFiles& files) {
  const auto* found = std::ranges::find_if(kUsualFiles, [&](const char* name) { return files.has(name); });
  return found == kUsualFiles.end() ? nullptr : *found;
}

std::set<std::string> shards_in(const Settings& index) {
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

SavedWeights read_shards(ModelFiles& files, const std::string& index) {
  const std::set<std::string> names = shards_in(files.settings(index));
  for (const std::string& name : names) files.require(name);  // before the first long download
  SavedWeights all;
  for (const std::string& name : names) {
    SavedWeights shard = read_one_weight_file(files, name);
    all.tensors.merge(shard.tensors);
    all.foreign.merge(shard.foreign);
    all.foreign_values.merge(shard.foreign_values);
    if (!shard.tensors.empty()) {
      throw Error(fmt::format("the tensor {} is in {} and in another file too", shard.tensors.begin()->first,
                              files.describe(name)),
                  "check that the model's files come from one save");
    }
  }
  return all;
}

constexpr int kMostParts = 100;

std::string part_name(int part) { return fmt::format("consolidated.{:02}.pth", part); }

SavedWeights read_parts(ModelFiles& files) {
  int count = kMostParts;
  while (count > 1 && !files.has(part_name(count - 1))) --count;
  for (int part = 0; part < count; ++part) files.require(part_name(part));
  std::vector<SavedWeights> parts;
  parts.reserve(count);
  for (int part = 0; part < count; ++part) parts.push_back(read_one_weight_file(files, part_name(part)));
  return count == 1 ? parts.front() : join_model_parallel(parts, files.identity().location);
}

bool is_part(const std::string& name) {
  for (int part = 0; part < kMostParts; ++part) {
    if (name == part_name(part)) return true;
  }
  return false;
}

SavedWeights read_as_saved(ModelFiles& files, const std::string& file) {
  if (file.empty() && !has_usual_weights(files)) {
    throw Error(fmt::format("{} has neither {} nor {}, nor PyTorch weights under their usual names",
                            files.identity().location, kUsualFiles[0], kUsualFiles[1]),
                files.remedy_for_missing());
  }
  const std::string name = file.empty() ? usual_file(files) : file;
  if (name.ends_with(".index.json")) return read_shards(files, name);
  if (files.has(kTorchIndex) && name.starts_with("pytorch_model-")) return read_shards(files, kTorchIndex);
  return is_part(name) ? read_parts(files) : read_one_weight_file(files, name);
}

}  // namespace

SavedWeights read_one_weight_file(ModelFiles& files, const std::string& name) {
  if (!name.ends_with(".safetensors")) return read_torch_file(files.fetch(name));
  SavedWeights weights;
  weights.tensors = read_safetensors(files.fetch(name), &weights.foreign, &weights.foreign_values);
  return weights;
}

bool has_usual_weights(const ModelFiles& files) { return usual_file(files) != nullptr; }

SavedWeights read_weight_files(ModelFiles& files, const std::string& file) {
  // Both are checked before the long download.
  const Settings config = files.settings_if_any("config.json");
  std::optional<QuantizedFormat> format;
  if (config.has(QuantizedFormat::kKey))
    format.emplace(config.section(QuantizedFormat::kKey), read_text(files.fetch("config.json")));
  std::optional<LoraAdapter> adapter;
  if (has_adapter(files)) adapter.emplace(files);

  SavedWeights weights = read_as_saved(files, file);
  if (format) format->dequantize(weights, files.identity().location);
  if (adapter) adapter->merge_into(weights.tensors);
  return weights;
}

}  // namespace hexcast
