#pragma once

#include "graph/ops.h"

// The plain float version of each op, against which every faster one is tested.
namespace hexcast::reference {

using Inputs = std::span<const Weight* const>;

std::vector<float> embedding(Inputs in, const Attributes& attributes);
std::vector<float> rotary_angles(Inputs in, const Attributes& attributes);
std::vector<float> rms_norm(Inputs in, const Attributes& attributes);
std::vector<float> linear(Inputs in, const Attributes& attributes);
std::vector<float> self_attention(Inputs in, const Attributes& attributes);
std::vector<float> gated_mlp(Inputs in, const Attributes& attributes);
std::vector<float> gated_conv(Inputs in, const Attributes& attributes);
std::vector<float> gated_delta(Inputs in, const Attributes& attributes);
std::vector<float> mixture(Inputs in, const Attributes& attributes);
std::vector<float> per_layer_input(Inputs in, const Attributes& attributes);

using Function = Tensor(const Operands&);
Function gelu, elu, clip, snap, cast, unchanged, mod, where, reduce_mean;
Function matmul, conv, conv_transpose, attention, max_pool, average_pool;
Function layer_norm, group_norm, softmax, log_softmax, arg_max, arg_min, top_k, cum_sum;
Function transpose, slice, expand, concat, pad, gather, gather_elements, gather_nd, scatter_elements, scatter_nd;
Function resize, grid_sample, roi_align, max_roi_pool, max_pool_indices;
Function inverse, determinant, non_zero, non_max_suppression, distinct;
Function length, choose, check, random;

template <class T>
Tensor flat(std::vector<T> values) {
  static_assert(std::is_same_v<T, float> || std::is_same_v<T, double> || std::is_same_v<T, int64_t>);
  const DType dtype = std::is_same_v<T, float> ? DType::F32 : std::is_same_v<T, double> ? DType::F64 : DType::I64;
  const Shape shape{std::ssize(values)};
  return {dtype, shape, std::move(values)};
}

}  // namespace hexcast::reference
