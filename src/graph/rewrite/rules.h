#pragma once

#include "graph/precision.h"
#include "graph/rewrite/rewriter.h"

// The rules that simplify() applies, and those that fit its results to the NPU.
namespace hexcast::rules {

using Function = ValueId(Rewriter& r, const Node& node, const Shape& shape);

// Arithmetic with constants.
Function drop_neutral, square_by_product, merge_scalars, fold_into_weights, fold_padding, sum_of_shares;
// Larger ops, from the smaller ones that exporters write.
Function find_norm, find_activation, find_transposed_product, find_attention;
// Moves: transposes sink until they cancel, and slices rise until they spare work.
Function merge_transposes, sink_transpose, squeeze_transpose, transpose_as_reshape, gather_as_slice, raise_slice;
Function raise_cast, sink_expand;
// Dynamic quantization. The first changes the function, by leaving out a rounding.
Function drop_dynamic_grid, dequantize_table;
// An attribute of the Clip in a DynamicQuantizeLinear, which clips nothing.
inline constexpr const char* kDynamicGrid = "dynamic";

// An RmsNorm with an offset or a floor, in ops without them, for activations of that precision.
ValueId spell_out_guard(Rewriter& r, const Node& node, Precision precision);

// A node that with_marked_masks() has marked, with numbers that the NPU can hold, and the same probabilities after the
// softmax.
Function tame_mask;
// A bias of scores that is a model's input, less the greatest of each row, which leaves the probabilities as they were.
// So fp16 keeps the scores' digits beside positions in the thousands, or on a row that is all hidden.
Function level_bias;

// The marks are attributes, which the CPU ignores. An Attention has those of the Add that it stands for.
namespace mask {

inline constexpr const char* kLimit = "mask_limit";    // what the node's huge constants are held to
inline constexpr const char* kSide = "mask_side";      // of an Add or Sub of scores and a mask: which input that is
inline constexpr const char* kPure = "mask_pure";      // that mask is 0 wherever it does not hide
inline constexpr const char* kShifts = "mask_shifts";  // on a row that it hides whole, it has no effect
inline constexpr const char* kDeep = "mask_deep";      // it is deeper than fp16 can hold
inline constexpr const char* kHiddenBelow = "mask_hidden_below";  // of a Snap: all above this becomes 0

// From here on a constant is huge.
inline constexpr float kLeast = 1e4F;
// A float has no digits left for a score beside this, so a row that is all hidden comes out even.
inline constexpr float kAbsorbing = 3e6F;
// In fp16: the depth of a mask, of which three may be summed, and what a hidden score becomes.
inline constexpr float kHalfLimit = 16384, kHiddenHalf = -64256;

float limited(float number, float limit);

}  // namespace mask

// x times a constant factor, whether the graph multiplies or divides.
struct Scaled {
  ValueId x;
  ValueId factor;
};
std::optional<Scaled> as_scaled(Rewriter& r, const Node& node);

}  // namespace hexcast::rules
