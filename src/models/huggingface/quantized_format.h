#pragma once

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/settings.h"
#include "formats/torch/torch_file.h"
#include "text/pattern.h"

namespace hexcast {

class QuantizedModule;

// How a checkpoint that is already quantized holds its matrices.
class QuantizedFormat {
 public:
  static constexpr const char* kKey = "quantization_config";

  // From that section of a config.json. A method or an option that we lack is an Error that names it.
  // The whole file's text gives the order of its patterns, which a mere check can do without.
  explicit QuantizedFormat(const Settings& section, std::string_view config_text = {});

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
  enum class Packing : uint8_t { Gptq, GptqV2, Awq, Rows, Gemma };

  void read_compressed_tensors(const Settings& section);
  void read_blocks(const Settings& place, const std::string& key);
  void read_gemma(const Settings& section, std::string_view config_text);
  [[nodiscard]] int64_t bits_of_module(std::string_view module) const;
  [[nodiscard]] bool marks_a_module(std::string_view part) const;
  [[nodiscard]] Tensor weight_of(QuantizedModule module, std::string_view name, const std::string& marker) const;

  Packing packing_ = Packing::Rows;
  Layout layout_;
  // Of the method gemma, whose tensors do not tell 2 bits from 4.
  int64_t usual_bits_ = 0;
  std::vector<std::pair<text::Pattern, int64_t>> module_bits_;
};

}  // namespace hexcast
