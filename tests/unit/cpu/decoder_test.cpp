#include <map>
#include <numeric>

#include "backend/cpu/decoder/cpu_decoder.h"
#include "base/error.h"
#include "cpu/random_model.h"

namespace hexcast::cpu {
namespace {

// A decoder with its cells. Rows are queued, then run as one call.
struct Runner {
  Runner(const Graph& graph, const Options& options, int thread_count = 2)
      : width(graph.width(graph.output())),
        threads(thread_count),
        pool(options.cells),
        decoder(make_decoder(graph, threads, options)) {}

  Runner& add(const Tokens& tokens, int32_t first, int32_t end, int32_t sequence = 0, bool wanted = true) {
    for (int32_t i = first; i < end; ++i) rows.push_back({tokens[i], i, sequence, wanted, pool.claim(sequence, i)});
    return *this;
  }

  Floats run() {
    Floats outputs(std::ranges::count_if(rows, &Row::wants_output) * width, NAN);
    decoder->forward(std::exchange(rows, {}), pool, outputs);
    return outputs;
  }

  int64_t width;
  ThreadPool threads;
  CellPool pool;
  std::unique_ptr<CpuDecoder> decoder;
  std::vector<Row> rows;
};

void append(Floats& to, const Floats& more) { to.insert(to.end(), more.begin(), more.end()); }

constexpr std::array kArithmetics{std::pair{Arithmetic::Float, 3e-5F}, std::pair{Arithmetic::Integer, 1e-2F},
                                  std::pair{Arithmetic::Quick, 0.15F}};

class DecoderKernels : public EachKernel {};
INSTANTIATE_TEST_SUITE_P(All, DecoderKernels, EachKernel::all(), EachKernel::name);

TEST_P(DecoderKernels, MatchesTheReferenceInChunks) {
  const Tokens tokens = random_tokens(35, 1);
  for (const Design& design :
       {Design{.doubled = true}, Design{.heads = 2, .kv_heads = 2, .head_size = 66, .extras = false, .layers = 1},
        Design{.layers = 3, .window = 5}, Design{.layers = 3, .taps = 3}, Design{.layers = 1, .taps = 8},
        Design{.heads = 5, .kv_heads = 1, .layers = 1, .dtypes = {DType::BF16, DType::I8, DType::F32, DType::F16}}}) {
    const Graph graph = make_graph(design);
    const Floats expected = expected_rows(graph, tokens);
    for (const auto& [arithmetic, tolerance] : kArithmetics) {
      Runner runner(graph, {.arithmetic = arithmetic, .cells = 35, .kernels = &kernels()});
      Floats outputs;
      for (const auto& [first, end] : {std::pair{0, 1}, {1, 3}, {3, 7}, {7, 34}, {34, 35}}) {
        append(outputs, runner.add(tokens, first, end).run());
      }
      // On ARM the inputs of every integer matrix are rounded to bytes, and not only those of the 4-bit ones.
      const float slack = arithmetic == Arithmetic::Quick && kernels().coarse_takes_i8 ? 1.4F : 1;
      EXPECT_LT(distance(outputs, expected), slack * tolerance) << design.heads << " heads";
    }
  }
}

// Rounded activations could choose other experts, or turn a DeltaNet's small result around.
TEST_P(DecoderKernels, EveryOtherBlockMatchesTheReferenceInFloat) {
  const Tokens tokens = random_tokens(35, 1);
  for (const Design& design :
       {Design{.delta_size = 5}, Design{.layers = 3, .delta_size = 70},
        Design{.width = 32, .mlp_width = 64, .experts = 5}, Design{.is_gated = true, .per_layer = true}}) {
    const Graph graph = make_graph(design);
    Runner runner(graph, {.arithmetic = Arithmetic::Float, .cells = 35, .kernels = &kernels()});
    Floats outputs;
    for (const auto& [first, end] : {std::pair{0, 1}, {1, 3}, {3, 7}, {7, 33}, {33, 35}})
      append(outputs, runner.add(tokens, first, end).run());
    EXPECT_LT(distance(outputs, expected_rows(graph, tokens)), 1e-4F) << design.delta_size << " " << design.experts;
  }
}

TEST_P(DecoderKernels, NoBlockLetsARowDependOnItsCompany) {
  const Tokens tokens = random_tokens(50, 2);
  for (const Design& design : {Design{.delta_size = 20}, Design{.width = 32, .mlp_width = 32, .experts = 5},
                               Design{.borrows = true, .per_layer = true}}) {
    const Graph graph = make_graph(design);
    const Options options{.arithmetic = Arithmetic::Quick, .cells = 96, .kernels = &kernels()};
    const Floats all = Runner(graph, options, 1).add(tokens, 0, 50).run();
    Runner runner(graph, options, 3);
    Floats one_by_one =
        runner.add(random_tokens(20, 3), 0, 20, 1, false).add(tokens, 0, 29, 0, false).add(tokens, 29, 30).run();
    for (int32_t i = 30; i < 50; ++i) append(one_by_one, runner.add(tokens, i, i + 1).run());
    EXPECT_EQ(one_by_one, Floats(all.begin() + 29 * kVocabulary, all.end()));
  }
}

// Long enough for several passes and two segments of the cache.
TEST_P(DecoderKernels, ARowDependsNeitherOnThreadsNorOnItsCompany) {
  for (const int32_t window : {0, 7, 37}) {
    const auto [arithmetic, tolerance] = kArithmetics[window == 7 ? 1 : 2];
    const Graph graph = make_graph({.width = 8,
                                    .heads = 2,
                                    .kv_heads = 1,
                                    .head_size = 4,
                                    .layers = window == 0 ? 2 : 1,
                                    .window = window,
                                    .taps = window == 0 ? 3 : 0});
    const Tokens tokens = random_tokens(270, 2);
    const Options options{.arithmetic = arithmetic, .cells = 320, .kernels = &kernels()};
    const Floats at_once = Runner(graph, options, 1).add(tokens, 0, 250, 0, false).add(tokens, 250, 270).run();
    EXPECT_LT(distance(at_once, expected_rows(graph, tokens, 250)), tolerance);

    Runner runner(graph, options, 3);
    runner.add(random_tokens(20, 3), 0, 20, 1, false).add(tokens, 0, 250, 0, false).run();
    Floats one_by_one;
    for (int32_t i = 250; i < 270; ++i) append(one_by_one, runner.add(tokens, i, i + 1).run());
    EXPECT_EQ(one_by_one, at_once) << window;
  }
}

TEST(CpuDecoder, ARowDoesNotDependOnWhereItsPagesLie) {
  const Graph graph = make_graph({.width = 8, .heads = 2, .kv_heads = 1, .head_size = 4, .layers = 1});
  const Tokens tokens = random_tokens(280, 2);
  Runner runner(graph, {.cells = 320});
  // The text fills pages 1 to 17, meets another at 18, and goes on in page 0.
  runner.add(tokens, 0, 16, 1, false).add(tokens, 0, 271, 0, false).add(tokens, 0, 1, 2, false).run();
  runner.pool.roll_back(1, 0);
  ASSERT_EQ(runner.add(tokens, 271, 280).rows[1].cell, 0);
  EXPECT_EQ(runner.run(), Runner(graph, {.cells = 320}).add(tokens, 0, 271, 0, false).add(tokens, 271, 280).run());
}

TEST(CpuDecoder, StreamedWeightsGiveWhatResidentOnesDo) {
  const Graph graph = make_graph({.layers = 3});
  const Tokens tokens = random_tokens(20, 8);
  const auto outputs = [&](const Options& options) {
    Runner runner(graph, options);
    Floats all = runner.add(tokens, 0, 19).run();
    append(all, runner.add(tokens, 19, 20).run());
    return all;
  };
  for (const int64_t resident_bytes : {0, 20'000}) {
    EXPECT_EQ(outputs({.cells = 20, .resident_bytes = resident_bytes}), outputs({.cells = 20}));
  }
}

TEST(CpuDecoder, AnyOpMayComeLastAndAttentionMayBeMissing) {
  const Tokens tokens = random_tokens(9, 4);
  for (size_t nodes = 1; nodes <= 9; ++nodes) {
    const Graph graph = make_graph(nodes < 9 ? Design{.nodes = nodes} : Design{.layers = 0, .doubled = true});
    for (const auto& [arithmetic, tolerance] : kArithmetics) {
      Runner runner(graph, {.arithmetic = arithmetic, .cells = 9});
      runner.add(tokens, 0, 2, 0, false).run();
      const Floats outputs = runner.add(tokens, 2, 4, 0, false).add(tokens, 4, 9).run();
      EXPECT_LT(distance(outputs, expected_rows(graph, tokens, 4)), tolerance) << nodes;
    }
  }
}

TEST(CpuDecoder, KeepsInterleavedSequencesApartInACrowdedCache) {
  const Graph graph = make_graph({});
  const std::array texts{random_tokens(21, 5), random_tokens(21, 6), random_tokens(21, 7)};
  for (const auto& [arithmetic, tolerance] : kArithmetics) {
    Runner runner(graph, {.arithmetic = arithmetic, .cells = 63});
    for (int32_t sequence = 0; sequence < 3; ++sequence) runner.add(texts[sequence], 0, 5, sequence, false);
    runner.run();
    std::array<Floats, 3> outputs;
    for (int32_t position = 5; position < 21; position += 2) {
      for (int32_t i = 0; i < 6; ++i) runner.add(texts[i % 3], position + i / 3, position + i / 3 + 1, i % 3);
      const Floats all = runner.run();
      for (int32_t i = 0; i < 6; ++i)
        append(outputs[i % 3], {&all[i * kVocabulary], &all[i * kVocabulary] + kVocabulary});
    }
    for (size_t i = 0; i < 3; ++i) EXPECT_LT(distance(outputs[i], expected_rows(graph, texts[i], 5)), tolerance);
  }
}

TEST(CpuDecoder, ForgetsWhatWasRolledBack) {
  const Graph graph = make_graph({});
  const Tokens tokens = random_tokens(12, 8);
  for (const auto& [arithmetic, tolerance] : kArithmetics) {
    Runner runner(graph, {.arithmetic = arithmetic, .cells = 32});
    runner.add(tokens, 0, 7).add(random_tokens(20, 9), 7, 20).run();
    runner.decoder->write_cell(14, Floats(80, NAN));
    runner.pool.roll_back(0, 7);
    EXPECT_LT(distance(runner.add(tokens, 7, 12).run(), expected_rows(graph, tokens, 7)), tolerance);
  }
}

TEST(CpuDecoder, TakesACellFromAnotherDecoder) {
  const Graph graph = make_graph({});
  const Tokens tokens = random_tokens(6, 10);
  Runner source(graph, {.arithmetic = Arithmetic::Float, .cells = 1});
  source.add(tokens, 0, 1, 0, false).run();
  Floats cell(80);
  source.decoder->read_cell(0, cell);
  for (const auto& [arithmetic, tolerance] : kArithmetics) {
    Runner runner(graph, {.arithmetic = arithmetic, .cells = 6});
    runner.decoder->write_cell(runner.pool.claim(0, 0), cell);
    EXPECT_LT(distance(runner.add(tokens, 1, 6).run(), expected_rows(graph, tokens, 1)), tolerance);
    Floats held(80);
    runner.decoder->read_cell(0, held);
    EXPECT_LT(distance(held, cell), tolerance);
  }
}

TEST(CpuDecoder, RefusesWhatLiesOutsideItsTables) {
  const Graph graph = make_graph({});
  Runner runner(graph, {.cells = 4});
  EXPECT_THROW(runner.add({kVocabulary}, 0, 1).run(), Error);
  EXPECT_THROW(runner.decoder->write_cell(4, Floats(80)), Error);
  EXPECT_THROW(runner.decoder->write_cell(0, Floats(79)), Error);
}

struct Recorder : Observer {
  void see(size_t node, std::string_view name, std::span<const float> values, int64_t columns) override {
    EXPECT_TRUE(seen.try_emplace({node, name}, values.begin(), values.end()).second);
    rows[{node, name}] = std::ssize(values) / columns;
  }
  std::map<std::pair<size_t, std::string_view>, Floats> seen;
  std::map<std::pair<size_t, std::string_view>, int64_t> rows;
};

TEST(CpuDecoder, ShowsEveryInnerValueOfEveryRow) {
  constexpr int32_t kRows = 140;
  constexpr size_t kAttention = 3;
  constexpr size_t kMlp = 6;
  const Graph graph = make_graph({.layers = 1, .doubled = true});
  const Tokens tokens = random_tokens(kRows, 11);
  Recorder recorder;
  Runner runner(graph, {.arithmetic = Arithmetic::Float, .cells = kRows, .observer = &recorder});
  runner.add(tokens, 0, kRows - 1, 0, false).add(tokens, kRows - 1, kRows).run();

  using namespace inner;
  decltype(recorder.rows) rows{{{kAttention, kScores}, 2}, {{10, kOutput}, 1}};
  for (const size_t node : {0, 2, 3, 4, 5, 6, 7, 8, 9}) rows[{node, kOutput}] = kRows;
  for (const auto name : {kQ, kK, kV, kQNormed, kKNormed, kQRope, kKRope, kContext}) rows[{kAttention, name}] = kRows;
  for (const auto name : {kGate, kUp, kProduct}) rows[{kMlp, name}] = kRows;
  ASSERT_EQ(recorder.rows, rows);

  const auto seen = [&](size_t node, std::string_view name) -> const Floats& { return recorder.seen.at({node, name}); };
  EXPECT_LT(distance(seen(kMlp, kOutput), expected_rows(make_graph({.nodes = kMlp + 1}), tokens)), 3e-5);
  const float gate = seen(kMlp, kGate).back();
  EXPECT_NEAR(seen(kMlp, kProduct).back(), gate / (1 + std::exp(-gate)) * seen(kMlp, kUp).back(), 1e-5);

  Floats ranges(6, INFINITY);
  ranges.resize(12, -INFINITY);
  for (int64_t query = 0; query < kRows * 6; ++query) {
    const float* q = &seen(kAttention, kQRope)[query * 10];
    const int64_t head = query % 6;
    for (int64_t token = 0; token <= query / 6; ++token) {
      const float* k = &seen(kAttention, kKRope)[(token * 2 + head / 3) * 10];
      const float score = std::inner_product(q, q + 10, k, 0.F) / std::sqrt(10.F);
      ranges[head] = std::min(ranges[head], score);
      ranges[6 + head] = std::max(ranges[6 + head], score);
    }
  }
  EXPECT_LT(distance(seen(kAttention, kScores), ranges), 1e-5);

  Floats cell(40);
  runner.decoder->read_cell(0, cell);
  Floats first_token(seen(kAttention, kKRope).begin(), seen(kAttention, kKRope).begin() + 20);
  append(first_token, {seen(kAttention, kV).begin(), seen(kAttention, kV).begin() + 20});
  EXPECT_EQ(cell, first_token);
}

}  // namespace
}  // namespace hexcast::cpu
