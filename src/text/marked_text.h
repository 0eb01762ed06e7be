#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace hexcast::text {

// Text in which some characters are a user's own, and so can be no part of a special token.
struct MarkedText {
  std::string text;
  std::vector<size_t> literals;  // where those characters start, in order
  // A character that the text lacks. To follow a literal through a template or a normalizer, one goes on either side.
  std::string mark;
};

// `literals` are offsets in a longer text, in which `text` starts at `origin`.
std::string insert_marks(std::string_view text, std::span<const size_t> literals, std::string_view mark,
                         size_t origin = 0);
MarkedText extract_marks(std::string_view marked, std::string_view mark);

// The literals from `begin` up to `end`.
std::span<const size_t> literals_within(std::span<const size_t> literals, size_t begin, size_t end);

}  // namespace hexcast::text
