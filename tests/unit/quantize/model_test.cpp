#include <fmt/format.h>
#include <gmock/gmock.h>
#include <unistd.h>

#include <algorithm>

#include "quantize/activations/range_observer.h"
#include "quantize/activations/smoothing.h"
#include "quantize/random_model.h"
#include "quantize/support.h"
#include "quantize/weights/rounding.h"
#include "quantize/weights/sensitivity.h"
#include "quantize/weights/sequential_gptq.h"
#include "quantize/weights/sink_weights.h"

namespace hexcast {
namespace {

using testing::ElementsAre;
using Text = std::vector<int32_t>;

ValueId find(const Graph& graph, std::string_view name) {
  return static_cast<ValueId>(std::ranges::find(graph.values(), name, &Value::name) - graph.values().begin());
}

void multiply(Graph& graph, std::string_view name, float factor) {
  Matrix matrix = to_matrix(graph.value(find(graph, name)).constant);
  for (float& value : matrix.values) value *= factor;
  graph.replace_constant(find(graph, name), to_weight(matrix));
}

class Quantizing : public testing::TestWithParam<Design> {
 protected:
  void SetUp() override { fs::create_directories(folder); }
  void TearDown() override { fs::remove_all(folder); }

  Text random_text(size_t length) {
    Text tokens(length);
    for (int32_t& token : tokens) token = static_cast<int32_t>(random() % kVocabulary);
    return tokens;
  }

  std::vector<Passage> sample(const Graph& graph, size_t count = 24, size_t length = 32) {
    std::vector<Text> texts(count);
    for (Text& each : texts) each = random_text(length);
    std::vector<Passage> passages = to_passages(texts);
    open_passages(passages, graph, threads);
    return passages;
  }

  Graph in_floats(const PreparedModel& model) {
    Graph graph = model.outline();
    for (ValueId id = 0; id < std::ssize(graph.values()); ++id) {
      const Value& value = graph.value(id);
      if (!value.is_constant()) continue;
      graph.replace_constant(id, {Tensor(DType::F32, value.shape, model.rows(id, 0, value.shape[0], threads).values)});
    }
    return graph;
  }

  Graph with_ranges(Graph graph) {
    RangeObserver observer(graph);
    CellPool pool(static_cast<int32_t>(text.size()));
    std::vector<Row> rows;
    for (int32_t i = 0; i < std::ssize(text); ++i) rows.push_back({text[i], i, 0, true, pool.claim(0, i)});
    std::vector<float> logits(rows.size() * kVocabulary);
    cpu::make_decoder(graph, threads, {cpu::Arithmetic::Float, pool.capacity(), &observer})
        ->forward(rows, pool, logits);
    observer.store(graph);
    return graph;
  }

  [[nodiscard]] double logit_error(const Graph& graph, const Graph& checkpoint) const {
    return relative_error(run_reference(graph, text).to_floats(), run_reference(checkpoint, text).to_floats());
  }

  Graph in_8_bits(const PreparedModel& model) { return round_model(model, folder / "wide", threads, reporter); }
  Graph round_layers(const PreparedModel& model, const Graph& eight_bit, const MixedPrecision& mixed_precision,
                     std::span<const Passage> passages) {
    Graph graph = eight_bit;
    SequentialGptq sequential_gptq(model, eight_bit, mixed_precision.matrices(), passages, threads);
    for (const Layers parts(eight_bit); const NodeSpan layer : parts.layers) {
      const TensorMap tensors = sequential_gptq.round_layer(layer);
      for (const auto& [name, values] : tensors) {
        if (!name.ends_with(".scales"))
          graph.replace_constant(find(graph, name), {values, tensors.at(name + ".scales")});
      }
    }
    return graph;
  }

  fs::path folder = fs::temp_directory_path() / fmt::format("hexcast-quantize-{}", getpid());
  std::mt19937 random{2};
  ThreadPool threads{2};
  Reporter reporter;
  Text text = random_text(24);
};

TEST_P(Quantizing, APreparedAndSmoothedModelComputesTheCheckpointsFunction) {
  const Graph checkpoint = random_model(GetParam());
  PreparedModel model(checkpoint);
  const Graph prepared = in_floats(model);
  EXPECT_LT(logit_error(prepared, checkpoint), 1e-4);

  smooth(model, with_ranges(prepared));
  const Graph balanced = in_floats(model);
  EXPECT_LT(logit_error(balanced, checkpoint), 1e-4);
  const ValueId up = find(balanced, "1.up");
  EXPECT_GT(relative_error(balanced.value(up).constant.to_floats(), prepared.value(up).constant.to_floats()), 0.02);
  EXPECT_LT(logit_error(in_8_bits(model), checkpoint), 0.05);
}

TEST_P(Quantizing, ExcerptsChainToTheWholeModel) {
  const Graph graph = random_model(GetParam());
  const Layers parts(graph);
  std::vector<Passage> passages = to_passages(std::vector{random_text(5), random_text(1), text});
  const Matrix sink_tokens = open_passages(passages, graph, threads);
  Matrix states = run_excerpt(graph, {parts.layers[0]}, embed(graph, passages), passages, threads);
  states = run_excerpt(graph, {nodes_before_head(parts, 1)}, states, passages, threads);

  const Weight& head = *graph.weight(graph.nodes().back(), 1);
  const std::vector<float> expected = run_reference(graph, text).to_floats();
  const std::span rest = std::span(expected).subspan(kVocabulary);
  EXPECT_LT(relative_error(project(sink_tokens, head, threads).row(2), std::span(expected).first(kVocabulary)), 1e-4);
  const Matrix logits = project(states, head, threads);
  EXPECT_LT(relative_error(std::span(logits.values).last(rest.size()), rest), 1e-4);
}

TEST_P(Quantizing, MixedPrecisionLowersTheErrorDownToThatOfEightBits) {
  const Graph checkpoint = random_model(GetParam());
  const PreparedModel model(checkpoint);
  const Graph eight_bit = in_8_bits(model);
  const std::vector<Passage> passages = sample(eight_bit);
  MixedPrecision mixed_precision(measure_sensitivities(eight_bit, passages, threads, reporter), 0);
  const Graph four_bit = round_layers(model, eight_bit, mixed_precision, passages);
  for (const char* name : {GetParam().convolves ? "0.c" : "0.q", "1.out", "2.up", "2.down"}) {
    const Tensor& values = four_bit.value(find(four_bit, name)).constant.values;
    EXPECT_EQ(values.dtype(), values.columns() % 2 == 0 ? DType::I4 : DType::I8) << name;
  }
  const double error = logit_error(four_bit, checkpoint);
  EXPECT_LT(error, 0.45);

  ASSERT_TRUE(mixed_precision.reduce_error(0.2));
  EXPECT_LT(logit_error(round_layers(model, eight_bit, mixed_precision, passages), checkpoint), 0.75 * error);
  while (mixed_precision.reduce_error(0)) continue;
  EXPECT_LT(logit_error(round_layers(model, eight_bit, mixed_precision, passages), checkpoint), 0.05);
}

INSTANTIATE_TEST_SUITE_P(Designs, Quantizing,
                         testing::Values(Design{.name = "tied", .tied = true}, Design{.name = "biases", .biases = true},
                                         Design{.name = "gains", .biases = true, .head_gains = true},
                                         Design{.name = "convolutions", .convolves = true},
                                         Design{.name = "odd", .width = 45, .mlp_width = 51}),
                         [](const auto& each) { return each.param.name; });

TEST_F(Quantizing, ASampleOfTwoTokensStillGivesAModel) {
  const Graph checkpoint = random_model({});
  const PreparedModel model(checkpoint);
  const Graph eight_bit = in_8_bits(model);
  const std::vector<Passage> passages = sample(eight_bit, 1, 2);
  const Graph four_bit =
      round_layers(model, eight_bit, {measure_sensitivities(eight_bit, passages, threads, reporter), 0}, passages);
  EXPECT_LT(logit_error(four_bit, checkpoint), 0.6);
}

// With one branch far louder than the rest, only its rounding matters.
TEST_F(Quantizing, TheBranchThatMattersIsFound) {
  Graph checkpoint = random_model({});
  for (const char* name : {"0.out", "0.down", "1.out", "2.out", "2.down"}) multiply(checkpoint, name, 1e-3F);
  multiply(checkpoint, "unembedding", 6);
  const PreparedModel model(checkpoint);
  const Graph eight_bit = in_8_bits(model);
  const std::vector<Passage> passages = sample(eight_bit);
  const std::vector<ValueId> loud{find(eight_bit, "1.gate"), find(eight_bit, "1.up"), find(eight_bit, "1.down")};

  const std::vector<Sensitivity> ranked = measure_sensitivities(eight_bit, passages, threads, reporter);
  EXPECT_THAT(MixedPrecision(ranked, 0.19).matrices(), testing::ElementsAreArray(loud));
  Graph four_bit = round_layers(model, eight_bit, {ranked, 0}, passages);
  EXPECT_THAT(find_sink_weights(four_bit, eight_bit, passages, threads, reporter), testing::IsEmpty());
  four_bit.replace_constant(loud[2], to_weight(Matrix(four_bit.shape(loud[2])[0], four_bit.width(loud[2]))));
  EXPECT_EQ(find_sink_weights(four_bit, eight_bit, passages, threads, reporter), loud);
}

TEST(MixedPrecision, FillsItsShareAndThenGoesDownTheRanking) {
  MixedPrecision mixed_precision({{{1}, 10, 8}, {{2, 3}, 50, 4}, {{4}, 10, 0.5}, {{5}, 15, 0.5}, {{6}, 15, 0.1}}, 0.25);
  EXPECT_THAT(mixed_precision.matrices(), ElementsAre(1, 4));
  EXPECT_TRUE(mixed_precision.reduce_error(0.1));
  EXPECT_THAT(mixed_precision.matrices(), ElementsAre(1, 2, 3, 4, 5));
  EXPECT_TRUE(mixed_precision.reduce_error(1));
  EXPECT_FALSE(mixed_precision.reduce_error(0));
}

}  // namespace
}  // namespace hexcast
