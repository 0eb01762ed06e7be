#pragma once

#include <optional>
#include <set>

#include "base/settings.h"
#include "formats/safetensors.h"

namespace hexcast {

// What one or more files of weights hold.
struct SavedWeights {
  TensorMap tensors;
  ForeignTypes foreign;
  std::optional<Settings> model_args;  // the sizes that llama2.c saves beside the weights
  TensorMap foreign_values;            // see read_safetensors
  std::set<std::string> spare;         // tensors that change nothing if the model has no use for them
};

// Maps an archive that torch.save wrote. Nothing in it is run, and no weight is read yet.
SavedWeights read_torch_file(const fs::path& path);

}  // namespace hexcast
