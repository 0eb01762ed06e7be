#pragma once

#include "base/json.h"
#include "models/encoder/pre_norm_layer.h"
#include "models/vision/vision_tower.h"

// Each family's encoder. It adds its own settings to `processor`, and returns its sizes.
namespace hexcast {

struct VisionParts {
  Settings config;     // the whole model's
  Settings published;  // its image processor's settings
  Settings outer;      // its processor's
  EncoderWeights& weights;
  int64_t width;  // of the decoder
  PictureLimits limits;
  OrderedJson processor;

  // The one of these that the tensor `name` follows.
  [[nodiscard]] std::string prefix(std::initializer_list<const char*> choices, const std::string& name) const;
  // Sets the filter and the normalization. The arguments are the family's defaults.
  void read_pixel_settings(int64_t resample, const Json& mean, const Json& deviation);
};

std::vector<Graph> build_smolvlm_vision(VisionParts& parts);
std::vector<Graph> build_gemma3_vision(VisionParts& parts);
std::vector<Graph> build_gemma4_vision(VisionParts& parts);
std::vector<Graph> build_qwen3_vision(VisionParts& parts);

void adapt_gemma3_decoder(const Settings& config, DecoderConfig& decoder);
void adapt_gemma4_decoder(const Settings& config, DecoderConfig& decoder);
void adapt_qwen3_decoder(const Settings& config, DecoderConfig& decoder);

}  // namespace hexcast
