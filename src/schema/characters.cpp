#include "schema/characters.h"

#include <algorithm>
#include <array>

#include "base/json.h"
#include "text/utf8.h"

namespace hexcast::schema {
namespace {

constexpr char32_t kLastCode = 0x10FFFF;
// UTF-8 gives those in each range the same length, and the surrogates none.
constexpr auto kLongCodes = std::to_array<std::pair<char32_t, char32_t>>(
    {{0x80, 0x7FF}, {0x800, 0xD7FF}, {0xE000, 0xFFFF}, {0x10000, kLastCode}});

// Splits the range until each of its bytes varies by itself.
void add_utf8_ways(Grammar& grammar, char32_t first, char32_t last, std::vector<RuleId>& ways) {
  if (first > last) return;
  for (const char32_t tail : {0x3FU, 0xFFFU, 0x3FFFFU}) {
    if ((first | tail) == (last | tail) || ((first & tail) == 0 && (last & tail) == tail)) continue;
    const char32_t cut = (first & tail) != 0 ? (first | tail) : (last & ~tail) - 1;
    add_utf8_ways(grammar, first, cut, ways);
    return add_utf8_ways(grammar, cut + 1, last, ways);
  }
  std::string low, high;
  text::append_utf8(low, first);
  text::append_utf8(high, last);
  std::vector<RuleId> bytes;
  bytes.reserve(low.size());
  for (size_t i = 0; i < low.size(); ++i) bytes.push_back(grammar.between(low[i], high[i]));
  ways.push_back(grammar.sequence(std::move(bytes)));
}

}  // namespace

Characters all_but(Characters characters) {
  std::ranges::sort(characters);
  Characters others;
  char32_t next = 0;
  for (const auto& [first, last] : characters) {
    if (first > next) others.emplace_back(next, first - 1);
    next = std::max<char32_t>(next, last + 1);
  }
  if (next <= kLastCode) others.emplace_back(next, kLastCode);
  return others;
}

std::optional<std::string> escaped(std::string_view text, Quoting quoting) {
  if (quoting == Quoting::NoTags && text.find('<') != std::string_view::npos) return std::nullopt;
  if (quoting == Quoting::Raw || quoting == Quoting::NoTags) return std::string(text);
  const char quote = quoting == Quoting::Single ? '\'' : '"';
  std::string written;
  for (const char byte : text) {
    if (static_cast<uint8_t>(byte) < ' ') {
      const std::string quoted = Json(std::string(1, byte)).dump();
      written += quoted.substr(1, quoted.size() - 2);
      continue;
    }
    if (byte == quote || byte == '\\') written += '\\';
    written += byte;
  }
  return written;
}

RuleId character_rule(Grammar& grammar, const Characters& characters, Quoting quoting) {
  ByteSet plain;
  std::vector<std::string> escapes;
  std::vector<RuleId> ways;
  for (const auto& [first, last] : all_but(all_but(characters))) {
    for (char32_t code = first; code <= std::min<char32_t>(last, 0x7F); ++code) {
      const std::string written = escaped(std::string(1, static_cast<char>(code)), quoting).value_or("");
      // LFM's template leaves a line break as it is.
      if (written.size() == 1 || (quoting == Quoting::Single && code == '\n')) plain.set(code);
      if (written.size() > 1) escapes.push_back(written);
    }
    for (const auto& [from, to] : kLongCodes) add_utf8_ways(grammar, std::max(first, from), std::min(last, to), ways);
  }
  if (plain.any()) ways.push_back(grammar.one_of(plain));
  if (!escapes.empty()) ways.push_back(grammar.any_literal(std::move(escapes)));
  return grammar.choice(std::move(ways));
}

RuleId any_character_rule(Grammar& grammar, Quoting quoting) {
  const RuleId usual = character_rule(grammar, all_but({}), quoting);
  if (quoting == Quoting::Raw || quoting == Quoting::NoTags) return usual;
  const RuleId hex = character_rule(grammar, {{'0', '9'}, {'A', 'F'}, {'a', 'f'}}, quoting);
  const RuleId not_d = character_rule(grammar, {{'0', '9'}, {'A', 'C'}, {'E', 'F'}, {'a', 'c'}, {'e', 'f'}}, quoting);
  const RuleId high_byte = grammar.choice(
      {grammar.sequence({not_d, hex}), grammar.sequence({grammar.any_literal({"D", "d"}), grammar.between('0', '7')})});
  return grammar.choice({usual, grammar.literal(quoting == Quoting::Single ? "\\\"" : "\\/"),
                         grammar.sequence({grammar.literal("\\u"), high_byte, hex, hex})});
}

}  // namespace hexcast::schema
