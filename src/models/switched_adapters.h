#pragma once

#include "models/decoder_builder.h"
#include "models/huggingface/lora_adapter.h"
#include "models/model_source.h"

namespace hexcast {

// The adapters that a ModelSource names, on their way into its graph.
class SwitchedAdapters {
 public:
  // Fetches them. One that names another base is an Error.
  SwitchedAdapters(const ModelSource& source, const ModelFiles& base, Reporter& reporter);

  // `graph` was built from the other three.
  void add_to(Graph& graph, const DecoderConfig& config, const TensorNames& names, const WeightSet& weights) const;

 private:
  std::map<std::string, LoraAdapter> adapters_;
};

}  // namespace hexcast
