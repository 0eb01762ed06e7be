#include <set>

#include "runtime/decoder/generate.h"

#include <gmock/gmock.h>

#include "backend/cpu/decoder/cpu_decoder.h"
#include "base/refusal.h"
#include "cpu/random_model.h"
#include "runtime/scripted_drafter.h"

namespace hexcast {
namespace {

using testing::DoubleNear;
using testing::ElementsAre;
using testing::Pointwise;

// How often each of four tokens with these probabilities is drawn.
std::vector<double> frequencies(const Sampling& sampling) {
  constexpr int kDraws = 20000;
  const std::vector logits{std::log(0.1F), std::log(0.4F), std::log(0.2F), std::log(0.3F)};
  Sampler sampler(sampling);
  std::vector<double> shares(logits.size());
  for (int i = 0; i < kDraws; ++i) shares[sampler.sample(logits)] += 1.0 / kDraws;
  return shares;
}

TEST(Sampler, FollowsTemperatureTopKAndTopP) {
  const auto near = [](const std::vector<double>& shares) { return Pointwise(DoubleNear(0.012), shares); };
  EXPECT_THAT(frequencies({1, 0, 1}), near({0.1, 0.4, 0.2, 0.3}));
  EXPECT_THAT(frequencies({0.5F, 0, 1}), near({1 / 30.0, 16 / 30.0, 4 / 30.0, 9 / 30.0}));
  EXPECT_THAT(frequencies({1, 2, 1}), near({0, 4 / 7.0, 0, 3 / 7.0}));
  EXPECT_THAT(frequencies({1, 0, 0.75F}), near({0, 4 / 9.0, 2 / 9.0, 3 / 9.0}));
  EXPECT_THAT(frequencies({1, 3, 0.75F}), near({0, 4 / 7.0, 0, 3 / 7.0}));
  EXPECT_THAT(frequencies({1e-30F, 0, 1}), near({0, 1, 0, 0}));
}

TEST(Sampler, KeepsToMinPAndNeverDrawsAForbiddenToken) {
  EXPECT_THAT(frequencies({.temperature = 1, .top_k = 0, .top_p = 1, .min_p = 0.6F}),
              Pointwise(DoubleNear(0.012), {0.0, 4 / 7.0, 0.0, 3 / 7.0}));
  std::vector<float> logits(3000, -INFINITY);
  logits[700] = logits[2999] = -3;
  for (const Sampling& sampling : {Sampling{1, 0, 1}, Sampling{1, 0, 0.999F}, Sampling{1, 40, 1}}) {
    Sampler sampler(sampling);
    std::set<int32_t> drawn;
    for (int i = 0; i < 100; ++i) drawn.insert(sampler.sample(logits));
    EXPECT_THAT(drawn, ElementsAre(700, 2999));
  }
}

TEST(TopTokens, AgreesWithAFullSort) {
  std::mt19937 random(1);
  for (int round = 0; round < 200; ++round) {
    std::vector<uint16_t> values(1 + random() % 700);
    std::vector<Candidate> all;
    for (uint16_t& value : values)
      all.push_back({static_cast<float>(value = random() % 300 * 200), static_cast<int32_t>(all.size())});
    std::sort(all.begin(), all.end());
    const size_t count = 1 + random() % 40, cut = random() % values.size();
    TopTokens top;
    top.start(count);
    top.see(std::span<const uint16_t>(values).first(cut));
    top.see(std::span<const uint16_t>(values).subspan(cut));
    const std::span<Candidate> found = top.finish();
    ASSERT_EQ(found.size(), std::min(count, all.size()));
    for (size_t i = 0; i < found.size(); ++i) ASSERT_EQ(found[i].token, all[i].token);
  }
}

// Each draft's token, then its parent.
Tokens drafted(const DraftCost& cost, const Tokens& text, size_t room, const SuccessorTable& table = {}) {
  const std::unique_ptr<Drafter> drafter = recycling_drafter(cost, table);
  Tokens flat;
  for (const auto [token, parent] : drafter->draft(text, room, 1)) flat.insert(flat.end(), {token, parent});
  return flat;
}

TEST(Drafter, ContinuesTheLongestEarlierMatchForAsLongAsThatPays) {
  const DraftCost free = DraftCost::linear(4, 0), dear = DraftCost::linear(4, 0.3F);
  EXPECT_THAT(drafted(free, {1, 2, 3, 4, 9, 2, 5, 1, 2}, 3), ElementsAre(3, -1, 4, 0, 9, 1));
  EXPECT_THAT(drafted(free, {7, 8, 7}, 9), ElementsAre(8, -1, 7, 0, 8, 1, 7, 2));
  EXPECT_THAT(drafted(free, {1, 2, 3}, 9), ElementsAre());
  EXPECT_THAT(drafted(dear, {1, 2, 3, 4, 1, 2}, 9), ElementsAre());
  EXPECT_THAT(drafted(dear, {1, 2, 3, 4, 5, 6, 7, 1, 2, 3, 4}, 2), ElementsAre(5, -1, 6, 0));
}

TEST(Drafter, BranchesWhereTheTableIsUnsureAndTheDeviceCan) {
  SuccessorTable table;
  table.learn(Suffix::of(Tokens{1}), {{{0.55F, 2}, {0.45F, 3}}});
  table.learn(Suffix::of(Tokens{1, 2}), {{{1, 4}}});
  EXPECT_THAT(drafted(DraftCost::linear(3, 0, true), {1}, 9, table), testing::IsSupersetOf({2, 3, 4}));
  const Tokens chain = drafted(DraftCost::linear(2, 0), {1}, 9, table);
  EXPECT_THAT(chain, ElementsAre(2, -1, 4, 0));
}

TEST(Generate, RightOrWrongDraftsLeaveTheAnswerAsItWas) {
  const Graph graph = cpu::make_graph({});
  ThreadPool threads(1);
  Session session(graph, cpu::make_decoder(graph, threads, {.cells = 48}), 48, {});
  for (uint64_t seed = 0; seed < 12; ++seed) {
    Request request{.prompt = cpu::random_tokens(5, seed),
                    .max_tokens = seed % 2 == 0 ? 20 : SIZE_MAX,
                    .sampling = {1, 0, 1, seed}};
    if (seed % 3 == 0) request.stop_tokens = {7};
    const Answer plain = generate(session, request, [](int32_t /*token*/) {});

    std::mt19937 random(seed);
    // The right token hangs beside wrong ones, which have children of their own.
    request.drafter = std::make_shared<ScriptedDrafter>([&](std::span<const int32_t> text) {
      std::vector<Draft> drafts;
      int32_t parent = Draft::kRoot;
      for (size_t i = text.size() - request.prompt.size(); drafts.size() < 18 && i < plain.tokens.size(); ++i) {
        if (seed % 4 != 0) {
          drafts.push_back({(plain.tokens[i] + 1) % static_cast<int32_t>(cpu::kVocabulary), parent});
          drafts.push_back({plain.tokens[i], static_cast<int32_t>(drafts.size()) - 1});
        }
        drafts.push_back({random() % 4 != 0 ? plain.tokens[i] : 0, parent});
        parent = static_cast<int32_t>(drafts.size()) - 1;
      }
      return drafts;
    });
    Tokens streamed;
    const Answer drafted = generate(session, request, [&](int32_t token) { streamed.push_back(token); });
    EXPECT_EQ(drafted.tokens, plain.tokens);
    EXPECT_EQ(streamed, plain.tokens);
    EXPECT_EQ(drafted.ending, plain.ending);
    EXPECT_GE(drafted.accepted, plain.tokens.size() / 3);
  }
}

TEST(Session, ARefusedCallChangesNothing) {
  const Graph graph = cpu::make_graph({});
  ThreadPool threads(1);
  Session session = Session::exact(graph, threads, 8);
  session.feed({Tokens{1, 2, 3}});
  EXPECT_THAT(refusal([&] { session.feed({Tokens(6, 1)}); }), testing::HasSubstr("9 tokens, but the context holds 8"));
  EXPECT_THAT(refusal([&] { session.feed({Tokens{1, -1}}); }), testing::HasSubstr("outside the model's vocabulary"));
  EXPECT_LT(cpu::distance(session.feed({Tokens{4}}), cpu::expected_rows(graph, {1, 2, 3, 4}, 3)), 1e-4F);
}

}  // namespace
}  // namespace hexcast
