#pragma once

#include <string>
#include <vector>

#include "base/settings.h"
#include "formats/torch/torch_file.h"

namespace hexcast {

// How a checkpoint that is already quantized holds its matrices.
class QuantizedFormat {
 public:
  static constexpr const char* kKey = "quantization_config";

  // From that section of a config.json. A method or an option that we lack is an Error that names it.
  explicit QuantizedFormat(const Settings& section);

  // Replaces each quantized module's tensors by its "weight" in floats, which are worked out a row at a time. The
  // scales of activations are dropped, since hexcast finds its own. `source` is for messages.
  void dequantize(SavedWeights& weights, const std::string& source) const;

 private:
  enum class Packing : uint8_t { Gptq, GptqV2, Awq, Rows };

  void read_compressed_tensors(const Settings& section);
  void read_block_sizes(const Settings& place, const std::string& key);

  Packing packing_ = Packing::Rows;
  std::vector<int64_t> block_sizes_;  // that the config names; a block's last one may be cut short
};

}  // namespace hexcast
