#include "text/jinja/strings.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <span>

#include "text/utf8.h"

namespace hexcast::jinja {
namespace {

using text::first_character;

bool is_cased(char32_t code) {
  const auto point = static_cast<int32_t>(code);
  return utf8proc_isupper(point) != 0 || utf8proc_islower(point) != 0;
}

// Some letters grow, as "ß" does to "SS". Case folding tells which.
void append_upper(TextBuilder& result, char32_t code) {
  const auto point = static_cast<int32_t>(code);
  std::array<int32_t, 4> folded{};
  auto count = utf8proc_decompose_char(point, folded.data(), folded.size(), UTF8PROC_CASEFOLD, nullptr);
  if (count <= 1 || utf8proc_category(point) == UTF8PROC_CATEGORY_LU) {
    folded[0] = point;
    count = 1;
  }
  for (const int32_t part : std::span(folded).first(static_cast<size_t>(count))) {
    result.append(static_cast<char32_t>(utf8proc_toupper(part)));
  }
}

bool is_line_break(char32_t code) {
  return (code >= '\n' && code <= '\r') || (code >= 0x1C && code <= 0x1E) || code == 0x85 || code == 0x2028 ||
         code == 0x2029;
}

bool is_not_space(char32_t code) {
  spend();
  return !is_space(code);
}

Values split_at_spaces(std::string_view text, int64_t limit, bool from_end) {
  Values parts;
  while (!(text = strip(text, {}, from_end ? Ends::End : Ends::Start)).empty()) {
    std::string_view rest;
    if (std::ssize(parts) != limit) {
      rest = from_end ? text::strip_end(text, is_not_space) : text::strip_start(text, is_not_space);
    }
    parts.emplace_back(from_end ? text.substr(rest.size()) : text.substr(0, text.size() - rest.size()));
    text = rest;
  }
  return parts;
}

Values split_at(std::string_view text, std::string_view separator, int64_t limit, bool from_end) {
  if (separator.empty()) fail("cannot split at an empty separator");
  Values parts;
  while (std::ssize(parts) != limit) {
    const size_t at = from_end ? search_backwards(text, separator) : search(text, separator);
    if (at == kNotFound) break;
    const std::string_view before = text.substr(0, at);
    const std::string_view after = text.substr(at + separator.size());
    parts.emplace_back(from_end ? after : before);
    text = from_end ? before : after;
  }
  parts.emplace_back(text);
  return parts;
}

}  // namespace

bool is_space(char32_t code) { return text::is_white_space(code) || (code >= 0x1C && code <= 0x1F); }

size_t search(std::string_view text, std::string_view needle, size_t from) {
  if (needle.empty()) return from <= text.size() ? from : kNotFound;
  while (true) {
    const size_t at = text.find(needle[0], from);
    spend_bytes(std::min(at, text.size()) - from + needle.size());
    if (at == kNotFound || text.substr(at).starts_with(needle)) return at;
    from = at + 1;
  }
}

size_t search_backwards(std::string_view text, std::string_view needle) {
  for (; text.size() >= needle.size(); text.remove_suffix(1)) {
    spend_bytes(needle.size());
    if (text.ends_with(needle)) return text.size() - needle.size();
  }
  return kNotFound;
}

size_t offset_of_character(const Value& string, size_t index) {
  const std::string& bytes = string.string();
  if (index >= string.length()) return bytes.size();
  if (string.length() == bytes.size()) return index;
  size_t offset = 0;
  for (size_t seen = 0; seen < index;) seen += text::is_continuation(bytes[++offset]) ? 0 : 1;
  spend_bytes(offset);
  return offset;
}

std::string_view strip(std::string_view text, const Value& characters, Ends ends) {
  const auto should_strip = [&](char32_t code) {
    if (characters.is(Value::Kind::None)) return !is_not_space(code);
    std::string character;
    text::append_utf8(character, code);
    return search(characters.string(), character) != kNotFound;
  };
  if (ends != Ends::End) text = text::strip_start(text, should_strip);
  return ends == Ends::Start ? text : text::strip_end(text, should_strip);
}

Values split(std::string_view text, const Value& separator, int64_t limit, bool from_end) {
  Values parts = separator.is(Value::Kind::None) ? split_at_spaces(text, limit, from_end)
                                                 : split_at(text, separator.string(), limit, from_end);
  if (from_end) std::ranges::reverse(parts);
  return parts;
}

Values split_lines(std::string_view text, bool keep_ends) {
  Values lines;
  while (!text.empty()) {
    const std::string_view rest = text::strip_start(text, [](char32_t code) { return !is_line_break(code); });
    const size_t size = text.size() - rest.size();
    spend(size / 8);
    size_t break_size = rest.empty() ? 0 : first_character(rest).size;
    if (rest.starts_with("\r\n")) break_size = 2;
    lines.emplace_back(text.substr(0, keep_ends ? size + break_size : size));
    text.remove_prefix(size + break_size);
  }
  return lines;
}

std::string replace(std::string_view text, std::string_view old_part, std::string_view new_part, int64_t limit) {
  TextBuilder result;
  for (int64_t done = 0; done != limit; ++done) {
    const size_t at = search(text, old_part);
    if (at == kNotFound) break;
    result += text.substr(0, at);
    result += new_part;
    text.remove_prefix(at + old_part.size());
    if (old_part.empty()) {  // is found before every character, and at the end
      if (text.empty()) break;
      result += text.substr(0, first_character(text).size);
      text.remove_prefix(first_character(text).size);
    }
  }
  result += text;
  return result.take();
}

std::string upper(std::string_view text) {
  TextBuilder result;
  text::for_each_character(text, [&](char32_t code, std::string_view) { append_upper(result, code); });
  return result.take();
}

std::string lower(std::string_view text) {
  TextBuilder result;
  bool after_letter = false;
  text::for_each_character(text, [&](char32_t code, std::string_view character) {
    text.remove_prefix(character.size());
    if (code == U'İ') {
      result += "i\u0307";
    } else if (code == U'Σ' && after_letter && (text.empty() || !is_cased(first_character(text).code))) {
      result += "ς";
    } else {
      result.append(static_cast<char32_t>(utf8proc_tolower(static_cast<int32_t>(code))));
    }
    after_letter = is_cased(code);
  });
  return result.take();
}

std::string capitalize(std::string_view text) {
  if (text.empty()) return {};
  const std::string_view first = text.substr(0, first_character(text).size);
  const std::string capitals = upper(first);
  const size_t kept = first_character(capitals).size;
  return capitals.substr(0, kept) + lower(capitals.substr(kept)) + lower(text).substr(lower(first).size());
}

std::string capitalize_words(std::string_view text, bool (*is_in_word)(char32_t)) {
  TextBuilder result;
  while (!text.empty()) {
    const size_t word = text.size() - text::strip_start(text, is_in_word).size();
    const size_t size = word > 0 ? word : first_character(text).size;
    result += word > 0 ? capitalize(text.substr(0, size)) : std::string(text.substr(0, size));
    text.remove_prefix(size);
  }
  return result.take();
}

std::string escape_html(std::string_view text) {
  constexpr std::array<std::pair<const char*, const char*>, 5> kEntities{
      {{"&", "&amp;"}, {"<", "&lt;"}, {">", "&gt;"}, {"'", "&#39;"}, {"\"", "&#34;"}}};
  std::string result(text);
  for (const auto& [character, entity] : kEntities) result = replace(result, character, entity, -1);
  return result;
}

}  // namespace hexcast::jinja
