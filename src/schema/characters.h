#pragma once

#include <optional>
#include <utility>
#include <vector>

#include "schema/grammar.h"

namespace hexcast::schema {

// Ranges of code points, with both ends included.
using Characters = std::vector<std::pair<char32_t, char32_t>>;

Characters all_but(Characters characters);

// How a string holds its characters: between JSON's or Python's quotes, as they are, or as they are but for '<'.
enum class Quoting : uint8_t { Double, Single, Raw, NoTags };

// The text as it is written inside a string; nothing, if it cannot be.
std::optional<std::string> escaped(std::string_view text, Quoting quoting);
// One of them, as it is written inside a string.
RuleId character_rule(Grammar& grammar, const Characters& characters, Quoting quoting);
// Any character, in any of its spellings but a pair of escaped surrogates.
RuleId any_character_rule(Grammar& grammar, Quoting quoting);

}  // namespace hexcast::schema
