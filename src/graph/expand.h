#pragma once

#include <map>

#include "graph/builder.h"

namespace hexcast {

enum class Sight : uint8_t { Causal, Bidirectional };

// What blocks share while they are written in plain ops, for one text of a fixed length.
class Expansion {
 public:
  Expansion(Builder& into, const Graph& decoder, ValueId is_token, Sight sight)
      : builder(into), length(into.shape(is_token)[1]), decoder_(decoder), is_token_(is_token), sight_(sight) {}

  // `heads` is [1, heads, T, size], and `table` the result of one of the decoder's RotaryAngles.
  ValueId with_rope(ValueId heads, ValueId table);
  // Additive.
  ValueId mask(int64_t window);

  Builder& builder;
  int64_t length;
  std::map<ValueId, std::pair<ValueId, ValueId>> keys_and_values;  // by the result of the decoder's node

 private:
  const Graph& decoder_;
  ValueId is_token_;
  Sight sight_;
  std::map<ValueId, std::pair<ValueId, ValueId>> rope_tables_;  // cosines, and sines with the sign of each half
  std::map<int64_t, ValueId> masks_;
};

// For the table of blocks. `in` holds the node's inputs, as the builder's values.
ValueId expand_attention(Expansion& expansion, const Node& node, const std::vector<ValueId>& in);
ValueId expand_gated_mlp(Expansion& expansion, const Node& node, const std::vector<ValueId>& in);
ValueId expand_short_conv(Expansion& expansion, const Node& node, const std::vector<ValueId>& in);

// Writes a language model whose floats are F32, up to its head, in plain ops for one text of a fixed length. `tokens`
// is I64 [1, T], and `is_token` is Bool [1, T], false for padding. The result is the last norm's, [1, T, width]. Where
// a model sees both ways, its windows reach as far ahead as back.
ValueId expand_decoder(Builder& builder, const Graph& decoder, ValueId tokens, ValueId is_token, Sight sight);

// Turns the pairs that lie half a head apart. The first half of each row of `sines` is negated.
ValueId apply_rope(Builder& builder, ValueId heads, ValueId cosines, ValueId sines);

// [1, T, heads * size] as [1, heads, T, size], and back.
ValueId split_heads(Builder& builder, ValueId x, int64_t heads);
ValueId join_heads(Builder& builder, ValueId x);

}  // namespace hexcast
