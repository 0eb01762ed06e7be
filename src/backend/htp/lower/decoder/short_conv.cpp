// A call's rows may belong to several sequences, so QNN's own convolution, which would reach across them, is of no use.
// Each tap is a product with the rows shifted down once more; where a sequence begins, the host's rows take their
// place.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "backend/htp/lower/decoder/lowering.h"

namespace hexcast::htp {
namespace {

// Moves each token's values to the next token, and the last one's to the first. Tokens run along axis 2, then axis 1.
TensorId roll_tokens(NpuBuilder& npu, TensorId x) {
  const auto roll_rows = [&](TensorId column) {
    if (npu.shape(column)[1] == 1) return column;
    const auto [rest, last] = npu.split_off_last(column, 1);
    return npu.concat({last, rest}, 1);
  };
  if (npu.shape(x)[2] == 1) return roll_rows(x);
  const auto [rest, last] = npu.split_off_last(x, 2);
  return npu.concat({roll_rows(last), rest}, 2);
}

// For each token, what `x` holds for the one before it. `given` has that where a sequence begins, and zeros elsewhere.
TensorId one_token_back(Lowering& l, TensorId x, TensorId given) {
  if (l.tokens == 1) return given;
  // With this scale 1 is exact, so the product changes no value.
  const TensorId continues =
      l.common_input(role::kContinues, -1, l.rows_of(1), [] { return Encoding{.scale = 1.0F / 32768}; });
  const Encoding encoding = l.npu.encoding(x);
  const TensorId within = l.npu.apply(QnnOpType::ElementWiseMultiply, {roll_tokens(l.npu, x), continues}, encoding);
  return l.npu.apply(QnnOpType::ElementWiseAdd, {within, given}, encoding);
}

// The most by which the convolution can magnify its input.
float greatest_gain(const std::vector<float>& taps, size_t width) {
  std::vector<float> gains(width);
  for (size_t i = 0; i < taps.size(); ++i) gains[i % width] += std::abs(taps[i]);
  return std::ranges::max(gains);
}

TensorId convolve_tokens(Lowering& l, const Node& node, TensorId gated, int layer) {
  NpuBuilder& npu = l.npu;
  const BlockState& state = l.parts.mixers[layer].state;
  const int64_t width = state.width();
  const auto port = [&](std::string_view age) {
    return Port{fmt::format("{}_{}_{}", age, role::kHistory, layer), std::string(role::kHistory), layer};
  };
  const TensorId past = npu.input(port("past"), l.rows_of(state.depth * width), npu.encoding(gated));
  npu.output(gated, port("new"));

  // This range holds every sum of states that are in theirs, and the host checks those, so nothing here needs a probe.
  const std::vector<float> taps = l.graph.weight(node, short_conv::Taps)->to_floats();
  const Encoding sums = Encoding::symmetric(npu.encoding(gated).range().magnitude() * greatest_gain(taps, width), 16);
  const auto times_tap = [&](TensorId x, int64_t back) {
    const auto first = taps.begin() + (state.depth - back) * width;
    return npu.apply(QnnOpType::ElementWiseMultiply, {x, npu.channels({first, first + width})}, sums);
  };
  TensorId sum = times_tap(gated, 0);
  TensorId earlier = gated;
  int64_t back = 0;
  for (const TensorId given : npu.split(past, state.depth, NpuBuilder::kLastAxis)) {
    earlier = one_token_back(l, earlier, given);
    sum = npu.apply(QnnOpType::ElementWiseAdd, {sum, times_tap(earlier, ++back)}, sums);
  }
  return sum;
}

}  // namespace

TensorId lower_short_conv(Lowering& lowering, const Node& node, int layer) {
  const auto project = [&](size_t weight, std::string_view inner_name) {
    return lowering.project(node, lowering.input(node, short_conv::X), {{weight}},
                            lowering.encoding_of(node, inner_name));
  };
  const TensorId b = project(short_conv::B, inner::kB);
  const TensorId v = project(short_conv::V, inner::kV);
  const TensorId c = project(short_conv::C, inner::kC);
  const Encoding cached = Encoding::symmetric(range_of(node, inner::kGated).magnitude() * kProductHeadroom, 16);
  const TensorId gated = lowering.npu.apply(QnnOpType::ElementWiseMultiply, {b, v}, cached);
  return project_product(lowering, node, c, convolve_tokens(lowering, node, gated, layer), {b, v, c});
}

}  // namespace hexcast::htp
