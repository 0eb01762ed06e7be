#pragma once

#include <string>

#include "formats/torch/torch_file.h"
#include "hub/model_files.h"

namespace hexcast {

// Whether the model has weights under one of the names that transformers or Meta give them.
bool has_usual_weights(const ModelFiles& files);

// Fetches and maps those weights. With a `file`, that PyTorch file instead, and the others of its set if it is a
// shard or a model-parallel part. Quantized weights come as floats, and an adapter is merged in.
SavedWeights read_weight_files(ModelFiles& files, const std::string& file = "");
// One safetensors or PyTorch file, by itself.
SavedWeights read_one_weight_file(ModelFiles& files, const std::string& name);

}  // namespace hexcast
