#pragma once

#include <cmath>
#include <cstdint>

#include "backend/htp/lower/tensor/variant.h"
#include "graph/rewrite/rewriter.h"

// What each of the NPU's ops can be trusted with. Beyond it QNN gives wrong numbers without a word. The lowering takes
// an op's safe form, the partition keeps what is too long on the CPU, and the simulator spoils what is out of range.
// tests/sweep holds the table against the emulator.
namespace hexcast::htp::tensor {

// In fp16, on every generation.
struct Domain {
  size_t operand = 0;
  float low = -HUGE_VALF;
  float high = HUGE_VALF;
  float least = 0;  // in magnitude
  float error = 0;  // as a share of the operand

  [[nodiscard]] bool holds(float x) const { return x >= low && x <= high && std::abs(x) >= least; }
  bool operator==(const Domain&) const = default;
};

// Of the calibrated range of an op's first operand.
struct Magnitudes {
  float least = 0;
  float most = HUGE_VALF;
};

struct Trust {
  Op op;
  Domain domain;
  float error = 0;        // in fp16, of a result of any size
  Magnitudes in_16_bits;  // beyond these two it works in fp16
  Magnitudes in_8_bits;
  int64_t longest_axis = INT64_MAX;  // that it works along
  // The same function in ops that stay in their domains; kAbsent where the op itself will do.
  ValueId (*safe_form)(Rewriter&, const Node&) = nullptr;
};

// Of an op that has no row, nothing is in doubt.
Trust trust_of(Op op);

// The NPU's sums of integers are exact up to here.
inline constexpr double kLargestExactSum = 1 << 24;

// In fixed point a product's sums are multiplied by its input's step times its row's, over its result's. Much below
// this, that factor wraps around, so a filter's row of next to nothing gives nonsense.
inline constexpr float kLeastMultiplier = 0x1p-21F;

// Before v73 a product in 16 bits is off by about this many of its result's steps.
inline constexpr float kOldProductSteps = 4;

bool is_trusted_in_fixed_point(const Graph& graph, const Node& node, Precision precision);

// Throws an Obstacle if the node is too long for its op, or has no safe form.
void check_trust(const Graph& graph, const Node& node);

Graph with_safe_forms(const Graph& graph, const TensorVariant& variant);

}  // namespace hexcast::htp::tensor
