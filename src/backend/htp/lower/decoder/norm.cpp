#include <cmath>

#include "backend/htp/lower/decoder/lowering.h"

namespace hexcast::htp {
namespace {

// The mean square is held in 16 bits, which its smallest values must still fill well.
constexpr float kWidestSquaresSpread = 64;
// L2Norm has no epsilon, so it stands in only where epsilon changes nothing.
constexpr float kNegligibleEpsilon = 1e-3F;

TensorId mirrored_norm(NpuBuilder& npu, TensorId x, float epsilon, Encoding result) {
  const Encoding both = Encoding::covering(npu.encoding(x).range().mirrored());
  const TensorId negated =
      npu.apply(QnnOpType::ElementWiseMultiply, {x, npu.scalar(-1, Encoding::covering({-1, 0}))}, both);
  const TensorId doubled = npu.concat({npu.convert(x, both), negated}, NpuBuilder::kLastAxis);
  const std::vector<float> ones(npu.shape(doubled).back(), 1);
  return npu.split(npu.norm(QnnOpType::LayerNorm, doubled, ones, epsilon, result), 2, NpuBuilder::kLastAxis).front();
}

// Lacks a factor: the root of the width.
TensorId length_norm(NpuBuilder& npu, TensorId x) {
  return npu.emit({QnnOpType::L2Norm, {param::whole("axis", NpuBuilder::kLastAxis)}}, {x}, npu.shape(x),
                  {.bits = 16, .scale = 1.0F / 32768, .offset = -32768});
}

float root_of_width(const NpuBuilder& npu, TensorId x) { return std::sqrt(static_cast<float>(npu.shape(x).back())); }

// Holds all that a norm without gains can give.
Encoding any_normed(const NpuBuilder& npu, TensorId x) {
  return Encoding::covering(Range{-1, 1}.times(root_of_width(npu, x)));
}

TensorId times_gains(NpuBuilder& npu, TensorId x, std::vector<float> gains, float factor, Encoding result) {
  for (float& gain : gains) gain *= factor;
  return npu.apply(QnnOpType::ElementWiseMultiply, {x, npu.channels(std::move(gains))}, result);
}

TensorId squares_norm(NpuBuilder& npu, TensorId x, Range mean_square, float epsilon, Encoding result) {
  const int64_t width = npu.shape(x).back();
  const float largest = npu.encoding(x).range().magnitude();
  const TensorId squares =
      npu.apply(QnnOpType::ElementWiseMultiply, {x, x}, Encoding::covering({0, largest * largest}));
  const Filter mean = fixed_filter(1, std::vector<int8_t>(width, 127), 1 / (127 * static_cast<float>(width)));
  const TensorId means = npu.conv(squares, mean, {epsilon}, Encoding::covering({0, 3 * (mean_square.high + epsilon)}));
  const TensorId factors = npu.apply(QnnOpType::ElementWiseRsqrt, {means},
                                     Encoding::covering({0, 4 / std::sqrt(mean_square.low + epsilon)}));
  return npu.apply(QnnOpType::ElementWiseMultiply, {x, factors}, result);
}

}  // namespace

TensorId norm_with_gains(Lowering& lowering, TensorId x, std::vector<float> gains, float epsilon, Encoding result) {
  NpuBuilder& npu = lowering.npu;
  if (lowering.soc.arch >= 73) return npu.norm(QnnOpType::RmsNorm, x, std::move(gains), epsilon, result);
  // Older chips take no 16-bit weights in a norm, so the gains come after it.
  const TensorId unit =
      npu.norm(QnnOpType::RmsNorm, x, std::vector<float>(gains.size(), 1), epsilon, any_normed(npu, x));
  return times_gains(npu, unit, std::move(gains), 1, result);
}

TensorId lower_rms_norm(Lowering& lowering, const Node& node) {
  NpuBuilder& npu = lowering.npu;
  const TensorId x = lowering.input(node, 0);
  const float epsilon = node.number("epsilon");
  const Encoding result = lowering.encoding_of(node, inner::kOutput);
  const Range mean_square = range_of(lowering.graph.producer(node.inputs[0]), inner::kMeanSquare);

  // A variant that would lose accuracy on this node's values gives way to QNN's own op.
  const int variant = lowering.variant.norm;
  // Only a convolution can make up for a factor that is owed, and an adapter is none.
  const bool by_length = variant == DecoderVariant::kLengthNorm && lowering.adapters.names.empty() &&
                         epsilon < kNegligibleEpsilon * mean_square.low;
  if (const Weight* weight = lowering.graph.weight(node, 1)) {
    // Gains are left only where the stream is not rotated, and there its outliers would drown the other squares.
    std::vector<float> gains = weight->to_floats();
    if (by_length) return times_gains(npu, length_norm(npu, x), std::move(gains), root_of_width(npu, x), result);
    if (variant != DecoderVariant::kMirroredNorm)
      return norm_with_gains(lowering, x, std::move(gains), epsilon, result);
    return times_gains(npu, mirrored_norm(npu, x, epsilon, any_normed(npu, x)), std::move(gains), 1, result);
  }
  if (variant == DecoderVariant::kMirroredNorm) return mirrored_norm(npu, x, epsilon, result);
  if (by_length) {
    const TensorId unit = length_norm(npu, x);
    npu.owe(unit, root_of_width(npu, x));
    return unit;
  }
  if (variant == DecoderVariant::kSquaresNorm &&
      mean_square.high < kWidestSquaresSpread * (mean_square.low + epsilon)) {
    return squares_norm(npu, x, mean_square, epsilon, result);
  }
  return npu.norm(QnnOpType::RmsNorm, x, std::vector<float>(npu.shape(x).back(), 1), epsilon, result);
}

}  // namespace hexcast::htp
