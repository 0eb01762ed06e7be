#include <gmock/gmock.h>

#include <random>

#include "backend/htp/npu_error.h"
#include "backend/recurrent_state.h"
#include "runtime/decoder/generate.h"
#include "runtime/decoder/scheduler.h"

namespace hexcast {
namespace {

constexpr int32_t kVocabulary = 5, kCells = 512, kModulus = 9973;

// Every token changes it for good, so a state that is not restored exactly shows in the logits.
float next_state(float state, int32_t token) {
  return static_cast<float>((static_cast<int>(state) * 31 + token + 1) % kModulus);
}

// Mostly a cycle, so that some drafts are right.
int32_t next_token(float state, int32_t last) {
  return static_cast<int>(state) % 4 == 0 ? static_cast<int>(state) % kVocabulary : (last + 1) % kVocabulary;
}

Tokens continued(const Tokens& prompt, size_t count) {
  float state = 0;
  for (const int32_t token : prompt) state = next_state(state, token);
  Tokens answer;
  for (int32_t last = prompt.back(); answer.size() < count; state = next_state(state, last))
    last = answer.emplace_back(next_token(state, last));
  return answer;
}

struct Calls {
  size_t count = 0;
  size_t rows = 0;
  size_t fails_at = SIZE_MAX;  // after it has changed the states
};

class RecurrentDecoder : public Decoder {
 public:
  explicit RecurrentDecoder(Calls& calls) : calls_(calls) {}

  void forward(std::span<const Row> rows, const CellPool& /*pool*/, std::span<float> outputs) override {
    saved_.clear();
    calls_.rows += rows.size();
    for (const Row& row : rows) {
      const float state = states_[row.sequence] = next_state(states_[row.sequence], row.token);
      if (row.saves_state)
        saved_.push_back(std::make_shared<const RecurrentState>(RecurrentState{.checkpoint = {state}}));
      if (!row.wants_output) continue;
      std::fill_n(outputs.begin(), kVocabulary, 0);
      outputs[next_token(state, row.token)] = 1;
      outputs = outputs.subspan(kVocabulary);
    }
    if (calls_.count++ == calls_.fails_at) throw htp::NpuError("it is gone", "wait");
  }
  void write_cell(int32_t /*cell*/, std::span<const float> /*states*/) override {}
  [[nodiscard]] bool is_recurrent() const override { return true; }
  std::vector<State> take_saved_states() override { return std::move(saved_); }
  void restore_state(int32_t sequence, const State& state) override {
    states_[sequence] = state ? state->checkpoint.front() : 0;
  }

 private:
  Calls& calls_;
  std::map<int32_t, float> states_;
  std::vector<State> saved_;
};

class AnswerJob : public Job {
 public:
  AnswerJob(Tokens& answer, size_t& cached) : answer_(answer), cached_(cached) {}
  [[nodiscard]] bool is_wanted() const override { return true; }
  void begin(size_t cached) override { cached_ += cached; }
  std::optional<int32_t> choose(std::span<const float> logits, bool /*is_last*/) override {
    answer_.push_back(likeliest(logits));
    return answer_.size() == kLength ? std::nullopt : std::optional(answer_.back());
  }
  void fail(const std::exception_ptr& /*error*/) override { ADD_FAILURE(); }

  static constexpr size_t kLength = 30;

 private:
  Tokens& answer_;
  size_t& cached_;
};

class RecurrentState : public testing::Test {
 protected:
  Tokens random_text(size_t length) {
    Tokens text(length);
    for (int32_t& token : text) token = static_cast<int32_t>(random_() % kVocabulary);
    return text;
  }

  std::mt19937 random_{1};
  Calls calls_;
  Session session_{kVocabulary, std::make_unique<RecurrentDecoder>(calls_), kCells};
};

TEST_F(RecurrentState, RejectedDraftsLeaveNoTraceAndCostBoundedWork) {
  const Tokens prompt = random_text(40);
  const Answer answer = generate(session_,
                                 {.prompt = prompt,
                                  .max_tokens = 200,
                                  .sampling = {.temperature = 0},
                                  .drafter = recycling_drafter(DraftCost::linear(7, 0))},
                                 [](int32_t) {});
  EXPECT_EQ(answer.tokens, continued(prompt, 200));
  EXPECT_GT(answer.accepted, 20U);
  EXPECT_GT(answer.drafted, answer.accepted + 20);
  EXPECT_LE(calls_.rows, prompt.size() + answer.drafted + 2 * answer.tokens.size());
}

TEST_F(RecurrentState, AFailedCallIsUndone) {
  const Tokens text = random_text(50);
  session_.feed({std::span(text).first(21)});
  calls_.fails_at = calls_.count;
  EXPECT_THROW(session_.feed({std::span(text).subspan(21)}), htp::NpuError);
  EXPECT_EQ(session_.tokens().size(), 21U);
  EXPECT_EQ(
      generate(session_, {.prompt = text, .max_tokens = 20, .sampling = {.temperature = 0}}, [](int32_t) {}).tokens,
      continued(text, 20));
}

TEST_F(RecurrentState, RequestsShareAStartAndSurviveALostDevice) {
  calls_.fails_at = 25;
  session_.fall_back_to([&](const Error& /*cause*/) { return std::make_unique<RecurrentDecoder>(calls_); });
  Scheduler scheduler(session_, {3, kCells, 128, 64, DraftCost::linear(7, 0)});
  const Tokens shared = random_text(35);
  std::vector<Tokens> prompts(10, shared), answers(prompts.size());
  size_t cached = 0;
  for (size_t i = 0; i < prompts.size(); ++i) {
    std::ranges::copy(random_text(i), std::back_inserter(prompts[i]));
    scheduler.add(prompts[i], std::make_unique<AnswerJob>(answers[i], cached));
  }
  while (scheduler.running() + scheduler.waiting() > 0) scheduler.step();
  for (size_t i = 0; i < prompts.size(); ++i) EXPECT_EQ(answers[i], continued(prompts[i], AnswerJob::kLength)) << i;
  EXPECT_GE(cached, 2 * 32U);
  EXPECT_GT(calls_.count, calls_.fails_at);
}

}  // namespace
}  // namespace hexcast
