#include "graph/coarse_head.h"

#include <gmock/gmock.h>

#include "backend/htp/run/npu_decoder.h"
#include "backend/htp/run/simulator.h"
#include "cpu/random_model.h"
#include "graph/layers.h"
#include "quantize/activations/range_observer.h"
#include "runtime/decoder/session.h"
#include "runtime/devices.h"

namespace hexcast {
namespace {

// The coarse head here is nonsense, so a logit can be right only if it was computed again.
TEST(CoarseHead, TheLikeliestLogitsAndThoseThatAreAskedForAreExact) {
  constexpr int32_t kCells = 32, kTokenCount = 1000;
  std::mt19937 random(1);
  ThreadPool threads(1);
  Graph exact = cpu::make_graph({.width = 32, .heads = 4, .head_size = 16, .layers = 1, .nodes = 9});
  exact.add_node(Op::Linear, "head",
                 {exact.output(), exact.add_constant("head", cpu::random_matrix(random, DType::I8, kTokenCount, 32))});
  const Tokens text = cpu::random_tokens(8, 1);
  RangeObserver observer(exact);
  Session(exact, cpu::make_decoder(exact, threads, {cpu::Arithmetic::Float, kCells, &observer}), kCells, {})
      .feed({text, text.size()});
  observer.store(exact);
  Graph coarse = exact;
  coarse.add_constant(std::string(CoarseHead::kRows), cpu::random_matrix(random, DType::I4, kTokenCount, 32));
  coarse.add_constant(std::string(CoarseHead::kMeanRow), {Tensor(DType::F32, {32}, std::vector<float>(32))});
  coarse.set_range(coarse.nodes().size() - 1, inner::kCoarseLogits,
                   Tensor(DType::F32, {2, 1}, std::vector{-20.F, 20.F}));

  const Soc& soc = find_soc("SM8650");
  const auto open = [&](const Graph& graph) {
    const std::vector<CompiledGraph> graphs{{.name = "layers", .tokens = 8, .context = kCells},
                                            {.name = "head", .tokens = 8}};
    return Session(graph,
                   htp::make_decoder(graph, described_afresh(graph, soc, graphs), kCells,
                                     htp::make_simulator(graph, soc, threads), nullptr),
                   kCells, {});
  };
  Session reference = open(exact), session = open(coarse);
  const std::span<const float> expected = reference.feed({text}), logits = session.feed({text});
  const auto is_right = [&](int32_t token) { return std::abs(logits[token] - expected[token]) < 2e-3F; };
  std::vector<int32_t> wrong;
  for (int32_t token = 0; token < kTokenCount; ++token) {
    if (!is_right(token)) wrong.push_back(token);
  }
  EXPECT_NEAR(kTokenCount - wrong.size(), CoarseHead::kRescored, 6);

  std::vector<float> allowed(kTokenCount, -INFINITY);
  wrong.erase(wrong.begin(), wrong.end() - 50);
  for (const int32_t token : wrong) allowed[token] = 0;
  EXPECT_TRUE(session.rescore(allowed));
  EXPECT_TRUE(std::ranges::all_of(wrong, is_right));
  EXPECT_FALSE(reference.rescore(allowed));
}

}  // namespace
}  // namespace hexcast
