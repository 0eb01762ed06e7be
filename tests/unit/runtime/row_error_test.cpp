// A row that cannot be computed is an error, for its own sequence alone.
#include <gmock/gmock.h>

#include "backend/cpu/decoder/cpu_decoder.h"
#include "base/refusal.h"
#include "cpu/random_model.h"
#include "runtime/decoder/generate.h"
#include "runtime/decoder/scheduler.h"
#include "runtime/scripted_drafter.h"

namespace hexcast {
namespace {

constexpr int32_t kBadToken = 3, kRowCells = 64;

// Token t is followed by t + 1, but kBadToken gives a NaN.
class CountingUp : public Decoder {
 public:
  void forward(std::span<const Row> rows, const CellPool& /*pool*/, std::span<float> outputs) override {
    for (const Row& row : rows) {
      if (!row.wants_output) continue;
      std::ranges::fill(outputs.first(cpu::kVocabulary), 0);
      outputs[row.token + 1] = row.token == kBadToken ? NAN : 1;
      outputs = outputs.subspan(cpu::kVocabulary);
    }
  }
  void write_cell(int32_t /*cell*/, std::span<const float> /*keys_and_values*/) override {}
};

Session counting_session() { return {cpu::kVocabulary, std::make_unique<CountingUp>(), kRowCells}; }

// Takes three tokens, and notes a failure as -1.
class ThreeTokens : public Job {
 public:
  explicit ThreeTokens(Tokens& tokens) : tokens_(tokens) {}
  [[nodiscard]] bool is_wanted() const override { return tokens_.size() < 3; }
  void begin(size_t /*cached*/) override {}
  std::optional<int32_t> choose(std::span<const float> logits, bool /*is_last*/) override {
    return tokens_.emplace_back(likeliest(logits));
  }
  void fail(const std::exception_ptr& /*error*/) override { tokens_.push_back(-1); }

 private:
  Tokens& tokens_;
};

TEST(RowErrors, ANanInTheModelIsAnErrorInEveryArithmeticAndAtEveryPosition) {
  Graph graph = cpu::make_graph({});
  const ValueId table = graph.nodes().front().inputs[1];
  cpu::Floats values = graph.value(table).constant.to_floats();
  values[kBadToken * graph.width(table)] = NAN;
  graph.replace_constant(table, {Tensor(DType::F32, graph.value(table).shape, std::move(values))});
  ThreadPool threads(1);
  for (const auto arithmetic : {cpu::Arithmetic::Float, cpu::Arithmetic::Integer, cpu::Arithmetic::Quick}) {
    Session session(graph, cpu::make_decoder(graph, threads, {arithmetic, kRowCells}), kRowCells,
                    AttentionSinks(graph, threads));
    EXPECT_THAT(refusal([&] { session.feed({Tokens{kBadToken, 1}}); }), testing::HasSubstr("overflow at position 0"));
    EXPECT_THAT(refusal([&] { session.feed({Tokens{1, kBadToken}}); }), testing::HasSubstr("overflow at position 1"));
    EXPECT_THAT(session.tokens(), testing::IsEmpty());
    EXPECT_EQ(refusal([&] { session.feed({Tokens{1, 2}}); }), "");
  }
}

TEST(RowErrors, ATokenOutsideTheVocabularyReachesNoDevice) {
  Session session = counting_session();
  for (const int32_t token : {-1, int32_t{cpu::kVocabulary}}) {
    EXPECT_THAT(refusal([&] { session.feed({Tokens{1, token}}); }), testing::HasSubstr("outside the model's"));
  }
}

TEST(RowErrors, ADraftThatFailsIsDroppedAndAChosenTokenIsNot) {
  Session session = counting_session();
  Request request{.prompt = {10}};
  request.max_tokens = 4;
  request.sampling.temperature = 0;
  request.drafter = std::make_shared<ScriptedDrafter>(
      [](std::span<const int32_t> /*text*/) { return std::vector<Draft>{{kBadToken}}; });
  EXPECT_THAT(generate(session, request, [](int32_t /*token*/) {}).tokens, testing::ElementsAre(11, 12, 13, 14));
  request.prompt = {1};
  EXPECT_THAT(refusal([&] { generate(session, request, [](int32_t /*token*/) {}); }), testing::HasSubstr("position 2"));
}

TEST(RowErrors, TheSchedulerFailsOnlyTheJobThatChoseTheToken) {
  Session session = counting_session();
  Scheduler scheduler(session, {2, kRowCells, 32, 16, DraftCost::linear(7, 0)});
  Tokens doomed, misguided;
  scheduler.add({2}, std::make_unique<ThreeTokens>(doomed));
  // After its 11, the earlier text suggests kBadToken.
  scheduler.add({11, kBadToken, 10}, std::make_unique<ThreeTokens>(misguided));
  while (scheduler.running() + scheduler.waiting() > 0) EXPECT_NE(scheduler.step(), Scheduler::Step::Failed);
  EXPECT_THAT(doomed, testing::ElementsAre(kBadToken, -1));
  EXPECT_THAT(misguided, testing::ElementsAre(11, 12, 13));
}

}  // namespace
}  // namespace hexcast
