// Rows that overflow on the NPU, on the simulator, against the plain float ops.
#include "backend/htp/run/overflow.h"

#include <fmt/format.h>
#include <gmock/gmock.h>

#include "backend/htp/run/hybrid_decoder.h"
#include "backend/htp/run/simulator.h"
#include "cpu/random_model.h"
#include "graph/layers.h"
#include "quantize/activations/range_observer.h"
#include "runtime/decoder/session.h"
#include "runtime/devices.h"

namespace hexcast {
namespace {

constexpr int32_t kSinkToken = 0, kSinkCells = 96;

// Gives `edit` the values of one of a node's matrices, as floats.
template <class Edit>
void edit_matrix(Graph& graph, const Node& node, size_t input, const Edit& edit) {
  Weight weight = *graph.weight(node, input);
  cpu::Floats values = weight.values.to_floats();
  edit(std::span(values), weight.values.columns());
  weight.values = Tensor(DType::F32, weight.values.shape(), std::move(values)).cast(weight.values.dtype());
  graph.replace_constant(node.inputs[input], weight);
}

// Only kSinkToken has anything in the stream's first channel, which alone wakes the first MLP's first neuron.
// With `post_norms` that neuron stays in range, and a norm's gain makes it large.
Graph model_with_a_sink(bool post_norms) {
  Graph graph = cpu::make_graph({.width = 32,
                                 .heads = 4,
                                 .head_size = 16,
                                 .extras = false,
                                 .window = post_norms ? kSinkCells : 0,
                                 .dtypes = {DType::I8}});
  const Layers parts(graph);
  edit_matrix(graph, *parts.embedding, 1, [](std::span<float> values, int64_t width) {
    for (int64_t token = 0; token < cpu::kVocabulary; ++token) values[token * width] = token == kSinkToken ? 8 : 0;
  });
  edit_matrix(graph, *parts.mixers[0].node, attention::Out,
              [](std::span<float> values, int64_t width) { std::ranges::fill(values.first(width), 0); });
  const Node& first_mlp = *std::ranges::find(graph.nodes(), Op::GatedMlp, &Node::op);
  for (const size_t input : {mlp::Gate, mlp::Up}) {
    edit_matrix(graph, first_mlp, input, [](std::span<float> values, int64_t width) {
      std::ranges::fill(values.first(width), 0);
      values[0] = 127;
    });
    Weight weight = *graph.weight(first_mlp, input);
    cpu::Floats scales = weight.scales.to_floats();
    scales[0] = post_norms ? 0.003F : 0.05F;
    weight.scales = Tensor(DType::F32, weight.scales.shape(), std::move(scales));
    graph.replace_constant(first_mlp.inputs[input], weight);
  }
  if (!post_norms) return graph;
  edit_matrix(graph, first_mlp, mlp::Down, [](std::span<float> values, int64_t width) {
    std::ranges::fill(values.first(width), 0);
    values[0] = 127;
  });
  const Node& norm = (&first_mlp)[1];
  cpu::Floats gains = graph.weight(norm, 1)->to_floats();
  gains[0] = 300;
  graph.replace_constant(norm.inputs[1], {Tensor(DType::F32, {parts.width}, std::move(gains))});
  return graph;
}

Tokens without_sinks(size_t count, unsigned seed) {
  Tokens tokens = cpu::random_tokens(count, seed);
  std::ranges::replace(tokens, kSinkToken, kSinkToken + 1);
  return tokens;
}

// The parameter is `post_norms`.
class Overflow : public testing::TestWithParam<bool> {
 protected:
  Overflow() {
    RangeObserver observer(graph);
    Session session(graph, cpu::make_decoder(graph, threads, {cpu::Arithmetic::Float, kSinkCells, &observer}),
                    kSinkCells, {});
    for (unsigned seed = 0; seed < 4; ++seed) session.catch_up(without_sinks(kSinkCells, 100 + seed), kSinkCells);
    // As a compile does for the usual first tokens.
    observer.see_cell(AttentionSinks(graph, threads).get(kSinkToken).cell);
    observer.store(graph);
  }

  htp::Recompute counted_on_cpu() {
    return [this, on_cpu = htp::recompute_on_cpu(AttentionSinks(graph, threads).graph(), threads)](
               htp::NpuDecoder& npu, std::span<const Row> rows, const CellPool& pool, std::span<float> outputs) {
      recomputed.push_back(rows.size());
      on_cpu(npu, rows, pool, outputs);
    };
  }

  Session open(htp::Recompute recompute, bool hybrid = false) {
    std::vector<CompiledGraph> graphs{{.name = "head", .tokens = 8}};
    for (const int32_t tokens : {1, 8, 32}) {
      for (const int32_t context : {48, kSinkCells}) {
        for (const int32_t shard : {0, 1}) {
          const std::string name = fmt::format("ar{}_cl{}_{}", tokens, context, shard);
          graphs.push_back({.name = name, .tokens = tokens, .context = context, .shard = shard, .shards = 2});
        }
      }
    }
    const Soc& soc = find_soc("SA8255");
    auto npu = htp::make_decoder(graph, described_afresh(graph, soc, graphs), kSinkCells,
                                 htp::make_simulator(graph, soc, threads), std::move(recompute));
    return {graph, hybrid ? htp::make_hybrid_decoder(graph, std::move(npu), kSinkCells, threads) : std::move(npu),
            kSinkCells, AttentionSinks(graph, threads)};
  }

  float error_on(Session session, const Tokens& text) const {
    return cpu::distance(session.feed({text, text.size()}), cpu::expected_rows(graph, text));
  }

  static constexpr float kTolerance = 0.2F;
  ThreadPool threads{2};
  Graph graph = model_with_a_sink(GetParam());
  std::vector<size_t> recomputed;  // the rows of each pass on the CPU
};
INSTANTIATE_TEST_SUITE_P(PostNorms, Overflow, testing::Bool());

TEST_P(Overflow, NearSinksShareAPassUpToTheLastCell) {
  Tokens text = without_sinks(kSinkCells, 1);
  for (const int32_t position : {2, 5, 30, kSinkCells - 1}) text[position] = kSinkToken;
  EXPECT_GT(error_on(open(nullptr), text), 3 * kTolerance);
  EXPECT_LT(error_on(open(counted_on_cpu()), text), kTolerance);
  // Under a gain of 300 an ordinary row nears the end of its range too, and joins the last pass.
  EXPECT_THAT(recomputed, testing::ElementsAre(4, 1, testing::Le(GetParam() ? 6 : 1)));
}

TEST_P(Overflow, AnyMixOfSequencesCallsAndRollBacksIsRight) {
  for (const bool hybrid : {false, true}) {
    Session session = open(counted_on_cpu(), hybrid);
    std::mt19937 random(5);
    for (int step = 0; step < 60; ++step) {
      std::array<Tokens, 2> more;
      std::vector<Session::Feed> feeds;
      for (const int32_t sequence : {step % 2, 1 - step % 2}) {
        session.truncate(random() % 40, sequence);
        const size_t room = 40 - session.tokens(sequence).size();
        more[sequence] = cpu::random_tokens(std::min<size_t>(room, 1 + random() % (step % 3 == 0 ? 30 : 3)), random());
        if (random() % 2 == 0) more[sequence][random() % more[sequence].size()] = kSinkToken;
        feeds.push_back({more[sequence], 1 + random() % more[sequence].size(), sequence});
      }
      std::span<const float> logits = session.feed(feeds);
      for (const Session::Feed& feed : feeds) {
        const Tokens& text = session.tokens(feed.sequence);
        const cpu::Floats expected =
            cpu::expected_rows(graph, text, static_cast<int64_t>(text.size() - feed.logit_rows));
        ASSERT_LT(cpu::distance(logits.first(expected.size()), expected), kTolerance) << "step " << step;
        logits = logits.subspan(expected.size());
      }
    }
  }
  EXPECT_GT(recomputed.size(), 40);
}

TEST_P(Overflow, LogitsPastTheirRangeAreRecomputed) {
  const Tokens text = without_sinks(30, 2);
  graph.set_range(graph.nodes().size() - 1, inner::kOutput, Tensor(DType::F32, {2, 1}, cpu::Floats{-5, 1}));
  EXPECT_GT(error_on(open(nullptr), text), 3 * kTolerance);
  EXPECT_LT(error_on(open(counted_on_cpu()), text), kTolerance);
}

}  // namespace
}  // namespace hexcast
