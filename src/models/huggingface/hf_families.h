#pragma once

#include "base/settings.h"
#include "models/decoder_builder.h"

// What each family's config.json says beyond a Llama's.
namespace hexcast::hf {

using Reader = void(const Settings& file, DecoderConfig& decoder);
Reader read_mistral, read_qwen, read_qwen3_moe, read_qwen3_5, read_phi3, read_smollm3, read_minicpm, read_glm;
Reader read_granite, read_granite_moe, read_granite4, read_gemma3, read_gemma4, read_lfm2, read_lfm2_moe;

}  // namespace hexcast::hf
