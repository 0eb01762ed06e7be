#include "runtime/decoder/drafter.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "runtime/decoder/sampler.h"

namespace hexcast {
namespace {

// A longer match is no better evidence, and this keeps the search linear in the text.
constexpr size_t kLongestMatch = 16;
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

// That a match of this length goes on for one more token.
float chance_of_match(size_t length) {
  constexpr std::array kShort{0.F, 0.1F, 0.25F, 0.42F, 0.58F, 0.7F, 0.8F, 0.87F};
  return length < kShort.size() ? kShort[length] : 0.93F;
}

class RecyclingDrafter final : public Drafter {
 public:
  RecyclingDrafter(DraftCost cost, SuccessorTable table) : cost_(std::move(cost)), table_(std::move(table)) {
    drafts_.reserve(Draft::kMost);
    suffixes_.reserve(Draft::kMost);
    frontier_.reserve((Draft::kMost + 1) * (SuccessorTable::kWidth + 1));
  }

  std::span<const Draft> draft(std::span<const int32_t> text, size_t room, size_t sharers) override {
    drafts_.clear();
    frontier_.clear();
    const auto cost_of = [&](size_t drafts) {
      return cost_.by_drafts[std::min(cost_.most(), sharers * (drafts + 1) - 1)];
    };
    offer_children({{0, Draft::kRoot}, 1, Suffix::of(text), longest_match(text)}, Draft::kRoot, text);
    float expected = 1, best_rate = 1 / cost_of(0);
    size_t best_count = 0;
    while (drafts_.size() < std::min(room, cost_.most()) && !frontier_.empty()) {
      const auto likeliest = std::ranges::max_element(frontier_, {}, &Node::chance);
      const Node node = *likeliest;
      frontier_.erase(cost_.takes_trees ? likeliest : frontier_.begin(),
                      cost_.takes_trees ? likeliest + 1 : frontier_.end());
      drafts_.push_back(node.draft);
      offer_children(node, static_cast<int32_t>(drafts_.size()) - 1, text);
      expected += node.chance;
      if (const float rate = expected / cost_of(drafts_.size()); rate > best_rate)
        std::tie(best_rate, best_count) = std::pair(rate, drafts_.size());
    }
    return std::span(drafts_).first(best_count);
  }

  void learn(Session& session, int32_t sequence, std::span<const int32_t> text,
             std::span<const Draft> drafts) override {
    const auto note = [&](const Suffix& suffix, int32_t draft) {
      const std::span<Candidate> logits = session.likeliest_after(draft, SuccessorTable::kWidth, sequence);
      if (!logits.empty()) table_.learn(suffix, SuccessorTable::from_logits(logits));
    };
    suffixes_.clear();
    for (const auto [token, parent] : drafts)
      suffixes_.push_back((parent == Draft::kRoot ? Suffix::of(text) : suffixes_[parent]).then(token));
    // The likeliest rows go last, so that they count most.
    for (size_t index = drafts.size(); index-- > 0;) note(suffixes_[index], static_cast<int32_t>(index));
    note(Suffix::of(text), Draft::kRoot);
  }

 private:
  struct Node {
    Draft draft;
    float chance;  // that it and all its ancestors are right
    Suffix suffix;
    Match match;  // if it lies on the path that the lookup expects
  };

  void offer_children(const Node& parent, int32_t index, std::span<const int32_t> text) {
    // A match close to the end is a loop, which starts over.
    const int32_t looked_up = parent.match.length > 0 ? text[parent.match.end] : Suffix::kNone;
    const float by_lookup = looked_up >= 0 ? chance_of_match(parent.match.length) : 0;
    float own = by_lookup;
    for (const auto [probability, token] : table_.predict(parent.suffix)) {
      const float chance = (1 - by_lookup) * probability;
      if (token == looked_up) own += chance;
      if (token != looked_up && chance > 0)
        frontier_.push_back({{token, index}, parent.chance * chance, parent.suffix.then(token)});
    }
    if (index == Draft::kRoot) loop_start_ = parent.match.end;
    if (looked_up < 0) return;
    const Match longer{parent.match.length + 1,
                       parent.match.end + 1 < text.size() ? parent.match.end + 1 : loop_start_};
    frontier_.push_back({{looked_up, index}, parent.chance * own, parent.suffix.then(looked_up), longer});
  }

  DraftCost cost_;
  SuccessorTable table_;
  std::vector<Draft> drafts_;
  std::vector<Suffix> suffixes_;
  std::vector<Node> frontier_;
  size_t loop_start_ = 0;
};

class ModelDrafter final : public Drafter {
 public:
  // Either model may have spare rows that the other lacks.
  ModelDrafter(Session& draft, size_t vocabulary, size_t most)
      : draft_(draft), common_(std::min(vocabulary, draft.vocabulary())), most_(most) {}

  std::span<const Draft> draft(std::span<const int32_t> text, size_t room, size_t /*sharers*/) override {
    drafts_.clear();
    if (std::ranges::any_of(text, [&](int32_t token) { return static_cast<size_t>(token) >= common_; })) return {};
    longer_.assign(text.begin(), text.end());
    float confidence = 1;
    while (drafts_.size() < std::min(room, most_) && longer_.size() <= draft_.capacity() &&
           confidence >= kLeastConfidence) {
      const std::span<const float> logits = draft_.catch_up(longer_, 1).first(common_);
      const float largest = logits[longer_.emplace_back(likeliest(logits))];
      drafts_.push_back({longer_.back(), static_cast<int32_t>(drafts_.size()) - 1});
      double total = 0;
      for (const float logit : logits) total += std::exp(logit - largest);
      confidence /= static_cast<float>(total);
    }
    return drafts_;
  }

 private:
  Session& draft_;
  size_t common_;
  size_t most_;
  Tokens longer_;
  std::vector<Draft> drafts_;
};

}  // namespace

DraftCost DraftCost::linear(size_t most, float each, bool takes_trees) {
  DraftCost cost{.takes_trees = takes_trees};
  while (cost.most() < most) cost.by_drafts.push_back(cost.by_drafts.back() + each);
  return cost;
}

std::unique_ptr<Drafter> recycling_drafter(DraftCost cost, SuccessorTable table) {
  return std::make_unique<RecyclingDrafter>(std::move(cost), std::move(table));
}

std::unique_ptr<Drafter> model_drafter(Session& draft, size_t vocabulary, const DraftCost& cost) {
  return std::make_unique<ModelDrafter>(draft, vocabulary, cost.most());
}

}  // namespace hexcast
