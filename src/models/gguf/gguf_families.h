#pragma once

#include "models/decoder_builder.h"
#include "models/gguf/gguf_keys.h"

// Each architecture's own keys, which are read after those that all share.
namespace hexcast::gguf {

void read_llama(const Keys& keys, DecoderConfig& decoder);
void read_phi3(const Keys& keys, DecoderConfig& decoder);
void read_smollm3(const Keys& keys, DecoderConfig& decoder);
void read_granite(const Keys& keys, DecoderConfig& decoder);
void read_minicpm(const Keys& keys, DecoderConfig& decoder);
void read_glm(const Keys& keys, DecoderConfig& decoder);
void read_gemma3(const Keys& keys, DecoderConfig& decoder);
void read_lfm2(const Keys& keys, DecoderConfig& decoder);
void read_gemma4(const Keys& keys, DecoderConfig& decoder);
void read_qwen35(const Keys& keys, DecoderConfig& decoder);

// Up to a window's length it makes no difference whether there is one, or in which layers.
void hold_within_window(DecoderConfig& decoder, int64_t window);

// All but its layers.
DeltaConfig delta_sizes(const Keys& keys);

}  // namespace hexcast::gguf
