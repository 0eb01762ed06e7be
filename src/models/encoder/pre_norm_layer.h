#pragma once

#include "base/settings.h"
#include "models/encoder/encoder_weights.h"

namespace hexcast {

// The parts of a transformer layer that norms before each branch, as Whisper's and the vision encoders' do.
struct PreNormLayer {
  struct Names {
    const char *attention_norm, *q, *k, *v, *out, *mlp_norm, *up, *down;
  };

  // Each takes and gives the residual stream, [1, T, width].
  [[nodiscard]] ValueId self_attention(ValueId x) const;
  [[nodiscard]] ValueId mlp(ValueId x) const;

  // For other kinds of attention. Heads are [1, heads, T, size].
  [[nodiscard]] ValueId normed(const std::string& name, ValueId x) const;
  [[nodiscard]] ValueId heads_of(const std::string& name, ValueId x, bool has_bias = true) const;
  // Attends with (q, k, v, mask), projects the heads back by `out`, and adds them to the stream.
  [[nodiscard]] ValueId attend(const std::string& out, std::vector<ValueId> operands, ValueId x) const;

  Builder& builder;
  EncoderWeights& weights;
  std::string part;  // what its tensors' names start with
  Names names;
  int64_t heads;
  int64_t mlp_width;
  double epsilon;
  Attributes gelu;
  bool has_key_bias = true;
};

// For Op::Gelu, from a config's name of an activation. Any other is an Error.
Attributes gelu_of(const Settings& config, const std::string& key, const std::string& usual);

}  // namespace hexcast
