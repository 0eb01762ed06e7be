#include "runtime/generate.h"

#include <algorithm>

#include "base/error.h"

namespace hexcast {

Answer generate(Session& session, const Request& request, const std::function<void(int32_t token)>& on_token) {
  if (request.prompt.empty()) throw Error("the prompt is empty", "give some text to continue");
  check_fits("the prompt", request.prompt.size(), session.capacity());
  Answer answer;
  Sampler sampler(request.sampling);
  Tokens text = request.prompt;
  while (answer.tokens.size() < request.max_tokens) {
    if (text.size() > session.capacity()) return {answer.tokens, Ending::ContextFull};
    const int32_t token = sampler.sample(session.catch_up(text, 1));
    if (std::ranges::count(request.stop_tokens, token) != 0) return {answer.tokens, Ending::StopToken};
    text.push_back(token);
    answer.tokens.push_back(token);
    on_token(token);
  }
  return answer;
}

}  // namespace hexcast
