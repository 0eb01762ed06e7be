#pragma once

#include "backend/cpu/kernels/attention_tile.h"
#include "backend/cpu/kernels/byte_product.h"
#include "backend/cpu/kernels/delta_chunk.h"
#include "backend/cpu/kernels/elementwise.h"
#include "backend/cpu/kernels/float_product.h"
#include "backend/cpu/kernels/int16_gemm.h"
#include "backend/cpu/kernels/pair_product.h"
#include "backend/cpu/kernels/table.h"

namespace hexcast::cpu {

template <class Product>
inline constexpr IntegerKernels kIntegerKernels{Product::pack, Product::quantize, Product::multiply};

template <class Isa, class Fine = PairKernels<Isa>>
consteval Kernels kernels_for() {
  return {
      .fine = kIntegerKernels<Fine>,
      .coarse = kIntegerKernels<ByteKernels<Isa, 1>>,
      .coarse_takes_i8 = ByteKernels<Isa, 1>::kTakesI8,
      .multiply_floats = FloatKernels<Isa>::multiply,
      .to_int16 = Int16Kernels<Isa>::to_int16,
      .multiply_int16 = Int16Kernels<Isa>::multiply,
      .attend = AttentionKernels<Isa>::attend,
      .delta_rule = DeltaKernels<Isa>::run,
      .rms_norm = ElementwiseKernels<Isa>::rms_norm,
      .gate = ElementwiseKernels<Isa>::gate,
      .narrow = ElementwiseKernels<Isa>::narrow,
      .softmax = ElementwiseKernels<Isa>::softmax,
      .sigmoid = ElementwiseKernels<Isa>::sigmoid,
      .round_to_grid = ElementwiseKernels<Isa>::round_to_grid,
  };
}

}  // namespace hexcast::cpu
