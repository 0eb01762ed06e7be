#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace hexcast::text {

struct Character {
  char32_t code;
  size_t size;  // in bytes
};

// An Error that names `what` and the first bad byte, unless the text is UTF-8.
void require_utf8(std::string_view text, std::string_view what);

bool is_utf8(std::string_view text);

// `from` is not empty.
std::string replace_all(std::string_view text, std::string_view from, std::string_view to);

// These take valid text that is not empty.
Character first_character(std::string_view text);
Character last_character(std::string_view text);

void append_utf8(std::string& text, char32_t code);

constexpr bool is_continuation(char byte) { return (static_cast<unsigned char>(byte) & 0xC0U) == 0x80U; }

// Unicode's White_Space property.
bool is_white_space(char32_t code);

std::string_view strip_start(std::string_view text, const auto& should_strip) {
  while (!text.empty() && should_strip(first_character(text).code)) text.remove_prefix(first_character(text).size);
  return text;
}

std::string_view strip_end(std::string_view text, const auto& should_strip) {
  while (!text.empty() && should_strip(last_character(text).code)) text.remove_suffix(last_character(text).size);
  return text;
}

void for_each_character(std::string_view text, const auto& visit) {
  while (!text.empty()) {
    const Character character = first_character(text);
    visit(character.code, text.substr(0, character.size));
    text.remove_prefix(character.size);
  }
}

}  // namespace hexcast::text
