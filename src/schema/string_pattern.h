#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "schema/characters.h"

namespace hexcast::schema {

// The inside of a string of `least` to `most` characters in which an ECMAScript regular expression is found.
// What it cannot follow is a UsageError whose cause lacks its subject.
RuleId pattern_rule(Grammar& grammar, std::string_view pattern, uint32_t least, uint32_t most, Quoting quoting);

// A pattern that matches only strings of that "format".
std::optional<std::string> pattern_of_format(std::string_view format);

}  // namespace hexcast::schema
