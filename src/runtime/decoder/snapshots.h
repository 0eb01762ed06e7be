#pragma once

#include <map>

#include "backend/decoder.h"

namespace hexcast {

// The recurrent states of one sequence, by the length after which each was saved. The sequence can go back only to
// these.
class Snapshots {
 public:
  // Whether to save the state after the token `index` of `count`, which follow `before` others.
  static bool is_wanted(size_t before, size_t index, size_t count);

  void add(size_t length, Decoder::State state) { states_[length] = std::move(state); }
  // Once a call has succeeded, drops what only served to undo it, and all but a few of the prompts' snapshots.
  void thin_out(size_t length_before);

  // The longest start, up to `length`, that has one; with `in_pages`, in whole pages of the cache.
  [[nodiscard]] size_t longest(size_t length, bool in_pages) const;
  // Drops those past `length`, which must have one or be 0, and gives its state.
  Decoder::State go_back_to(size_t length);

 private:
  std::map<size_t, Decoder::State> states_;
};

}  // namespace hexcast
