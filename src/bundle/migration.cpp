#include "bundle/migration.h"

#include <fmt/format.h>

#include "base/json.h"
#include "bundle/layout.h"
#include "formats/safetensors.h"

namespace hexcast {

void migrate_manifest(Json& manifest) {
  manifest.emplace("takes_tensors", manifest["family"] == kOnnxFamily);
  const bool is_decoder = manifest["takes_tensors"] != true;
  manifest.emplace("component", is_decoder ? "decoder" : manifest.contains("pooling") ? "encoder" : "network");
  for (const char* list : {"further_components", "widened", "cpu_layer_errors", "inner_errors"})
    manifest.emplace(list, Json::array());
  manifest.emplace("cpu_bits", manifest["quant"] == kFp16.name ? 32 : 16);
  manifest.emplace("dimension_names", Json::object());
  for (Json& target : manifest["targets"]) {
    if (!target.is_object()) continue;
    target.emplace("layer_errors", Json::array());
    target.emplace("input_ranges", Json::object());
  }
}

std::vector<HeldSample> held_samples(const Bundle& bundle) {
  if (!bundle.has(bundle_file::kReferenceOutputs)) return {};
  const TensorMap stored = read_safetensors(bundle.file(bundle_file::kReferenceOutputs));
  const auto copies = [&](const std::string& stem) {
    std::vector<Tensor> found;
    while (stored.contains(stem + std::to_string(found.size())))
      found.push_back(stored.at(stem + std::to_string(found.size())).copy());
    return found;
  };
  std::vector<HeldSample> samples;
  for (size_t size = 0; size < bundle.sizes().size(); ++size) {
    for (size_t index = 0; stored.contains(fmt::format("{}.{}.input0", size, index)); ++index)
      samples.push_back(
          {size, copies(fmt::format("{}.{}.input", size, index)), copies(fmt::format("{}.{}.output", size, index))});
  }
  return samples;
}

}  // namespace hexcast
