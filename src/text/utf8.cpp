#include "text/utf8.h"

#include <fmt/format.h>
#include <utf8proc.h>

#include <array>

#include "base/error.h"

namespace hexcast::text {
namespace {

// The size of the first character, or a negative number if it is not valid.
utf8proc_ssize_t decode(std::string_view text, int32_t& code) {
  return utf8proc_iterate(reinterpret_cast<const uint8_t*>(text.data()), std::ssize(text), &code);
}

size_t valid_prefix(std::string_view text) {
  size_t at = 0;
  while (at < text.size()) {
    int32_t code = 0;
    const auto size = decode(text.substr(at), code);
    if (size < 0) break;
    at += static_cast<size_t>(size);
  }
  return at;
}

}  // namespace

void require_utf8(std::string_view text, std::string_view what) {
  if (const size_t at = valid_prefix(text); at < text.size()) {
    throw Error(fmt::format("{} is not UTF-8: byte {} is 0x{:02X}", what, at, static_cast<uint8_t>(text[at])),
                "save or convert it as UTF-8");
  }
}

bool is_utf8(std::string_view text) { return valid_prefix(text) == text.size(); }

std::string replace_all(std::string_view text, std::string_view from, std::string_view to) {
  std::string result;
  for (size_t at = text.find(from); at != std::string_view::npos; at = text.find(from)) {
    result.append(text.substr(0, at)).append(to);
    text.remove_prefix(at + from.size());
  }
  return result.append(text);
}

Character first_character(std::string_view text) {
  int32_t code = 0;
  const auto size = decode(text, code);
  if (size <= 0) throw internal_error("text was cut inside a character");
  return {static_cast<char32_t>(code), static_cast<size_t>(size)};
}

Character last_character(std::string_view text) {
  size_t start = text.size() - 1;
  while (start > 0 && is_continuation(text[start])) --start;
  return first_character(text.substr(start));
}

void append_utf8(std::string& text, char32_t code) {
  std::array<uint8_t, 4> bytes{};
  const auto size = utf8proc_encode_char(static_cast<int32_t>(code), bytes.data());
  text.append(reinterpret_cast<const char*>(bytes.data()), static_cast<size_t>(size));
}

bool is_white_space(char32_t code) {
  if ((code >= '\t' && code <= '\r') || code == 0x85) return true;
  const auto category = utf8proc_category(static_cast<int32_t>(code));
  return category == UTF8PROC_CATEGORY_ZS || category == UTF8PROC_CATEGORY_ZL || category == UTF8PROC_CATEGORY_ZP;
}

}  // namespace hexcast::text
