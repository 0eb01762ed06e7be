// Every expert runs on every row, with a weight of 0 where it is not chosen. A prompt's call needs nearly all of them
// anyway.
#include <algorithm>
#include <cmath>

#include "backend/htp/lower/decoder/lowering.h"

namespace hexcast::htp {
namespace {

// Each row's weight for each expert.
TensorId route(Lowering& l, const Node& node) {
  constexpr float kHiddenDepth = 16;
  NpuBuilder& npu = l.npu;
  const bool by_sigmoid = node.flag("sigmoid"), renormalizes = node.flag("renormalize");
  Range seen = range_of(node, inner::kRouter);
  seen.low -= by_sigmoid ? 0 : kHiddenDepth;
  const TensorId logits = l.project(node, l.input(node, experts::X), {{experts::Router}}, l.with_headroom(seen));
  const TensorId shares = by_sigmoid ? npu.apply(QnnOpType::Sigmoid, {logits}, Encoding::unit()) : logits;
  TensorId scores = logits;
  if (const Weight* bias = l.graph.weight(node, experts::ChoiceBias)) {
    const auto [low, high] = std::ranges::minmax(bias->to_floats());
    scores = npu.apply(QnnOpType::ElementWiseAdd,
                       {by_sigmoid ? shares : npu.softmax(logits, 1), npu.channels(bias->to_floats())},
                       Encoding::covering({low, 1 + high}));
  }
  const TensorId least = npu.reduce_min(npu.greatest(scores, node.integer("chosen")));
  const TensorId is_left_out = npu.apply(QnnOpType::ElementWiseLess, {scores, least}, Encoding::truth());
  const auto hide = [&](TensorId x, float stand_in) {
    return npu.apply(QnnOpType::ElementWiseSelect, {is_left_out, npu.scalar(stand_in, npu.encoding(x)), x},
                     npu.encoding(x));
  };
  if (!by_sigmoid && renormalizes) return npu.softmax(hide(logits, npu.encoding(logits).range().low), 1);
  const TensorId chosen = hide(by_sigmoid ? shares : npu.softmax(logits, 1), 0);
  if (!renormalizes) return chosen;
  const Filter ones = fixed_filter(1, std::vector<int8_t>(npu.shape(chosen).back(), 127), 1.0F / 127);
  const TensorId total = npu.conv(chosen, ones, {}, Encoding::covering({0, node.number("chosen")}));
  return npu.apply(QnnOpType::ElementWiseDivide, {chosen, total}, Encoding::unit());
}

}  // namespace

TensorId lower_experts(Lowering& lowering, const Node& node) {
  NpuBuilder& npu = lowering.npu;
  const int64_t width = lowering.parts.width, inner_width = lowering.graph.width(node.inputs[experts::Down]);
  const Encoding products = Encoding::covering(range_of(node, inner::kProduct).mirrored().times(kProductHeadroom));
  const Encoding results = Encoding::covering(
      joined(branch_encoding(lowering, node).range(), lowering.encoding_of(node, inner::kExpert).range()).mirrored());
  const TensorId all_weights = route(lowering, node);
  std::optional<TensorId> sum, probes;
  const auto add_to = [&](std::optional<TensorId>& total, TensorId term) {
    total = total ? npu.apply(QnnOpType::ElementWiseAdd, {*total, term}, npu.encoding(term)) : term;
  };
  int64_t expert = 0;
  for (const TensorId weight : npu.split(all_weights, npu.shape(all_weights).back(), NpuBuilder::kLastAxis)) {
    const auto project = [&](TensorId x, size_t matrix, int64_t rows, Encoding result) {
      return npu.conv(x, {{*lowering.graph.weight(node, matrix), expert * rows, rows}}, {}, result);
    };
    const TensorId x = lowering.input(node, experts::X);
    const TensorId gate = project(x, experts::Gate, inner_width, lowering.encoding_of(node, inner::kGate));
    const TensorId up = project(x, experts::Up, inner_width, lowering.encoding_of(node, inner::kUp));
    const TensorId weighted = npu.apply(QnnOpType::ElementWiseMultiply, {up, weight}, npu.encoding(up));
    const TensorId product =
        npu.apply(QnnOpType::ElementWiseMultiply, {activate(npu, Activation::Silu, gate), weighted}, products);
    add_to(sum, project(product, experts::Down, width, results));
    add_to(probes, probe_product(lowering, node, product));
    ++expert;
  }
  lowering.probes.push_back(probes.value());
  return sum.value();
}

}  // namespace hexcast::htp
