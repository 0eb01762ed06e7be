#include "runtime/decoder/scheduler.h"

#include <gmock/gmock.h>

#include "backend/cpu/decoder/cpu_decoder.h"
#include "backend/htp/npu_error.h"
#include "cpu/random_model.h"
#include "runtime/decoder/sampler.h"

namespace hexcast {
namespace {

struct Outcome {
  size_t limit = 0;
  size_t leaves_after = SIZE_MAX;
  std::vector<float> logits;  // one from each step
  size_t cached = 0;
  bool failed = false;
};

class GreedyJob : public Job {
 public:
  explicit GreedyJob(Outcome& outcome) : outcome_(outcome) {}
  [[nodiscard]] bool is_wanted() const override { return outcome_.logits.size() < outcome_.leaves_after; }
  void begin(size_t cached) override { outcome_.cached = cached; }
  std::optional<int32_t> choose(std::span<const float> logits, bool is_last) override {
    outcome_.logits.push_back(logits[likeliest(logits)]);
    return is_last || outcome_.logits.size() == outcome_.limit ? std::nullopt : std::optional(likeliest(logits));
  }
  void fail(const std::exception_ptr& /*error*/) override { outcome_.failed = true; }

 private:
  Outcome& outcome_;
};

struct Tally {
  size_t calls = 0;
  size_t rows = 0;
  int32_t extent = 0;
  size_t fails_at = SIZE_MAX;
};

class TalliedDecoder : public Decoder {
 public:
  TalliedDecoder(std::unique_ptr<Decoder> inner, Tally& tally) : inner_(std::move(inner)), tally_(tally) {}
  void forward(std::span<const Row> rows, const CellPool& pool, std::span<float> outputs) override {
    if (tally_.calls++ == tally_.fails_at) throw htp::NpuError("it is gone", "wait");
    tally_.rows += rows.size();
    tally_.extent = std::max(tally_.extent, pool.extent());
    inner_->forward(rows, pool, outputs);
  }
  void write_cell(int32_t cell, std::span<const float> values) override { inner_->write_cell(cell, values); }

 private:
  std::unique_ptr<Decoder> inner_;
  Tally& tally_;
};

class Scheduling : public testing::Test {
 public:
  static constexpr int32_t kCells = 384;
  std::unique_ptr<Decoder> decoder() { return cpu::make_decoder(graph, threads, {cpu::Arithmetic::Quick, kCells}); }
  static void finish(Scheduler& scheduler) {
    while (scheduler.running() + scheduler.waiting() > 0) scheduler.step();
  }
  std::vector<float> alone(Tokens text, size_t count) {
    Session own(graph, decoder(), kCells, {});
    std::vector<float> seen;
    while (seen.size() < count) {
      const std::span<const float> logits = own.catch_up(text, 1);
      seen.push_back(logits[text.emplace_back(likeliest(logits))]);
    }
    return seen;
  }

  Graph graph = cpu::make_graph({.heads = 2, .kv_heads = 1, .layers = 1});
  ThreadPool threads{1};
  Tally tally;
  Session session{graph, std::make_unique<TalliedDecoder>(decoder(), tally), kCells, {}};
};

TEST_F(Scheduling, EachJobGetsTheVeryLogitsThatItGetsAloneHoweverTightTheCache) {
  for (unsigned seed = 0; seed < 4; ++seed) {
    std::mt19937 random(seed);
    const size_t cells = seed % 2 == 0 ? 96 : 192;
    tally = {.fails_at = seed < 2 ? SIZE_MAX : 40};
    Session fresh(graph, std::make_unique<TalliedDecoder>(decoder(), tally), kCells, {});
    fresh.fall_back_to([&](const Error& /*cause*/) { return decoder(); });
    Scheduler scheduler(fresh, {5, cells, 80, 24, DraftCost::linear(7, 0)});
    std::vector<Outcome> outcomes(12);
    std::vector<Tokens> prompts;
    for (Outcome& outcome : outcomes) {
      Tokens& prompt = prompts.emplace_back(cpu::random_tokens(random() % 50, random() % 2));
      for (const int32_t token : cpu::random_tokens(1 + random() % 9, random())) prompt.push_back(token);
      outcome = {.limit = 1 + random() % 45, .leaves_after = random() % 5 == 0 ? 3 : SIZE_MAX};
      scheduler.add(prompt, std::make_unique<GreedyJob>(outcome));
      for (size_t steps = random() % 3; steps > 0; --steps) scheduler.step();
    }
    finish(scheduler);
    EXPECT_LE(tally.extent, cells);
    for (size_t i = 0; i < outcomes.size(); ++i) {
      const Outcome& outcome = outcomes[i];
      const size_t whole = std::min(outcome.limit, 81 - prompts[i].size());
      EXPECT_GE(outcome.logits.size(), std::min(whole, outcome.leaves_after));
      EXPECT_LE(outcome.logits.size(), whole);
      EXPECT_EQ(outcome.logits, alone(prompts[i], outcome.logits.size())) << seed << " " << i;
    }
  }
}

TEST_F(Scheduling, ASharedStartIsComputedOnceAndAnswersDecodeTogether) {
  Scheduler scheduler(session, {8, kCells, 128, 132, {}});
  std::vector<Outcome> outcomes(6, {.limit = 10});
  for (int32_t last = 0; Outcome & outcome : outcomes) {
    Tokens prompt = cpu::random_tokens(96, 1);
    prompt.push_back(last++);
    scheduler.add(prompt, std::make_unique<GreedyJob>(outcome));
  }
  finish(scheduler);
  EXPECT_EQ(tally.rows, 96 + 6 * 10);
  EXPECT_EQ(tally.calls, 11);
  EXPECT_EQ(outcomes.back().cached, 96);
}

TEST_F(Scheduling, ARequestOfManyAnswersMakesRoomAtOnceAndLosesNothing) {
  Scheduler scheduler(session, {4, kCells, 128, 132, {}});
  std::vector<Outcome> many(12, {.limit = 30});
  std::vector<Scheduler::Order> orders;
  orders.reserve(many.size());
  for (Outcome& outcome : many) orders.push_back({cpu::random_tokens(5, 1), std::make_unique<GreedyJob>(outcome)});
  scheduler.add(std::move(orders));
  for (int step = 0; step < 20; ++step) scheduler.step();
  ASSERT_EQ(scheduler.running(), 4);

  Outcome late{.limit = 1};
  scheduler.add(cpu::random_tokens(5, 2), std::make_unique<GreedyJob>(late));
  scheduler.step();
  EXPECT_EQ(late.logits, alone(cpu::random_tokens(5, 2), 1));
  finish(scheduler);
  for (const Outcome& outcome : many) EXPECT_EQ(outcome.logits, alone(cpu::random_tokens(5, 1), 30));
}

TEST_F(Scheduling, AShortPromptDoesNotWaitForALongOne) {
  Scheduler scheduler(session, {2, kCells, 128, 16, {}});
  Outcome slow{.limit = 1}, quick{.limit = 1};
  scheduler.add(cpu::random_tokens(100, 1), std::make_unique<GreedyJob>(slow));
  scheduler.add(cpu::random_tokens(5, 2), std::make_unique<GreedyJob>(quick));
  scheduler.step();
  EXPECT_EQ(quick.logits, alone(cpu::random_tokens(5, 2), 1));
  finish(scheduler);
  EXPECT_EQ(slow.logits, alone(cpu::random_tokens(100, 1), 1));
}

TEST_F(Scheduling, AFailedCallFailsItsJobsAndNoLaterOne) {
  Scheduler scheduler(session, {1, kCells, 128, 132, {}});
  tally.fails_at = 2;
  std::vector<Outcome> outcomes(2, {.limit = 5});
  const Tokens prompt = cpu::random_tokens(20, 1);
  for (Outcome& outcome : outcomes) scheduler.add(prompt, std::make_unique<GreedyJob>(outcome));
  finish(scheduler);
  EXPECT_TRUE(outcomes[0].failed);
  EXPECT_EQ(outcomes[1].logits, alone(prompt, 5));
}

}  // namespace
}  // namespace hexcast
