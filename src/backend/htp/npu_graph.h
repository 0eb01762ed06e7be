#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "backend/compiled_graph.h"
#include "backend/htp/encoding.h"
#include "backend/htp/qnn_op.h"
#include "graph/tensor.h"

// A graph in the NPU's own ops, with every shape and encoding fixed. QNN compiles it and the simulator runs it.
namespace hexcast::htp {

using TensorId = int32_t;

// Rows of a stored weight, which become output channels of a filter. The weight stays where it is.
struct FilterRows {
  Weight weight;
  int64_t first = 0;
  int64_t count = 0;
  float factor = 1;
  int64_t first_column = 0;  // an even one; the filter's shape says how many it takes
};
using Filter = std::vector<FilterRows>;

struct NpuTensor {
  enum class Kind : uint8_t { Input, Output, Internal, Values, Weights, Bias };

  std::string name;
  Kind kind = Kind::Internal;
  Shape shape;
  Encoding encoding;          // for a bias, that of the convolution's input
  std::vector<float> values;  // of Values and Bias
  Filter filter;              // of Weights, and of the Bias that goes with it
  Tensor data;                // of Values, in the place of `values`
};

struct NpuOp : QnnOp {
  std::string name;
  std::vector<TensorId> inputs;
  std::vector<TensorId> outputs;
};

// What a port carries. N is the tokens of a call, laid out as [1, rows, N / rows, width], and P the past cells.
namespace role {
inline constexpr std::string_view kHidden = "hidden";    // the residual stream, in and out
inline constexpr std::string_view kCosines = "cosines";  // a head's (cos, cos), repeated to the port's width
inline constexpr std::string_view kSines = "sines";      // a head's (-sin, sin), likewise
inline constexpr std::string_view kMask = "mask";        // N rows of P + N, repeated to the port's height
inline constexpr std::string_view kKeys = "keys";        // [1, heads, size, P] in and [1, heads, size, N] out
inline constexpr std::string_view kValues = "values";    // [1, heads, P, size] in and [1, heads, N, size] out
// A layer's state out. In, those of the tokens before a row side by side, nearest first; zeros if the row continues.
inline constexpr std::string_view kHistory = "history";
inline constexpr std::string_view kContinues = "continues";  // 1 if the row above is the token before this one, else 0
inline constexpr std::string_view kAdditions = "additions";  // Row::additions, of which a port's layer is the index
// Keys or values that an earlier shard gave in this call, under that port's name.
inline constexpr std::string_view kNewCells = "new_cells";
// A DeltaNet's matrices, [1, heads, key size, value size], before the call and after its real rows.
inline constexpr std::string_view kMatrices = "matrices";
// What its convolutions read: in, of the tokens before the call, oldest first; out, of each row.
inline constexpr std::array<std::string_view, 3> kRecent{"recent_queries", "recent_keys", "recent_values"};
inline constexpr std::string_view kReal = "real";             // 1 for a row, 0 for padding
inline constexpr std::string_view kEmbedded = "embedded";     // the stream before the first layer
inline constexpr std::string_view kLayerRows = "layer_rows";  // a layer's columns of per_layer::Rows
// A LowRank's factors, [1, 1, inputs, rank] and [1, 1, rank, outputs]. The port is named ROLE.MATRIX.
inline constexpr std::string_view kAdapterA = "lora_a", kAdapterB = "lora_b";
inline constexpr std::string_view kLogits = "logits";               // the vocabulary, over several ports in order
inline constexpr std::string_view kCoarseLogits = "coarse_logits";  // likewise, from the 4-bit head
inline constexpr std::string_view kOverflow = "overflow";  // probes: a row with one at ±1 or beyond was clipped
}  // namespace role

struct NpuGraph {
  CompiledGraph description;
  std::vector<NpuTensor> tensors;
  std::vector<NpuOp> ops;
  std::vector<TensorId> inputs;  // in the order of the description's ports
  std::vector<TensorId> outputs;
  int32_t schedule = 0;  // QNN's finalize option P, which picks among its ways to order the ops

  [[nodiscard]] const NpuTensor& tensor(TensorId id) const { return tensors[static_cast<size_t>(id)]; }
};

}  // namespace hexcast::htp
