#include "compile/accuracy/tolerance.h"

#include <algorithm>

#include "graph/flow.h"
#include "graph/rewrite/rewriter.h"
#include "runtime/tensor/signal_to_noise.h"

namespace hexcast {

Tolerance::Tolerance(const Recipe& recipe, double min_snr) {
  constexpr double kMargin = 6, kHeavy = 26, kOfMany = 20;
  const double least = std::max(recipe == kFp16    ? 33.0
                                : recipe == k16a8w ? 30.5
                                : recipe == k8a8w  ? 22.0
                                                   : 20.0,
                                min_snr);
  most = ratio_of(least);
  wanted = ratio_of(least + kMargin);
  for_heavy = ratio_of(std::max(std::min(least, kHeavy), min_snr));
  of_many = ratio_of(std::max(kOfMany, min_snr));
  refused = ratio_of(min_snr);
}

Tolerance Tolerance::for_four_bits(double min_snr) {
  constexpr double kLeftToTheChip = 1.5;
  Tolerance weights(k16a4w, min_snr);
  weights.wanted = weights.most;
  weights.most /= kLeftToTheChip;
  return weights;
}

Tolerance Tolerance::lenient(const Recipe& recipe, double min_snr) {
  Tolerance wider(recipe, min_snr);
  wider.wanted *= wider.of_many / wider.most;
  wider.most = wider.for_heavy = wider.of_many;
  return wider;
}

Tolerance Tolerance::for_model(const Graph& graph, Judge& judge, const std::vector<Example>& examples,
                               ThreadPool& threads) const {
  constexpr double kOwnNoises = 3;
  if (std::ranges::count(graph.nodes(), Op::Snap, &Node::op) == 0) return *this;
  const auto unrounded = [](Rewriter& r, const Node& node, const Shape& /*shape*/) {
    return node.op == Op::Snap ? r.add(Op::Clip, node.inputs, ends_of_grid(node.attributes)) : kAbsent;
  };
  cpu::Evaluator evaluator(Rewriter::rewrite(judge.exposing(graph), {unrounded}), threads);
  Tolerance wider = *this;
  for (const Example& example : examples) {
    const double own = std::min(kOwnNoises * judge.noise(example, evaluator.run(example.inputs)).worst(), refused);
    for (double* limit : {&wider.most, &wider.wanted, &wider.for_heavy, &wider.of_many}) *limit = std::max(*limit, own);
  }
  return wider;
}

}  // namespace hexcast
