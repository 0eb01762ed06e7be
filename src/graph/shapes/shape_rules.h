#pragma once

#include <string>
#include <string_view>

#include "base/error.h"
#include "graph/ops.h"

namespace hexcast {

// Inputs or attributes that do not suit their op.
inline Error misfit(const std::string& cause) { return {cause, "check that the model's files belong together"}; }

namespace shapes {

// Refuses a rank over kMaxRank, a negative dimension other than kTokens, and more than kMaxElements.
void check_size(const Shape& shape);
// Unless `shape` is null.
void expect(const Shape* shape, const Shape& wanted, std::string_view what);
Shape broadcast_together(const Shape& a, const Shape& b);

// Of a node with computed attributes, from the inputs that give them.
Shape computed(Op op, Shapes givers, const Attributes& attributes);

using Rule = Shape(Shapes inputs, const Attributes& attributes);
Rule embedding, rotary_angles, self_attention, gated_mlp, gated_conv, gated_delta, mixture, per_layer_input;
Rule same, broadcast, rows, norm, group_norm, linear, matmul, conv, attention, pool, reduce, arg, top_k, along_axis;
Rule reshape, transpose, slice, expand, concat, pad, gather, gather_elements, gather_nd, scatter_elements, scatter_nd;
Rule resize, grid_sample, roi_align, max_roi_pool, inverse, determinant, non_zero, non_max_suppression;
Rule distinct, length, choose, check, random;

}  // namespace shapes
}  // namespace hexcast
