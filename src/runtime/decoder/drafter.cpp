#include "runtime/decoder/drafter.h"

#include <algorithm>
#include <cmath>

#include "runtime/decoder/sampler.h"

namespace hexcast {
namespace {

// A longer match is no better evidence, and this keeps the search linear in the text.
constexpr size_t kLongestMatch = 16;
// Where wrong drafts cost time, a match must be this long, and earns a draft for each token past that.
constexpr size_t kConvincingMatch = 3;
// A draft stops when the chance that all its drafts are right falls under this.
constexpr float kLeastConfidence = 0.3F;

struct Match {
  size_t length = 0;
  size_t end = 0;
};

// Of equally long matches, the latest.
Match longest_match(std::span<const int32_t> text) {
  Match best;
  for (size_t end = text.size() - 1; end > best.length && best.length < kLongestMatch; --end) {
    size_t length = 0;
    while (length < std::min(end, kLongestMatch) && text[end - 1 - length] == text[text.size() - 1 - length]) ++length;
    if (length > best.length) best = {length, end};
  }
  return best;
}

}  // namespace

Drafter prompt_lookup(DraftCost cost) {
  return [cost, drafts = Tokens()](std::span<const int32_t> text, size_t room) mutable -> std::span<const int32_t> {
    const Match match = longest_match(text);
    drafts.clear();
    drafts.reserve(cost.most);
    if (match.length < (cost.free ? 1 : kConvincingMatch)) return drafts;
    const size_t count = std::min({room, cost.most, cost.free ? room : match.length - kConvincingMatch + 1});
    // A match close to the end is a loop, which goes on into the drafts themselves.
    for (size_t from = match.end; drafts.size() < count; ++from) {
      drafts.push_back(from < text.size() ? text[from] : drafts[from - text.size()]);
    }
    // The model gives only tokens, never the key of an embedding.
    return {drafts.begin(), std::ranges::find_if(drafts, [](int32_t token) { return token < 0; })};
  };
}

Drafter model_drafter(Session& draft, size_t vocabulary, DraftCost cost) {
  // Either model may have spare rows that the other lacks.
  const size_t common = std::min(vocabulary, draft.vocabulary());
  return [&draft, common, cost, longer = Tokens()](std::span<const int32_t> text,
                                                   size_t room) mutable -> std::span<const int32_t> {
    if (std::ranges::any_of(text, [&](int32_t token) { return static_cast<size_t>(token) >= common; })) return {};
    longer.assign(text.begin(), text.end());
    float confidence = 1;
    while (longer.size() - text.size() < std::min(room, cost.most) && longer.size() <= draft.capacity() &&
           confidence >= kLeastConfidence) {
      const std::span<const float> logits = draft.catch_up(longer, 1).first(common);
      const float largest = logits[longer.emplace_back(likeliest(logits))];
      double total = 0;
      for (const float logit : logits) total += std::exp(logit - largest);
      confidence /= static_cast<float>(total);
    }
    return std::span(longer).subspan(text.size());
  };
}

}  // namespace hexcast
