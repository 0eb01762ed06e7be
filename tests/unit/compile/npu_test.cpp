// The NPU's lowering and host side, on the simulator and the emulator, against the plain float ops.
#include <fmt/format.h>
#include <gmock/gmock.h>

#include <set>

#include "../cpu/random_model.h"
#include "backend/htp/lower/decoder/lower.h"
#include "backend/htp/lower/decoder/variant.h"
#include "backend/htp/qnn/qnn_compiler.h"
#include "backend/htp/qnn/qnn_executor.h"
#include "backend/htp/run/call_plan.h"
#include "backend/htp/run/hybrid_decoder.h"
#include "backend/htp/run/npu_decoder.h"
#include "backend/htp/run/simulator.h"
#include "base/refusal.h"
#include "compile/target/graph_plan.h"
#include "cpu/random_model.h"
#include "graph/layers.h"
#include "quantize/activations/range_observer.h"
#include "runtime/decoder/session.h"
#include "runtime/devices.h"

// QNN keeps some memory until the process ends.
extern "C" [[gnu::visibility("default")]] const char* __lsan_default_suppressions() {
  return "leak:libQnnHtp.so\nleak:libQnnSystem.so\n";
}

namespace hexcast {
namespace {

using cpu::distance;
using cpu::expected_rows;
using cpu::Floats;
using cpu::random_tokens;
using testing::HasSubstr;

constexpr int32_t kContext = 64;
constexpr std::array kGenerations{"SA8295", "SM8475", "SA8255", "SM8650", "SM8750", "SM8850"};

// One of the two is 0.
struct Reach {
  int32_t window = 0;
  int64_t taps = 0;
};

Graph model_with(Reach reach) {
  return cpu::make_graph({.width = 32,
                          .heads = 4,
                          .head_size = 16,
                          .norm_gains = reach.window != 0,
                          .layers = reach.window + reach.taps != 0 ? 3 : 2,
                          .window = reach.window,
                          .taps = reach.taps,
                          .mlp_width = 128});
}

class Npu : public testing::TestWithParam<Reach> {
 protected:
  Npu() {
    RangeObserver observer(graph);
    Session session(graph, cpu::make_decoder(graph, threads, {cpu::Arithmetic::Float, kContext, &observer}), kContext,
                    {});
    for (unsigned seed = 0; seed < 8; ++seed) {
      session.truncate(0);
      session.feed({random_tokens(kContext, 100 + seed), kContext});
    }
    observer.store(graph);
  }

  static CompiledGraph sized(int32_t tokens, int32_t context, int32_t shard = 0, int32_t shards = 1) {
    return {.name = fmt::format("ar{}_cl{}_{}", tokens, context, shard),
            .tokens = tokens,
            .context = context,
            .shard = shard,
            .shards = shards};
  }

  Session open(const Soc& soc, const std::vector<CompiledGraph>& graphs, std::unique_ptr<htp::Executor> executor,
               std::optional<int32_t> hybrid_from = {}) {
    const int32_t context = std::ranges::max(graphs, {}, &CompiledGraph::context).context;
    auto npu = htp::make_decoder(graph, described_afresh(graph, soc, graphs), context, std::move(executor),
                                 htp::recompute_on_cpu(AttentionSinks(graph, threads).graph(), threads));
    return {
        graph,
        hybrid_from ? htp::make_hybrid_decoder(graph, std::move(npu), context, threads, *hybrid_from) : std::move(npu),
        context, AttentionSinks(graph, threads)};
  }

  std::unique_ptr<htp::Executor> emulator(const Soc& soc) {
    const htp::Qnn qnn = htp::Qnn::open({}, silence);
    return htp::make_qnn_executor(qnn, soc, [this, qnn, &soc](const CompiledGraph& wanted) {
      const TemporaryFolder folder;
      const auto capture = qnn.quiet();
      htp::QnnCompiler compiler(htp::Device(qnn, soc), false, [](std::string_view /*step*/) {});
      compiler.add(htp::lower(graph, soc, wanted));
      compiler.save(folder.path() / "graph.bin");
      return htp::ContextBinary{wanted.name, std::make_shared<MappedFile>(folder.path() / "graph.bin")};
    });
  }

  Reporter silence;
  ThreadPool threads{2};
  Graph graph = model_with(GetParam());
  // Logits have a deviation of about 1, and the 8-bit cache moves them by a few hundredths. The other models have a
  // layer more, and fewer cells over which to average.
  float tolerance = GetParam().window + GetParam().taps == 0 ? 0.12F : 0.2F;
};
INSTANTIATE_TEST_SUITE_P(Reaches, Npu, testing::Values(Reach{}, Reach{.window = 5}, Reach{.taps = 3}));

TEST_P(Npu, AnotherWindowWouldBeOverTheTolerance) {
  const Tokens text = random_tokens(33, 1);
  EXPECT_GT(
      distance(expected_rows(model_with({GetParam().window + 1, GetParam().taps}), text), expected_rows(graph, text)),
      3 * tolerance);
}

// The tuner goes by cycles alone, so every choice that it can make must be right on every generation.
TEST_P(Npu, EveryVariantGivesTheSameLogits) {
  const Tokens text = random_tokens(33, 1);
  const Floats expected = expected_rows(graph, text);
  size_t most_values = 0;
  for (const auto& parameter : htp::DecoderVariant::parameters())
    most_values = std::max(most_values, parameter.values.size());
  for (const char* name : kGenerations) {
    const Soc& soc = find_soc(name);
    for (size_t pick = 0; pick < most_values; ++pick) {
      htp::DecoderVariant variant;
      for (const auto& parameter : htp::DecoderVariant::parameters())
        variant.*parameter.choice = parameter.values[pick % parameter.values.size()];
      variant.blocks = 1;
      variant.slices = std::min(variant.slices, 2);  // four would be too narrow here
      std::vector graphs{sized(std::max(16, variant.token_rows), kContext), sized(8, 0)};
      graphs[0].variant = variant.choices();
      SCOPED_TRACE(fmt::format("{}, choice {}", name, pick));
      EXPECT_LT(
          distance(open(soc, graphs, htp::make_simulator(graph, soc, threads)).feed({text, text.size()}), expected),
          tolerance);
      EXPECT_LT(distance(open(soc, graphs, emulator(soc)).feed({text, text.size()}), expected), tolerance);
    }
  }
}

TEST_P(Npu, SkippingTheTriangleGivesTheSameLogits) {
  constexpr int32_t kTokens = 256;
  const Tokens text = random_tokens(kTokens, 1);
  const Floats expected = expected_rows(graph, text);
  for (const char* name : kGenerations) {
    const Soc& soc = find_soc(name);
    for (const int blocks : {2, 8}) {
      SCOPED_TRACE(fmt::format("{}, {} blocks", name, blocks));
      const htp::DecoderVariant variant{.token_rows = 16, .mask = htp::DecoderVariant::kSelectedMask, .blocks = blocks};
      ASSERT_EQ(htp::suits(variant, graph, soc, kTokens), soc.arch != 69);
      if (soc.arch == 69) continue;
      // The small call goes on after a row that overflows.
      std::vector graphs{sized(kTokens, kTokens + kContext), sized(16, kTokens + kContext), sized(8, 0)};
      graphs[0].variant = variant.choices();
      EXPECT_LT(distance(open(soc, graphs, emulator(soc)).feed({text, text.size()}), expected), tolerance);
    }
  }
  EXPECT_FALSE(htp::suits({.token_rows = 4, .blocks = 4}, graph, find_soc("SA8255"), 16));
}

TEST_P(Npu, AnyMixOfCallsAndRollBacksKeepsTheCacheRight) {
  const Soc& soc = find_soc("SA8255");
  std::vector graphs{sized(1, 0), sized(8, 0)};
  for (const int32_t tokens : {1, 8, 16}) {
    for (const int32_t context : {32, kContext})
      graphs.insert(graphs.end(), {sized(tokens, context, 0, 2), sized(tokens, context, 1, 2)});
  }
  for (const auto hybrid_from : {std::optional<int32_t>(), std::optional(INT32_MAX), std::optional(30)}) {
    Session session = open(soc, graphs, htp::make_simulator(graph, soc, threads), hybrid_from);
    std::mt19937 random(3);
    for (int step = 0; step < 60; ++step) {
      const size_t kept = random() % 4 == 0 ? random() % kContext : kContext - 1;
      session.truncate(kept);
      const size_t before = session.tokens().size();
      const Tokens more =
          random_tokens(std::min<size_t>(1 + random() % (step % 2 == 0 ? 3 : 40), kContext - before), step);
      const size_t rows = 1 + random() % more.size();
      const std::span<const float> logits = session.feed({more, rows});
      const auto first = static_cast<int64_t>(before + more.size() - rows);
      ASSERT_LT(distance(logits, expected_rows(graph, session.tokens(), first)), tolerance) << "step " << step;
    }
  }
}

// Bit for bit on the simulator, through calls of two sizes and two lengths.
TEST_P(Npu, ATreeOfDraftsGivesTheLogitsOfPlainDecoding) {
  const Soc& soc = find_soc("SA8255");
  std::vector graphs{sized(16, 0)};
  for (const int32_t context : {32, kContext}) {
    graphs.insert(graphs.end(), {sized(8, context), sized(16, context)});
    graphs.back().verifies_drafts = true;
  }
  const bool branches = GetParam().taps == 0;
  for (const bool is_simulated : {true, false}) {
    const auto executor = [&] { return is_simulated ? htp::make_simulator(graph, soc, threads) : emulator(soc); };
    Session plain = open(soc, graphs, executor()), drafting = open(soc, graphs, executor());
    const Tokens text = random_tokens(is_simulated ? 48 : 20, 4);
    std::mt19937 random(5);
    for (size_t length = 2; length + 4 < text.size(); ++length) {
      std::vector<Draft> drafts;
      const size_t right = random() % 5;
      for (int32_t depth = 0, parent = Draft::kRoot; depth < 4; ++depth) {
        const int32_t token = text[length + depth], wrong = (token + 1) % static_cast<int32_t>(cpu::kVocabulary);
        if (branches) drafts.insert(drafts.end(), {{wrong, parent}, {token, static_cast<int32_t>(drafts.size())}});
        drafts.push_back({token, parent});
        parent = static_cast<int32_t>(drafts.size()) - 1;
      }
      drafting.catch_up(std::span(text).first(length), 1, drafts);
      for (size_t step = 0; step <= right; ++step) {
        const std::span<const float> logits = step == 0 ? drafting.last_logits(0) : drafting.accept(text[length]);
        if (logits.empty()) break;  // it overflowed
        length += step == 0 ? 0 : 1;
        const std::span<const float> expected = plain.catch_up(std::span(text).first(length), 1);
        ASSERT_LE(distance(logits, Floats(expected.begin(), expected.end())), is_simulated ? 0 : tolerance / 2)
            << length;
      }
    }
    EXPECT_GT(drafting.tokens().size(), text.size() - 8);
  }
}

TEST(Variants, AnMlpIsNeverCutIntoSlicesThatQnnGetsWrong) {
  EXPECT_TRUE(htp::suits({.slices = 2}, model_with({}), find_soc("SA8255"), 8));
  EXPECT_FALSE(htp::suits({.slices = 4}, model_with({}), find_soc("SA8255"), 8));
  EXPECT_THAT(refusal([] { plan_graphs(cpu::make_graph({.mlp_width = 32}), find_soc("SM8650"), {64, 16}); }),
              HasSubstr("only 32 channels"));
}

TEST(CallPlan, CoversAPromptWithTheCheapestCalls) {
  const auto costing = [](int32_t tokens, int32_t context, uint64_t cycles) {
    return CompiledGraph{.tokens = tokens, .context = context, .cycles = cycles};
  };
  const std::vector graphs{costing(8, 0, 1),        costing(8, 1024, 48),   costing(128, 512, 82),
                           costing(128, 1024, 106), costing(512, 544, 220), costing(512, 1024, 265)};
  const Graph model = cpu::make_graph({.layers = 1});
  const htp::CallPlan plan(graphs, Layers(model));
  const auto calls = [&](int32_t rows, int32_t filled) {
    std::vector<int32_t> sizes;
    while (rows > 0) {
      const htp::CallPlan::Step step = plan.next(rows, filled);
      sizes.push_back(step.chain->tokens);
      rows -= step.rows;
      filled += step.rows;
    }
    return sizes;
  };
  EXPECT_THAT(calls(1023, 1), testing::ElementsAre(512, 512));
  EXPECT_THAT(calls(200, 1), testing::ElementsAre(128, 128));
  EXPECT_THAT(calls(300, 1), testing::ElementsAre(512));
  EXPECT_THAT(calls(515, 1), testing::UnorderedElementsAre(8, 512));
  EXPECT_THAT(calls(12, 1012), testing::ElementsAre(8, 8));
}

TEST_P(Npu, HybridCallsTheNpuForThePromptAlone) {
  const Soc& soc = find_soc("SM8650");
  Usage usage;
  Session session = open(soc, {sized(16, kContext), sized(8, 0)}, metered(emulator(soc), usage), INT32_MAX);
  const Tokens text = random_tokens(kContext, 2);
  session.feed({std::span(text).first(33)});
  Floats logits;
  for (size_t length = 34; length <= text.size(); ++length) {
    std::ranges::copy(session.catch_up(std::span(text).first(length), 1), std::back_inserter(logits));
  }
  EXPECT_LT(distance(logits, expected_rows(graph, text, 33)), tolerance);
  EXPECT_EQ(usage.calls, 3);
}

TEST_P(Npu, SequencesShareACallWithoutSeeingEachOther) {
  const Soc& soc = find_soc("SA8255");
  Session session = open(soc, {sized(8, kContext), sized(8, 0)}, htp::make_simulator(graph, soc, threads));
  for (unsigned step = 0; step < 4; ++step) {
    const Tokens one = random_tokens(3, step);
    const Tokens other = random_tokens(5, 50 + step);
    const std::span<const float> logits =
        session.feed(std::array{Session::Feed{one, 1, 0}, Session::Feed{other, 1, 1}});
    for (const int32_t sequence : {0, 1}) {
      const Tokens& text = session.tokens(sequence);
      EXPECT_LT(distance(logits.subspan(sequence * cpu::kVocabulary, cpu::kVocabulary),
                         expected_rows(graph, text, std::ssize(text) - 1)),
                tolerance);
    }
  }
}

// The outline of a model of real size: its weights are never touched, so all of them are one sparse file.
// Layers outside `attending` have a short convolution, unless that is empty.
Graph large_model(int64_t width, int layers, const std::set<int>& attending = {}) {
  const TemporaryFolder folder;
  write_file(folder.path() / "zeros", "");
  fs::resize_file(folder.path() / "zeros", 8 * width * width);
  const auto zeros = std::make_shared<MappedFile>(folder.path() / "zeros");
  Graph graph;
  const auto weight = [&](Shape shape) {
    return graph.add_constant("w", {Tensor(DType::F16, std::move(shape), zeros, 0)});
  };
  const Attributes attributes{
      {"epsilon", 1}, {"heads", width / 64}, {"kv_heads", 4}, {"head_size", 64}, {"score_scale", 1}};
  const auto node = [&](Op op, const std::vector<ValueId>& inputs) {
    return graph.add_node(op, "node", inputs, attributes);
  };
  ValueId x = node(Op::Embedding, {graph.add_input("tokens", {kTokens}), weight({width, width})});
  const ValueId angles = node(Op::RotaryAngles, {graph.add_input("positions", {kTokens}), weight({32})});
  for (int layer = 0; layer < layers; ++layer) {
    const ValueId normed = node(Op::RmsNorm, {x});
    const auto square = [&] { return weight({width, width}); };
    x = node(Op::Add,
             {x, attending.empty() || attending.contains(layer)
                     ? node(Op::SelfAttention,
                            {normed, angles, square(), weight({256, width}), weight({256, width}), square()})
                     : node(Op::ShortConv, {normed, square(), square(), square(), weight({3 * width}), square()})});
    x = node(Op::Add, {x, node(Op::GatedMlp, {node(Op::RmsNorm, {x}), weight({4 * width, width}),
                                              weight({4 * width, width}), weight({width, 4 * width})})});
  }
  node(Op::Linear, {node(Op::RmsNorm, {x}), weight({width, width})});
  return graph;
}

TEST(Plan, AModelOfLfm2sSizeKeepsEachShardWithinACall) {
  const Graph graph = large_model(2048, 16, {2, 5, 8, 10, 12, 14});
  const PlanRequest request{.context = 4096, .prefill = 128, .share_weights = true, .weight_bits = 8};
  const int32_t shards = plan_graphs(graph, find_soc("SM8650"), request).front().shards;
  EXPECT_GE(shards, 3) << "a gigabyte of weights, at 400 MB a call";
  EXPECT_EQ(Layers(graph).kv_size(), 6 * 2 * 256);
}

std::vector<int32_t> call_sizes(const std::vector<CompiledGraph>& plan) {
  std::vector<int32_t> sizes;
  for (const CompiledGraph& graph : plan) {
    if (!htp::is_head(graph) && graph.shard == 0) sizes.push_back(graph.tokens);
  }
  return sizes;
}

TEST(Plan, ChipsThatCannotShareGetAsManyCopiesAsFit) {
  const auto plan = [](int layers) {
    return plan_graphs(large_model(2048, layers), find_soc("SA8295"), {1024, 128, 0, false, 8});
  };
  EXPECT_THAT(call_sizes(plan(2)), testing::ElementsAre(8, 16, 128));
  EXPECT_THAT(call_sizes(plan(16)), testing::ElementsAre(16, 128));
  EXPECT_THAT(call_sizes(plan(40)), testing::ElementsAre(16));
  EXPECT_EQ(plan(2).front().shards, 1);
  EXPECT_EQ(plan(16).front().shards, 3);
}

TEST(Plan, WhatCannotFitIsRefusedWithWhatWould) {
  const Graph graph = large_model(4096, 24);
  const Soc& soc = find_soc("SM8475");
  EXPECT_THAT(refusal([&] { plan_graphs(graph, soc, {1024, 128, 0, true, 8}); }), HasSubstr("--quant 16a4w"));
  EXPECT_THAT(refusal([&] { plan_graphs(graph, soc, {131072, 128, 0, true, 4}); }), HasSubstr("use --context"));
  EXPECT_THAT(refusal([&] { plan_graphs(graph, soc, {1024, 128, 1, true, 4}); }), HasSubstr("--shards from 2 to 24"));
  EXPECT_EQ(refusal([&] { plan_graphs(graph, soc, {1024, 128, 0, true, 4}); }), "");
}

TEST(Plan, AChipWithSeveralSessionsTakesMoreThanOneHolds) {
  const Graph graph = large_model(4096, 36);
  EXPECT_THAT(refusal([&] { plan_graphs(graph, find_soc("SM8475"), {4096, 128, 0, false, 4}); }), HasSubstr("3500 MB"));
  EXPECT_GT(plan_graphs(graph, find_soc("SM8650"), {4096, 128, 0, true, 4}).front().shards, 2);
  EXPECT_THAT(refusal([&] { plan_graphs(graph, find_soc("SM8650"), {524288, 128, 0, true, 8}); }),
              HasSubstr("14000 MB"));
}

}  // namespace
}  // namespace hexcast
