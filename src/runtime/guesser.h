#pragma once

#include <functional>
#include <span>

#include "runtime/session.h"

namespace hexcast {

// Guesses up to `room` tokens that may follow the text, for the model to check in one call. They last until the
// next guess.
using Guesser = std::function<std::span<const int32_t>(std::span<const int32_t> text, size_t room)>;

// What checking guesses costs on a device.
struct GuessCost {
  size_t most = 0;    // guesses that one call can check
  bool free = false;  // whether that call takes hardly longer than one without
};

// Finds the longest earlier match of the text's end, and guesses that it goes on as it did there.
Guesser guess_from_text(GuessCost cost);
// Follows a small model for as long as it is confident. `draft` must outlive the guesser.
Guesser guess_with_model(Session& draft, size_t vocabulary, GuessCost cost);

}  // namespace hexcast
