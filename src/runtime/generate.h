#pragma once

#include <functional>
#include <span>

#include "runtime/sampler.h"
#include "runtime/session.h"

namespace hexcast {

struct Request {
  Tokens prompt;
  size_t max_tokens = SIZE_MAX;
  Sampling sampling;
  Tokens stop_tokens;
};

enum class Ending : uint8_t { StopToken, TokenLimit, ContextFull };

struct Answer {
  Tokens tokens;  // without the stop token
  Ending ending = Ending::TokenLimit;
};

// Continues the prompt as the session's sequence 0, reusing what that already shares with it.
Answer generate(Session& session, const Request& request, const std::function<void(int32_t token)>& on_token);

}  // namespace hexcast
