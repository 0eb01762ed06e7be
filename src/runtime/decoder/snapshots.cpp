#include "runtime/decoder/snapshots.h"

#include <ranges>

namespace hexcast {
namespace {

constexpr size_t kPage = CellPool::kPageCells;
// The first, which may end a system prompt, and the latest.
constexpr size_t kPromptSnapshots = 4;

}  // namespace

bool Snapshots::is_wanted(size_t before, size_t index, size_t count) {
  const size_t length = before + index + 1, left = count - index - 1;
  // A prompt's last token runs in any case, so another request can share only the pages before it.
  const bool ends_shared_start = count > kPage && length % kPage == 0 && left >= 1 && left <= kPage;
  return left == 0 || ends_shared_start;
}

void Snapshots::thin_out(size_t length_before) {
  const size_t last_page = longest(length_before, true);
  std::erase_if(states_, [&](const auto& each) {
    return each.first <= length_before && each.first != last_page && !each.second.is_in_prompt;
  });
  while (std::distance(states_.begin(), states_.upper_bound(length_before)) > std::ptrdiff_t{kPromptSnapshots})
    states_.erase(std::next(states_.begin()));
}

size_t Snapshots::longest(size_t length, bool in_pages) const {
  for (const auto& [saved, state] : std::views::reverse(states_)) {
    if (saved <= length && (!in_pages || saved % kPage == 0)) return saved;
  }
  return 0;
}

std::map<size_t, Decoder::State> Snapshots::of_prompts(size_t length) const {
  std::map<size_t, Decoder::State> found;
  for (const auto& [own, saved] : states_) {
    if (own <= length && saved.is_in_prompt) found[own] = saved.state;
  }
  return found;
}

Decoder::State Snapshots::go_back_to(size_t length) {
  states_.erase(states_.upper_bound(length), states_.end());
  return length == 0 ? nullptr : states_.at(length).state;
}

}  // namespace hexcast
