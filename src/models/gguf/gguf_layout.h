#pragma once

#include "base/settings.h"
#include "formats/safetensors.h"

namespace hexcast {

// Undoes what llama.cpp's converter does to a DeltaNet's tensors, and drops the layers that predict further tokens.
// A tensor that is missing or misshapen is left for the builder to name.
void restore_gguf_layout(const Settings& metadata, TensorMap& tensors);

}  // namespace hexcast
