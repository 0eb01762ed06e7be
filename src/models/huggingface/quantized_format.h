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

  // What the config says of every matrix. A last block may be cut short.
  struct Layout {
    static constexpr int64_t kWhole = INT32_MAX;
    std::vector<int64_t> block_rows{1, kWhole}, block_columns;  // the sizes that occur
    bool lists_groups = false;
    bool has_zero_points = false;
  };

 private:
  enum class Packing : uint8_t { Gptq, GptqV2, Awq, Rows };

  void read_compressed_tensors(const Settings& section);
  void read_blocks(const Settings& place, const std::string& key);

  Packing packing_ = Packing::Rows;
  Layout layout_;
};

}  // namespace hexcast
