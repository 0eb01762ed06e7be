#pragma once

#include "models/decoder_builder.h"
#include "models/model_place.h"

namespace hexcast {

// A vision-language model's encoder, up to the rows that its decoder reads.
struct VisionTower {
  int64_t parameters = 0;
  std::string processor_json;  // for an ImageProcessor
  std::vector<Graph> sizes;
};

// Whether the model is of such a family, and has its processor's settings.
bool has_vision_tower(const ModelSource& source, const ModelPlace& place);
bool is_vision_tensor(std::string_view name);
// Gives the decoder what its family does differently for a picture's rows. `config` is the model's config.json.
void prepare_for_pictures(const Settings& config, DecoderConfig& decoder);

// What bounds a picture.
struct PictureLimits {
  int32_t context;
  int64_t side = 0;  // --size, or 0 for the model's own
};
VisionTower read_vision_tower(ModelFiles& files, PictureLimits limits, Reporter& reporter);

}  // namespace hexcast
