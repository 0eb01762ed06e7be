#include "schema/speller.h"

#include "base/json.h"

namespace hexcast::schema {
namespace {

struct Quotes {
  std::string_view open;
  Quoting quoting;
  std::string_view close;
};

std::vector<Quotes> quotes_of(Notation notation) {
  constexpr Quotes kDouble{"\"", Quoting::Double, "\""};
  if (notation == Notation::Python) return {kDouble, {"'", Quoting::Single, "'"}};
  if (notation == Notation::Gemma) return {{kGemmaQuote, Quoting::Raw, kGemmaQuote}};
  if (notation == Notation::Text) return {{"", Quoting::Raw, ""}};
  if (notation == Notation::Cdata) return {{"", Quoting::NoTags, ""}, {kCdataStart, Quoting::Raw, kCdataEnd}};
  return {kDouble};
}

}  // namespace

std::string Speller::fenced(std::string_view text) const {
  std::string marked(text);
  const size_t at = fence_.empty() ? std::string::npos : marked.find(fence_);
  if (at != std::string::npos) marked.insert(at + fence_.size(), 1, kAfterFence);
  return marked;
}

RuleId Speller::gap() {
  const RuleId indent = grammar_.repeat(grammar_.any_literal({" ", "\t"}), 0, 24);
  return grammar_.optional(
      grammar_.choice({grammar_.literal(" "), grammar_.sequence({grammar_.literal("\n"), indent})}));
}

RuleId Speller::any_character(Quoting quoting) {
  if (!characters_.contains(quoting)) characters_[quoting] = any_character_rule(grammar_, quoting);
  return characters_[quoting];
}

RuleId Speller::string(Notation notation, const std::function<RuleId(Quoting)>& inside) {
  std::vector<RuleId> ways;
  for (const auto& [open, quoting, close] : quotes_of(notation))
    ways.push_back(grammar_.sequence({markup(open), inside(quoting), markup(close)}));
  return grammar_.choice(std::move(ways));
}

RuleId Speller::any_string(Notation notation) {
  return string(notation, [&](Quoting quoting) { return grammar_.repeat(any_character(quoting), 0, kUnbounded); });
}

RuleId Speller::constant(Notation notation, const std::vector<OrderedJson>& values) {
  std::vector<std::string> texts;
  for (const OrderedJson& value : values) {
    if (!value.is_string()) {
      texts.push_back(value.dump());
      // Templates print these as Python does.
      if (notation != Notation::StrictJson && value.is_null()) texts.emplace_back("None");
      if (notation != Notation::StrictJson && value.is_boolean()) texts.emplace_back(value == true ? "True" : "False");
      continue;
    }
    const auto& text = value.get_ref<const std::string&>();
    if (!fence_.empty() && text.find(fence_) != std::string::npos) continue;
    for (const auto& [open, quoting, close] : quotes_of(notation)) {
      if (const auto inside = escaped(text, quoting)) texts.push_back(fenced(open) + *inside + fenced(close));
    }
  }
  return grammar_.any_literal(std::move(texts));
}

RuleId Speller::bare_key(Notation notation, const std::string& name) {
  const bool is_plain = !name.empty() && name.find_first_of(":=,(){}<\"' \t\r\n") == std::string::npos;
  return is_plain ? grammar_.literal(name) : constant(notation, {OrderedJson(name)});
}

RuleId Speller::any_bare_key() {
  const Characters letters{{'-', '.'}, {'0', '9'}, {'A', 'Z'}, {'_', '_'}, {'a', 'z'}, {0x80, 0x10FFFF}};
  return grammar_.repeat(character_rule(grammar_, letters, Quoting::Raw), 1, kUnbounded);
}

}  // namespace hexcast::schema
