#pragma once

#include <functional>
#include <span>

#include "runtime/decoder/drafter.h"
#include "runtime/decoder/sampler.h"
#include "runtime/decoder/session.h"

namespace hexcast {

struct Request {
  Tokens prompt;
  size_t max_tokens = SIZE_MAX;
  size_t context = SIZE_MAX;  // the longest text, if that is less than the cache holds
  Sampling sampling;
  Tokens stop_tokens;
  std::shared_ptr<Drafter> drafter;  // may be null
  // These two may be empty. The first takes the sampler's place, and the second is asked after each token.
  std::function<int32_t(std::span<const float> logits)> draw;
  std::function<bool()> is_complete;
};

enum class Ending : uint8_t { StopToken, TokenLimit, ContextFull };

struct Answer {
  Tokens tokens;  // without the stop token
  Ending ending = Ending::TokenLimit;
  size_t drafted = 0;
  size_t accepted = 0;
};

// Continues the prompt as the session's sequence 0, reusing what that already shares with it.
// Drafts only save calls. Every token is still sampled from the model's own logits, and a draft counts as right only
// if it is the token that was drawn, so the answer has the same distribution, and under one seed the same text.
Answer generate(Session& session, const Request& request, const std::function<void(int32_t token)>& on_token);

}  // namespace hexcast
