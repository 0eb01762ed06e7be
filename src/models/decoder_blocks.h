#pragma once

#include "models/decoder_weights.h"

namespace hexcast {

// Adds the blocks other than attention to a decoder's graph.
class DecoderBlocks : public DecoderWeights {
 public:
  using DecoderWeights::DecoderWeights;

 protected:
  ValueId gated_mlp(std::string name, int64_t layer, ValueId x, int64_t inner);
  ValueId mixture(std::string name, int64_t layer, ValueId x);
  ValueId gated_conv(std::string name, int64_t layer, ValueId x);
  ValueId gated_delta(std::string name, int64_t layer, ValueId x);
  // The lookup for all layers, and one layer's block. `in` holds its inputs up to per_layer::Rows.
  ValueId per_layer_rows(ValueId tokens);
  ValueId per_layer_input(std::string name, int64_t layer, std::vector<ValueId> in);

 private:
  std::vector<float> conv_taps(const std::string& name, int64_t width, int64_t taps, int64_t first, int64_t count);
  Part expert_matrices(int64_t layer, size_t input);
};

}  // namespace hexcast
