#pragma once

// Python's operations on strings, which count characters, not bytes.

#include <cstdint>
#include <string>
#include <string_view>

#include "text/jinja/value.h"

namespace hexcast::jinja {

inline constexpr size_t kNotFound = std::string_view::npos;

enum class Ends : uint8_t { Start, End, Both };

bool is_space(char32_t code);

// Byte offsets.
size_t search(std::string_view text, std::string_view needle, size_t from = 0);
size_t search_backwards(std::string_view text, std::string_view needle);
size_t offset_of_character(const Value& string, size_t index);

// A `characters` or `separator` of None means white space, and a negative `limit` means none.
std::string_view strip(std::string_view text, const Value& characters, Ends ends);
Values split(std::string_view text, const Value& separator, int64_t limit, bool from_end = false);
Values split_lines(std::string_view text, bool keep_ends);
std::string replace(std::string_view text, std::string_view old_part, std::string_view new_part, int64_t limit);

std::string upper(std::string_view text);
std::string lower(std::string_view text);
std::string capitalize(std::string_view text);
// Capitalizes each run of characters for which `is_in_word` holds.
std::string capitalize_words(std::string_view text, bool (*is_in_word)(char32_t));

std::string escape_html(std::string_view text);

}  // namespace hexcast::jinja
