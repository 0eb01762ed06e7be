#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "backend/cell_pool.h"
#include "backend/cpu/float_ops.h"

// The inner loops, once per instruction set. A kernel neither allocates nor starts threads.
namespace hexcast::cpu {

// Every kernel's panels and row tiles divide these, so work may be split at their multiples.
inline constexpr int64_t kOutputBlock = 32;
inline constexpr int64_t kRowBlock = 12;
// Packed weights and quantized rows are padded to a multiple of this many columns.
inline constexpr int64_t kColumnBlock = 32;
// One core reads memory about a third faster as several long streams than as one, so packed weights are dealt out
// over this many planes. Kernels prefetch a fixed distance ahead in each, into the second-level cache, which can await
// more lines at once than the first.
inline constexpr int64_t kPlanes = 4;
inline constexpr int64_t kPrefetchBytes = 2048;

// An output block's packed weights, of which each plane has an equal part.
struct PackedBlock {
  std::byte* data;
  int64_t plane_stride;
};

// Activations of 8 bits have a scale for every so many columns, which keeps an outlier's harm close to it.
inline constexpr int64_t kScaleColumns = 128;

// Rows of activations with their scales, in the kernel's own order. There is room for whole row blocks, at two bytes a
// value.
struct QuantizedRows {
  std::byte* values;
  float* scales;
  int64_t rows;
  int64_t padded_columns;
  int64_t scales_per_row;  // one, and two for every kScaleColumns
};

// One output block of packed weights against every row of x.
struct IntegerProduct {
  QuantizedRows x;
  PackedBlock weights;
  DType dtype;          // I8 or I4
  const float* scales;  // kOutputBlock of them
  int64_t outputs;      // how many to store
  float* y;
  int64_t y_stride;
};

struct FloatProduct {
  const float* x;
  int64_t x_stride;
  int64_t rows;
  MatrixView w;
  float* y;
  int64_t y_stride;
};

// A stretch of a row of floats, at 16 bits.
inline constexpr int64_t kInt16Columns = 512;
struct alignas(64) Int16Row {
  int16_t values[kInt16Columns];
  float scale;
};

// Adds x w' to y. Both are read up to the end of a whole block.
struct Int16Gemm {
  const Int16Row* x;
  int64_t rows;
  const Int16Row* w;
  int64_t outputs;
  int64_t columns;
  float* y;
  int64_t y_stride;
  const float* bias = nullptr;  // if there is one, each row of y starts from it and not from its own values
};

inline constexpr int kPageCells = CellPool::kPageCells;
inline constexpr int kTileQueries = 6;
inline constexpr int kSegmentPages = 16;

// What one segment of the cache gives one query. The probabilities are exp(score - greatest).
struct ScoreSummary {
  float least;
  float greatest;
  float total_share;
};

// One key head's cache, in either of two layouts. Whole pages are read, and a value up to the end of a column block.
struct CachedHead {
  // F32 and F16: keys are [page][head_size][cell], and values [cell][padded_size], all finite.
  // U8, the NPU's: keys are [head_size][length], values [length][head_size], and 128 stands for zero.
  DType dtype;
  const std::byte* keys;
  const std::byte* values;
  int64_t length = 0;
  float key_scale = 1;
  float value_scale = 1;
};

// A few queries against a segment of one key head's cache.
struct AttentionTile {
  int queries;
  const float* query[kTileQueries];
  const uint16_t* visible[kTileQueries];  // by page: a bit per cell
  const int32_t* pages;
  int page_count;   // at most kSegmentPages
  CachedHead head;  // whose scales are left to the caller
  int64_t head_size;
  int64_t padded_size;  // a multiple of kColumnBlock
  float score_scale;
  float* sums;  // out: [query][padded_size], the values weighted by their probabilities
  ScoreSummary* summaries;
};

// One value head of a DeltaNet, over some of the tokens since its matrix was last updated. The lists go by token.
struct DeltaChunk {
  int64_t key_size;
  int64_t value_size;
  const float* matrix;  // [key_size][value_size]; null for zeros
  int first;            // the tokens before this one have their updates already
  int end;
  const float* keys[kPageCells];
  const float* queries[kPageCells];
  float* updates[kPageCells];                // of the new tokens; each holds its token's values at first
  const float* earlier_updates[kPageCells];  // of all tokens, for those after them
  float* results[kPageCells];
  float decays[kPageCells];
  float betas[kPageCells];
  float* new_matrix;  // unless it is null; may be `matrix`
};

struct IntegerKernels {
  // Lays out up to kOutputBlock rows of an I8 or I4 matrix, padded with zeros.
  void (*pack)(const MatrixView& w, int64_t padded_columns, PackedBlock packed);
  void (*quantize)(const float* x, int64_t columns, const QuantizedRows& into, int64_t row);
  void (*multiply)(const IntegerProduct& product);
};

struct Kernels {
  IntegerKernels fine;    // activations of 16 bits
  IntegerKernels coarse;  // of 8 bits, at twice the speed
  bool coarse_takes_i8;   // as well as I4
  void (*multiply_floats)(const FloatProduct& product);
  void (*to_int16)(const float* x, int64_t columns, Int16Row& into);
  void (*multiply_int16)(const Int16Gemm& product);
  void (*attend)(const AttentionTile& tile);
  void (*delta_rule)(const DeltaChunk& chunk);

  // `gain` may be null, and y may be x.
  void (*rms_norm)(const float* x, const float* gain, float epsilon, int64_t count, float* y);
  // gate = silu(gate) * up
  void (*gate)(float* gate, const float* up, int64_t count);
  // To the nearest finite F16.
  void (*narrow)(const float* x, int64_t count, uint16_t* y);
  void (*softmax)(float* values, int64_t count);
  void (*sigmoid)(float* values, int64_t count);
  void (*round_to_grid)(float* values, int64_t count, float scale, float lowest, float highest);
};

extern const Kernels kPortableKernels;
extern const Kernels kAvx2Kernels;
extern const Kernels kAvxVnniKernels;
extern const Kernels kAvx512VnniKernels;
extern const Kernels kNeonKernels;
extern const Kernels kNeonDotprodKernels;
extern const Kernels kNeonI8mmKernels;

struct KernelChoice {
  const char* name;
  bool (*supported)();
  const Kernels* kernels;
};

// This architecture's kernels, best first.
std::span<const KernelChoice> kernel_table();
const KernelChoice& best_kernels();

}  // namespace hexcast::cpu
