#pragma once

#include <memory>
#include <span>

#include "runtime/decoder/session.h"
#include "runtime/decoder/successors.h"

namespace hexcast {

// What checking drafts costs on a device.
struct DraftCost {
  // As if each draft added this share of a plain call's time.
  static DraftCost linear(size_t most, float each, bool takes_trees = false);
  [[nodiscard]] size_t most() const { return by_drafts.size() - 1; }

  std::vector<float> by_drafts{1};  // the time of a call with that many, against one with none
  bool takes_trees = false;         // or else only a chain
};

class Drafter {
 public:
  virtual ~Drafter() = default;

  // Up to `room` tokens that may follow the text, for the model to check in one call with those of `sharers` texts in
  // all. They last until the next draft.
  virtual std::span<const Draft> draft(std::span<const int32_t> text, size_t room, size_t sharers) = 0;
  // Sees what the session's last call gave for a text and its drafts.
  virtual void learn(Session& /*session*/, int32_t /*sequence*/, std::span<const int32_t> /*text*/,
                     std::span<const Draft> /*drafts*/) {}
};

// Grows the tree with the most expected tokens for its cost, from the table of successors and by prompt lookup, which
// expects the text to go on as its longest earlier match did.
std::unique_ptr<Drafter> recycling_drafter(DraftCost cost, SuccessorTable table = {});
// Follows a small model for as long as it is confident. `draft` must outlive the drafter.
std::unique_ptr<Drafter> model_drafter(Session& draft, size_t vocabulary, const DraftCost& cost);

}  // namespace hexcast
