#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "graph/tensor.h"

namespace hexcast {

// T is the number of tokens. Matrices are [outputs, inputs]. `?` marks an optional input or attribute.
enum class Op : uint8_t {
  Embedding,      // (tokens [T], table [V, D]) -> [T, D]
  RotaryAngles,   // (positions [T], frequencies [H/2]) -> [T, H]: the cosines, then the sines
  RmsNorm,        // (x, gain?); epsilon
  Linear,         // (x, weight, bias?)
  Add,            // (a, b), of one shape
  SelfAttention,  // see attention::Input; heads, kv_heads, head_size, score_scale, epsilon, window?
  GatedMlp,       // (x, gate, up, down) -> down(activation(gate x) * up x); activation?
};

namespace attention {
// Projects x, norms each head of Q and K if they have gains [H], turns the pairs (i, i + H/2) by `angles`, if
// there are any, attends causally with scores of score_scale * Q.K, and projects the heads back.
enum Input : uint8_t { X, Angles, Q, K, V, Out, QBias, KBias, VBias, OutBias, QGain, KGain, InputCount };
}  // namespace attention

namespace mlp {
enum Input : uint8_t { X, Gate, Up, Down };
}  // namespace mlp

// The names under which calibration records a node's values, a range per column.
namespace inner {
inline constexpr std::string_view kOutput = "output";  // every op but RotaryAngles
// Any op whose result a norm reads: the mean square of a row of the output, as one column.
inline constexpr std::string_view kMeanSquare = "mean_square";
// SelfAttention: projections with their biases; after the norms, if any; after the turn, at any position.
inline constexpr std::string_view kQ = "q", kK = "k", kV = "v";
inline constexpr std::string_view kQNormed = "q_normed", kKNormed = "k_normed";
inline constexpr std::string_view kQTurned = "q_turned", kKTurned = "k_turned";
inline constexpr std::string_view kScores = "scores";    // scaled, of visible cells only; a column per head
inline constexpr std::string_view kContext = "context";  // the heads' results, before Out
// GatedMlp: the two projections, and what Down reads.
inline constexpr std::string_view kGate = "gate", kUp = "up", kProduct = "product";
}  // namespace inner

using Attributes = std::map<std::string, double, std::less<>>;

// The attribute `name`; an Error if there is none.
double attribute(const Attributes& attributes, std::string_view name);

// How many positions a query of a SelfAttention node sees, its own included; kNoWindow if it sees all.
int32_t window_of(const Attributes& attributes);
inline constexpr int32_t kNoWindow = INT32_MAX;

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

// An absent input is null.
using ShapeRule = Shape (*)(std::span<const Shape* const> inputs, const Attributes& attributes);
// The oracle: plain loops over one whole sequence, with no cache.
using Reference = std::vector<float> (*)(std::span<const Weight* const> inputs, const Attributes& attributes);

struct OpInfo {
  Op op;
  std::string_view name;
  size_t inputs;
  uint32_t optional_inputs;  // bit i: input i may be absent
  uint32_t constant_inputs;  // bit i: input i is a constant; every other input is computed
  ShapeRule shape_rule;
  Reference reference;
};

const OpInfo& info_of(Op op);
const OpInfo& find_op(std::string_view name);

}  // namespace hexcast
