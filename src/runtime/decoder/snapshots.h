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

  void add(size_t length, Decoder::State state, bool is_in_prompt) {
    states_[length] = {std::move(state), is_in_prompt};
  }
  // Once a call has succeeded, drops what only served to undo it. A few of the prompts' snapshots stay, and the
  // last that ends a page.
  void thin_out(size_t length_before);

  // The longest start, up to `length`, that has one; with `in_pages`, in whole pages of the cache.
  [[nodiscard]] size_t longest(size_t length, bool in_pages) const;
  // The prompts' states by length, up to `length`.
  [[nodiscard]] std::map<size_t, Decoder::State> of_prompts(size_t length) const;
  // Drops those past `length`, which must have one or be 0, and gives its state.
  Decoder::State go_back_to(size_t length);

 private:
  struct Saved {
    Decoder::State state;
    bool is_in_prompt;
  };
  std::map<size_t, Saved> states_;
};

}  // namespace hexcast
