#include "runtime/decoder/generate.h"

#include <algorithm>

#include "base/error.h"

namespace hexcast {

Answer generate(Session& session, const Request& request, const std::function<void(int32_t token)>& on_token) {
  if (request.prompt.empty()) throw Error("the prompt is empty", "give some text to continue");
  const size_t context = std::min(request.context, session.capacity());
  check_fits("the prompt", request.prompt.size(), context);
  Answer answer;
  const auto ended = [&](Ending ending) {
    answer.ending = ending;
    return answer;
  };
  Sampler sampler(request.sampling, request.prompt);
  Tokens text = request.prompt;
  text.reserve(context + 1);
  answer.tokens.reserve(std::min(context, request.max_tokens));
  while (answer.tokens.size() < request.max_tokens) {
    if (text.size() > context) return ended(Ending::ContextFull);
    const size_t room = std::min(context - text.size(), request.max_tokens - answer.tokens.size() - 1);
    std::span<const Draft> drafts;
    if (request.drafter && !answer.tokens.empty()) drafts = request.drafter->draft(text, room, 1);
    answer.drafted += drafts.size();
    try {
      session.catch_up(text, 1, drafts);
    } catch (const RowError& error) {
      // A draft that cannot be computed may well be wrong too.
      if (!error.row().is_draft()) throw;
      session.catch_up(text, 1, drafts = {});
    }
    if (request.drafter) request.drafter->learn(session, 0, text, drafts);
    for (std::span<const float> logits = session.last_logits(0); !logits.empty();) {
      if (!request.draw && sampler.favours_repeats()) {
        std::vector<float> favoured(logits.begin(), logits.end());
        sampler.penalize(favoured);
        session.rescore(favoured);
      }
      const int32_t token = request.draw ? request.draw(logits) : sampler.sample(logits);
      if (std::ranges::count(request.stop_tokens, token) != 0) return ended(Ending::StopToken);
      text.push_back(token);
      answer.tokens.push_back(token);
      on_token(token);
      if (request.is_complete && request.is_complete()) return ended(Ending::StopToken);
      logits = session.accept(token);
      answer.accepted += logits.empty() ? 0 : 1;
    }
  }
  return answer;
}

}  // namespace hexcast
