#pragma once

#include <cstdint>
#include <span>

// The Evaluator's inner loops, once per width of vector. They need no integer products, so they have a table of their
// own, with fewer rows than table.h. Offsets and strides count floats.
namespace hexcast::cpu {

inline constexpr int64_t kTileRows = 6;
inline constexpr float kInfinity = __builtin_inff();

// What is done to sums as they are stored, in this order.
struct Ending {
  const float* residual = nullptr;  // laid out as the result is
  float low = -kInfinity;
  float high = kInfinity;
};

// Neighbouring floats of a row of x. A convolution's row has one for each tap, or for each line of taps.
struct Stretch {
  int64_t offset;
  int64_t depth;  // at most kBlockDepth
};
// A panel is multiplied this much at a time, so that all the tiles find it in the nearest cache.
inline constexpr int64_t kBlockDepth = 128;

// y = x w + bias, for one panel of w. Each sum is taken in the order of the stretches, however the work is split.
struct PanelProduct {
  const float* x;
  int64_t x_stride;
  const int32_t* row_offsets;  // in place of the stride, or null
  int64_t rows;
  const Stretch* stretches;
  int64_t stretch_count;
  const float* w;   // [depth][columns, up to a whole vector]
  int64_t columns;  // at most a panel
  const float* bias;
  Ending ending;
  float* y;
  int64_t y_stride;
};

// One of Winograd's tiles gives `side` x `side` results, from the inputs of a square that is two pixels wider.
inline constexpr int kMostTilePoints = 36;
struct TileInputs {
  int side;  // 2 or 4
  const float* pixels[kMostTilePoints];
  int64_t channels;
  float* points;  // written up to a whole vector
  int64_t point_stride;
};
struct TileResults {
  int side;
  const float* points;
  int64_t point_stride;
  int64_t channels;
  const float* bias;
  Ending ending;
  float* y;
  int64_t y_stride;       // from one line of pixels to the next
  int64_t height, width;  // of the part that lies on the image
};

enum class Fold : uint8_t { Sum, Max, Min, WeightedSum };

// A line of an image under a line of a window's taps.
struct WindowLine {
  const float* x;
  const float* weights;  // [tap][channel], for WeightedSum
};

// One line of the result of a pool or a depthwise convolution.
struct WindowSweep {
  Fold fold;
  const WindowLine* lines;
  int64_t line_count;
  int64_t channels;
  int64_t extent;  // of a line of x, in pixels
  int64_t kernel, stride, dilation, pad, size;
  const float* bias;
  Ending ending;
  float* y;
};

struct Unary {
  enum Kind : uint8_t { Abs, Neg, Exp, Sqrt, Erf, Sigmoid, Silu, HardSwish, Tanh, Gelu, TanhGelu, Clip, Snap };
  Kind kind;
  float low = -kInfinity;
  float high = kInfinity;
  float scale = 1;
};

enum class Binary : uint8_t { Add, Sub, Mul, Div, Min, Max, PRelu };

struct Strided {
  const float* data;
  int64_t row_stride;
  int64_t step;  // along a row: 0 or 1
};

struct Norm {
  bool centred;
  float epsilon;
  const float* gain;  // this and the next may be null
  const float* bias;
};

struct TensorKernels {
  int64_t lanes;
  int64_t panel;  // the columns of a tile

  void (*multiply)(const PanelProduct& product);
  void (*spread_tile)(const TileInputs& tile);
  // False if a sum is not finite.
  bool (*collect_tile)(const TileResults& tile);
  void (*sweep)(const WindowSweep& sweep);

  // In the rest, y may be x.
  void (*map)(const Unary& unary, const float* x, int64_t rows, int64_t columns, int64_t stride, float* y);
  void (*combine)(Binary binary, Strided a, Strided b, int64_t rows, int64_t columns, float* y);
  void (*normalize)(const Norm& norm, const float* x, int64_t rows, int64_t columns, float* y);
  // Of scale * x + mask, by rows. The mask's data may be null, and its step is 1.
  void (*softmax)(const float* x, float scale, Strided mask, int64_t rows, int64_t columns, float* y);
  // For attention of one query: y[row] = x . m[row], and y = the sum of x[row] * m[row].
  void (*dot_rows)(const float* x, Strided m, int64_t rows, int64_t columns, float* y);
  void (*mix_rows)(const float* x, Strided m, int64_t rows, int64_t columns, float* y);
  // These two multiply their results by `factor`.
  void (*fold_rows)(Fold fold, const float* x, int64_t rows, int64_t columns, float factor, float* y);
  void (*fold_columns)(Fold fold, Strided x, int64_t rows, int64_t columns, float factor, float* y);
};

extern const TensorKernels kPortableTensorKernels;
extern const TensorKernels kAvx2TensorKernels;
extern const TensorKernels kAvx512TensorKernels;
extern const TensorKernels kNeonTensorKernels;

struct TensorKernelChoice {
  const char* name;
  bool (*supported)();
  const TensorKernels* kernels;
};

// This architecture's, best first.
std::span<const TensorKernelChoice> tensor_kernel_table();
const TensorKernelChoice& best_tensor_kernels();

}  // namespace hexcast::cpu
