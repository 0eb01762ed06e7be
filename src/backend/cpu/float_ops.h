#pragma once

#include <cstdint>
#include <span>

#include "base/thread_pool.h"
#include "graph/ops.h"
#include "graph/tensor.h"

// Fast float routines, shared by the CPU decoder, the NPU simulator and the quantizer.
namespace hexcast::cpu {

// A matrix that someone else owns.
struct MatrixView {
  const void* data;
  DType dtype;  // F32, F16, BF16, I8 or I4
  int64_t rows;
  int64_t columns;
  int64_t stride;                 // elements from one row to the next
  const float* scales = nullptr;  // one per row, or null
};

MatrixView view_of(const Weight& weight);
// Up to `count` rows, from `first` on.
MatrixView rows_of(const MatrixView& matrix, int64_t first, int64_t count);

// y[i][j] = the sum over k of x[i][k] * w[j][k], for `rows` rows of x.
void multiply_transposed(ThreadPool& threads, const float* x, int64_t x_stride, int64_t rows, const MatrixView& w,
                         float* y, int64_t y_stride);

struct Kernels;
struct FloatProduct;
// The same, with chosen kernels.
void multiply_transposed(ThreadPool& threads, const Kernels& kernels, const FloatProduct& product);

// Of values that are not NaN; there must be one.
float largest(std::span<const float> values);

// In place.
void softmax(std::span<float> values);
void sigmoid(std::span<float> values);
void activate(Activation activation, std::span<float> values);
// cap * tanh(value / cap), unless the cap is 0.
void apply_softcap(float cap, std::span<float> values);
// Moves each value to the nearest of scale * q, for whole q from `lowest` to `highest`.
void round_to_grid(std::span<float> values, float scale, float lowest, float highest);

}  // namespace hexcast::cpu
