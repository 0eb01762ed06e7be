#include "models/vision/vision_tower.h"

#include <algorithm>
#include <array>

#include "models/huggingface/hf_config.h"
#include "models/huggingface/weight_files.h"
#include "models/vision/designs.h"

namespace hexcast {
namespace {

struct VisionFamily {
  std::string_view model_type;
  std::vector<Graph> (*build)(VisionParts& parts);
  void (*adapt)(const Settings& config, DecoderConfig& decoder) = nullptr;
};
constexpr auto kVisionFamilies = std::to_array<VisionFamily>({
    {"idefics3", build_smolvlm_vision},
    {"smolvlm", build_smolvlm_vision},
    {"gemma3", build_gemma3_vision, adapt_gemma3_decoder},
    {"gemma4", build_gemma4_vision, adapt_gemma4_decoder},
    {"qwen3_vl", build_qwen3_vision, adapt_qwen3_decoder},
    {"qwen3_5", build_qwen3_vision, adapt_qwen3_decoder},
});

const VisionFamily* find_vision_family(const Settings& config) {
  const auto* found = std::ranges::find(kVisionFamilies, config.text("model_type", ""), &VisionFamily::model_type);
  return found != kVisionFamilies.end() ? found : nullptr;
}

// transformers 5 saves them inside the processor's.
Settings image_settings(ModelFiles& files) {
  const Settings nested = files.settings_if_any("processor_config.json").section("image_processor");
  return nested.all().empty() ? files.settings_if_any("preprocessor_config.json") : nested;
}

Json by_channel(const Settings& file, const std::string& key, const Json& usual) {
  const Json given = file.has(key) ? file.at(key) : usual;
  Json numbers = given.is_number() ? Json{given, given, given} : given;
  const auto is_fit = [&](const Json& number) { return number.is_number() && (number > 0 || key == "image_mean"); };
  if (numbers.is_array() && numbers.size() == 3 && std::all_of(numbers.begin(), numbers.end(), is_fit)) return numbers;
  throw file.invalid(key, "a number for each of three channels");
}

}  // namespace

std::string VisionParts::prefix(std::initializer_list<const char*> choices, const std::string& name) const {
  const auto* found =
      std::ranges::find_if(choices, [&](const char* start) { return weights.saved().contains(start + name); });
  if (found != choices.end()) return *found;
  throw Error(
      "the vision encoder's tensor " + (*choices.begin() + name) + " is missing from " + weights.saved().source(),
      "use the whole checkpoint, or compile the language model alone with --no-vision");
}

void VisionParts::read_pixel_settings(int64_t resample, const Json& mean, const Json& deviation) {
  if (!published.flag("do_resize", true)) throw published.unsupported("do_resize", "use a processor that resizes");
  processor["resample"] = resample = published.integer("resample", resample);
  if (resample < 1 || resample > 3) throw published.unsupported("resample", "use Lanczos, bilinear or bicubic: 1 to 3");
  processor["rescale_factor"] =
      published.flag("do_rescale", true) ? published.positive("rescale_factor", 1 / 255.0) : 1;
  const bool normalizes = published.flag("do_normalize", true);
  processor["mean"] = normalizes ? by_channel(published, "image_mean", mean) : Json{0, 0, 0};
  processor["std"] = normalizes ? by_channel(published, "image_std", deviation) : Json{1, 1, 1};
}

bool has_vision_tower(const ModelSource& source, const ModelPlace& place) {
  ModelFiles& files = *place.files;
  return !source.text_only && source.params.empty() && place.file.empty() &&
         find_vision_family(files.settings_if_any("config.json")) != nullptr && !image_settings(files).all().empty();
}

bool is_vision_tensor(std::string_view name) {
  if (name.starts_with("model.")) name.remove_prefix(name.find('.') + 1);
  constexpr std::array kParts{"vision_model.",          "connector.", "vision_tower.",
                              "multi_modal_projector.", "visual.",    "embed_vision."};
  return std::ranges::any_of(kParts, [&](const char* part) { return name.starts_with(part); });
}

void prepare_for_pictures(const Settings& config, DecoderConfig& decoder) {
  if (const auto adapt = find_vision_family(config)->adapt) adapt(config, decoder);
}

VisionTower read_vision_tower(ModelFiles& files, PictureLimits limits, Reporter& reporter) {
  const Settings config = files.settings("config.json");
  SavedWeights saved = read_weight_files(files);
  std::erase_if(saved.tensors, [](const auto& each) { return !is_vision_tensor(each.first); });
  std::erase_if(saved.foreign, [](const auto& each) { return !is_vision_tensor(each.first); });
  EncoderWeights weights(WeightSet(files.identity().location, std::move(saved.tensors), std::move(saved.foreign)));
  VisionParts parts{config,  image_settings(files),        files.settings_if_any("processor_config.json"),
                    weights, read_hf_config(config).width, limits};
  VisionTower tower{.sizes = find_vision_family(config)->build(parts)};
  weights.saved().check_finite(reporter);
  tower.parameters = weights.saved().parameters_taken();
  parts.processor["asked_side"] = limits.side;
  tower.processor_json = parts.processor.dump();
  return tower;
}

}  // namespace hexcast
