#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "graph/attributes.h"
#include "graph/tensor.h"

namespace hexcast {

// Every op has one result. Matrices are [outputs, inputs], images are [batch, height, width, channels] with any number
// of dimensions in the middle, and axes count from 0. `?` marks an optional input or attribute.
// clang-format off
enum class Op : uint8_t {
  // A language model's. T is the number of tokens.
  Embedding,      // (tokens [T], table [V, D]) -> [T, D]; picture_token?: whose row a picture's rows take
  RotaryAngles,   // (positions [T], frequencies [H/2]) -> [T, H]: the cosines, then the sines
  RmsNorm,        // (x, gain?); epsilon. Along the last axis, as are the next and all other norms and softmaxes
  Linear,         // (x, weight, bias?); softcap?, on a head: c * tanh(logit / c)
  Add,            // (a, b); layer_scale?, of the sum that ends a layer
  SelfAttention,  // see attention::Input; heads, kv_heads, head_size, score_scale, epsilon, window?, value_norm?
  GatedMlp,       // (x, gate, up, down) -> down(activation(gate x) * up x); activation?
  ShortConv,      // see short_conv::Input
  DeltaNet,       // see delta_net::Input; key_heads, value_heads, key_size, value_size, taps, epsilon
  Experts,        // see experts::Input; chosen, sigmoid?, renormalize?
  PerLayerInput,  // see per_layer::Input; first, epsilon

  // Of one input, element by element.
  Abs, Neg, Sign, Ceil, Floor, Round, Exp, Log, Sqrt, Erf, Sigmoid, Softplus, HardSwish, Not,
  Sin, Cos, Tan, Asin, Acos, Atan, Sinh, Cosh, Tanh, Asinh, Acosh, Atanh,
  Gelu,  // tanh?: that approximation
  Elu,   // alpha
  Clip,  // low?, high?
  Snap,  // scale, low, high: to the nearest of low * scale, ..., high * scale, as a QDQ model's pair of nodes does
  Cast,  // to: a DType's name, fits?: a finite number that has more than these 32 or 64 bits is an InvalidInput

  // Of two inputs, which broadcast as in NumPy. Integers divide toward zero, and by zero give zero.
  Sub, Mul, Div, Pow, Min, Max, PRelu, Equal, Less, LessOrEqual, And, Or, Xor, ShiftLeft, ShiftRight,
  Mod,    // fmod?: with the sign of a, and not of b
  Where,  // (condition, a, b)

  // A window has the lists kernel, strides, dilations, pads (before the first element) and size (of the result).
  MatMul,         // (a, b), of one rank, whose leading dimensions broadcast; transposed?: b is [..., columns, depth]
  Conv,           // (image, filter [outputs, kernel... * channels / groups], bias?); a window, groups
  ConvTranspose,  // the same, and each input element spreads over the window
  Attention,      // (q [B, H, T, D], k [B, H, S, D], v [B, H, S, E], mask?) -> softmax(scale q k' + mask) v; scale
  MaxPool,        // (image); a window
  AveragePool,    // (image); a window, counted_pads?: the pads after the last element, if pads count as zeros
  LayerNorm,      // (x, gain, bias); epsilon
  GroupNorm,      // (image, gain, bias), both by channel; epsilon, groups
  Softmax,
  LogSoftmax,

  // These keep the axes that they reduce, with a size of 1.
  ReduceSum, ReduceMean, ReduceMax, ReduceMin, ReduceProd,  // axes
  ArgMax, ArgMin,                                           // axis, last?: of equal values
  TopK,    // count, smallest? -> the indices along the last axis, best first
  CumSum,  // axis, exclusive?, reverse?

  // Indices may be negative, and count from the end then. One that is out of range is an InvalidInput when met.
  Reshape,          // shape
  Transpose,        // order: the input's axis for each of the result's
  Slice,            // starts, steps, shape
  Expand,           // shape
  Concat,           // any number of inputs; axis
  Pad,              // (x, value); before, after, mode: constant, edge, reflect or wrap
  Gather,           // (x, indices); axis
  GatherElements,   // (x, indices); axis
  GatherND,         // (x, indices); batch_axes
  ScatterElements,  // (x, indices, updates); axis, reduction: none, add, mul, min or max
  ScatterND,        // (x, indices, updates); reduction

  // These sample an image. Points and boxes are (x, y) and (x1, y1, x2, y2), as in ONNX.
  Resize,          // (image of rank 4); size, mode: nearest or linear, and TensorFlow's align_corners?, half_pixel?
  GridSample,      // (image, grid); mode: nearest, linear or cubic, padding: zeros, border or reflection, align_corners?
  RoiAlign,        // (image, boxes [R, 4], items [R]); size, scale, samples (0: one a pixel), half_pixel?, max?
  MaxRoiPool,      // (image, items and boxes [R, 5]); size, scale
  MaxPoolIndices,  // (image); a window -> the pixel of each maximum, counted from its image's first

  Inverse, Det,  // of the matrices in the last two dimensions

  // The number of things that these find is a dimension of kTokens.
  NonZero,            // -> [rank, found]
  NonMaxSuppression,  // (boxes [B, N, 4], scores [B, C, N], most, overlap, least score?); centered? -> [found, 3]

  Distinct,  // (rows [N, W]); sorted? -> [N]: which of the distinct rows each is, by their values or as they first come

  // See open_shapes.h and draws.h.
  Length,  // (x); axis -> [1]
  Choose,  // (condition [], a, b) -> a or b, which have one rank. What only the other needs is not worked out
  Check,   // (x, found, wanted) -> x, or an InvalidInput if they differ; subject, reason, remedy, fixed?: by --value
  Random,  // (any scalar); shape, stream, seed?, normal?: and not uniform from 0 to 1
};
// clang-format on

namespace attention {
// Projects x, norms each head of Q and K if they have gains [H], turns the pairs (i, i + H/2) by `angles`, if
// there are any, attends causally with scores of score_scale * Q.K, and projects the heads back.
// With a Gate, its sigmoid multiplies the heads' results. With a Source, which is the result of an earlier node of this
// op, there are no K and V: it attends to that node's keys and values.
// clang-format off
enum Input : uint8_t { X, Angles, Q, K, V, Out, QBias, KBias, VBias, OutBias, QGain, KGain, Gate, Source, InputCount };
// clang-format on
}  // namespace attention

namespace mlp {
enum Input : uint8_t { X, Gate, Up, Down };
}  // namespace mlp

namespace short_conv {
// Out(C x * conv(B x * V x)), where conv is causal and depthwise. Taps is [taps * D], with the oldest row's tap first.
enum Input : uint8_t { X, B, C, V, Taps, Out, InputCount };
inline constexpr int64_t kFewestTaps = 2, kMostTaps = 8;
}  // namespace short_conv

namespace delta_net {
// Gated DeltaNet (Yang et al. 2024). Q x, K x and V x each pass a causal depthwise convolution and SiLU, and each
// head's q and k are scaled to length 1. Its matrix S then decays by exp(-DecayRate * softplus(Decay x + DecayBias)),
// and gains k u', where u = sigmoid(Beta x) * (v - S'k). The result S'q is normed with Gain, multiplied by silu(Z x),
// and projected by Out. The taps lie as short_conv's do. ValueScale multiplies v and divides the result, to even out
// S's columns.
// clang-format off
enum Input : uint8_t {
  X, Q, K, V, Z, Decay, Beta, Out, QTaps, KTaps, VTaps, DecayBias, DecayRate, ValueScale, Gain, InputCount
};
// clang-format on
inline constexpr int64_t kMostTaps = 5;
inline constexpr float kLengthEpsilon = 1e-6F;
}  // namespace delta_net

namespace experts {
// Gate, Up and Down hold the experts' matrices one above the other. The Router's logits become probabilities by a
// softmax or by sigmoids. The `chosen` experts for which probability + ChoiceBias is highest each run as a GatedMlp,
// and their results are summed, weighted by their probabilities.
enum Input : uint8_t { X, Router, Gate, Up, Down, ChoiceBias, InputCount };
}  // namespace experts

namespace per_layer {
// Out(gelu(Gate x) * (norm(Projection Embedded) * Gain + the columns of Rows from `first` on)), where x is the stream
// itself, and Embedded and Rows are the results of two Embedding nodes.
enum Input : uint8_t { X, Embedded, Rows, Gate, Projection, Gain, Out, InputCount };
}  // namespace per_layer

// The names under which calibration records a node's values, a range per column.
namespace inner {
inline constexpr std::string_view kOutput = "output";  // every op but RotaryAngles
// Any op whose result a norm reads: the mean square of a row of the output, as one column.
inline constexpr std::string_view kMeanSquare = "mean_square";
// SelfAttention: projections with their biases; after the norms, if any; after the turn, at any position.
inline constexpr std::string_view kQ = "q", kK = "k", kV = "v";
inline constexpr std::string_view kQNormed = "q_normed", kKNormed = "k_normed";
inline constexpr std::string_view kQRope = "q_turned", kKRope = "k_turned";
inline constexpr std::string_view kScores = "scores";               // scaled, of visible cells only; a column per head
inline constexpr std::string_view kMaskedScores = "masked_scores";  // Attention has this and kScores, as one column
inline constexpr std::string_view kContext = "context";             // the heads' results, before Out
// GatedMlp: the two projections, and what Down reads.
inline constexpr std::string_view kGate = "gate", kUp = "up", kProduct = "product";
// ShortConv: two projections, beside kV; what the convolution reads, and what it gives. Out reads kProduct.
inline constexpr std::string_view kB = "b", kC = "c", kGated = "gated", kConvolved = "convolved";
// SelfAttention with value_norm: V x before it.
inline constexpr std::string_view kVProjected = "v_projected";
// DeltaNet: kQ, kK and kV after their convolutions; v as the recurrence takes it; softplus's argument; sigmoid's; u;
// and each head's decay. Z x is kGate, k is kKNormed, and the result is kContext, and normed kUp.
inline constexpr std::string_view kQConvolved = "q_convolved", kKConvolved = "k_convolved", kVConvolved = "v_convolved";
inline constexpr std::string_view kVScaled = "v_scaled", kDecayInput = "decay_input", kBetaInput = "beta_input";
inline constexpr std::string_view kUpdates = "updates", kDecays = "decays";
// Experts: the Router's logits, and an expert's result. kGate, kUp and kProduct are of the chosen experts, and the last
// is weighted already.
inline constexpr std::string_view kRouter = "router", kExpert = "expert";
// PerLayerInput: Projection Embedded, and that normed. With the rows added it is kUp.
inline constexpr std::string_view kProjected = "projected", kNormed = "normed";
// A head that has a CoarseHead: what that gives.
inline constexpr std::string_view kCoarseLogits = "coarse_logits";
}  // namespace inner

// How many positions a query of a SelfAttention node sees, its own included; kNoWindow if it sees all.
int32_t window_of(const Attributes& attributes);
inline constexpr int32_t kNoWindow = INT32_MAX;

// What a language model does differently for the rows of a picture.
namespace picture_rows {
// On RotaryAngles, for M-RoPE: how many frequencies follow the time, the row and the column. They take turns.
inline constexpr std::string_view kSections = "sections";
// On the Add that ends a layer, for DeepStack: which of a row's additions goes into the sum too.
inline constexpr std::string_view kAddition = "addition";
// On Embedding: how many rows of a picture all see each other.
inline constexpr std::string_view kMutual = "mutual_rows";
}  // namespace picture_rows
// For each frequency of a RotaryAngles node: 0 for the time, 1 for the row, 2 for the column.
std::vector<uint8_t> rope_axes(const Attributes& attributes, int64_t frequencies);
// Of an Add node; -1 for none.
int64_t addition_of(const Attributes& attributes);

// What a GatedMlp node does to its gate. The numbers are stored in bundles.
enum class Activation : uint8_t { Silu, TanhGelu };
Activation activation_of(const Attributes& attributes);

struct HeadLayout {
  explicit HeadLayout(const Attributes& attributes);
  bool operator==(const HeadLayout&) const = default;

  int64_t heads;
  int64_t kv_heads;
  int64_t head_size;
};

struct DeltaLayout {
  explicit DeltaLayout(const Attributes& attributes);

  // Of Q, K and V.
  [[nodiscard]] std::array<int64_t, 3> widths() const {
    return {key_heads * key_size, key_heads * key_size, value_heads * value_size};
  }
  [[nodiscard]] int64_t channels() const { return 2 * key_heads * key_size + value_heads * value_size; }
  [[nodiscard]] int64_t matrix_size() const { return key_size * value_size; }

  int64_t key_heads, value_heads, key_size, value_size, taps;
};
// The epsilon that norms a head's S'q as the model does, whose q is shorter by the root of its size.
float result_epsilon(const Attributes& attributes);

// Of an Add node, and 1 for most.
float scale_of_sum(const Attributes& attributes);
// Of a head; 0 for none.
float softcap_of(const Attributes& attributes);

// An absent input is null. A rule checks all that its op's reference relies on, attributes too.
using Shapes = std::span<const Shape* const>;
using ShapeRule = Shape (*)(Shapes inputs, const Attributes& attributes);

struct Operands {
  std::span<const Weight* const> inputs;
  const Attributes& attributes;
  DType dtype;  // this and the next are the result's
  const Shape& shape;

  [[nodiscard]] bool has(size_t input) const { return inputs[input] != nullptr; }
  [[nodiscard]] const Tensor& tensor(size_t input) const { return inputs[input]->values; }
  [[nodiscard]] const Shape& shape_of(size_t input) const { return tensor(input).shape(); }
  [[nodiscard]] std::vector<float> floats(size_t input) const { return inputs[input]->to_floats(); }
};
// The oracle: plain loops, with no cache. It gives the result's values in order, in any shape and type.
using Reference = Tensor (*)(const Operands& operands);

// The type of an op's result.
enum class Yields : uint8_t { Floats, Truths, Indices, LikeFirst, LikeSecond, Named };

inline constexpr size_t kAnyInputs = SIZE_MAX;

struct OpInfo {
  Op op;
  std::string_view name;
  size_t inputs;
  Yields yields;
  ShapeRule shape_rule;
  Reference reference;
  uint32_t optional_inputs = 0;  // bit i: input i may be absent
  uint32_t constant_inputs = 0;  // bit i: input i must be a constant

  [[nodiscard]] bool may_lack(size_t input) const { return input < 32 && (optional_inputs >> input & 1U) != 0; }
  [[nodiscard]] bool needs_constant(size_t input) const { return input < 32 && (constant_inputs >> input & 1U) != 0; }
  // `second` is the first again where there is no other.
  [[nodiscard]] DType result_type(DType first, DType second, const Attributes& attributes) const;
};

// Runs an op's reference on tensors of fixed shapes.
Tensor run_op(Op op, std::span<const Weight* const> inputs, const Attributes& attributes);

// From Abs to Where, and Add.
bool is_elementwise(Op op);

const OpInfo& info_of(Op op);
const OpInfo& find_op(std::string_view name);

}  // namespace hexcast
