#include "server/answer/token_picker.h"

#include <algorithm>
#include <cmath>

namespace hexcast::server {

int32_t TokenPicker::pick(std::span<const float> logits, const schema::JsonGuide* guide,
                          const std::function<bool(std::span<const float>)>& rescore) {
  thread_local std::vector<float> adjusted;
  const auto adjust = [&] {
    adjusted.assign(logits.begin(), logits.end());
    sampler_.penalize(adjusted);
    for (const auto& [token, count] : counts_)
      adjusted[token] -= static_cast<float>(count) * penalties_.frequency + penalties_.presence;
    for (const auto& [token, bias] : penalties_.bias) adjusted[token] += bias;
  };
  adjust();
  const bool favours_some =
      !penalties_.bias.empty() || penalties_.frequency < 0 || penalties_.presence < 0 || sampler_.favours_repeats();
  if (favours_some && rescore(adjusted)) adjust();
  int32_t token = sampler_.draw(adjusted);
  // Most draws are allowed, and asking about one token is far cheaper than asking about all.
  if (guide != nullptr && !guide->allows(token)) {
    guide->forbid_others(adjusted);
    if (rescore(adjusted)) {
      const std::vector<float> allowed = adjusted;
      adjust();
      std::ranges::transform(adjusted, allowed, adjusted.begin(),
                             [](float logit, float before) { return std::isinf(before) ? before : logit; });
    }
    token = sampler_.draw(adjusted);
  }
  sampler_.accept(token);
  if (penalties_.frequency != 0 || penalties_.presence != 0) ++counts_[token];
  return token;
}

std::vector<Chance> chances_of(std::span<const float> logits, int32_t token, size_t top) {
  const float largest = logits[likeliest(logits)];
  double total = 0;
  std::vector<Chance> chances;
  for (int32_t id = 0; id < std::ssize(logits); ++id) {
    total += std::exp(logits[id] - largest);
    if (top == 0 || (chances.size() == top && logits[id] <= chances.back().logprob)) continue;
    chances.insert(std::ranges::upper_bound(chances, logits[id], std::greater(), &Chance::logprob), {id, logits[id]});
    if (chances.size() > top) chances.pop_back();
  }
  chances.insert(chances.begin(), {token, logits[token]});
  for (Chance& chance : chances) chance.logprob -= largest + static_cast<float>(std::log(total));
  return chances;
}

}  // namespace hexcast::server
