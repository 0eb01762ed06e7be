#include "server/answer/value_reader.h"

#include <algorithm>
#include <charconv>

#include "base/error.h"
#include "text/utf8.h"

namespace hexcast::server {
namespace {

// Templates do not escape quotes, so models may not. One ends its string only where a string can end.
bool can_follow_string(std::string_view text) {
  const size_t next = text.find_first_not_of(" \t\r\n");
  return next == std::string_view::npos || std::string_view(",:=)]}").find(text[next]) != std::string_view::npos;
}

}  // namespace

std::optional<OrderedJson> ValueReader::whole_value(std::string_view text, Notation notation) {
  ValueReader reader(text, notation);
  try {
    OrderedJson read = reader.value();
    reader.take("");
    if (reader.rest_.empty()) return std::optional<OrderedJson>(std::in_place, std::move(read));
    return std::nullopt;
  } catch (const Unreadable&) {
    return std::nullopt;
  }
}

bool ValueReader::take(std::string_view markup) {
  rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\r\n"), rest_.size()));
  if (!rest_.starts_with(markup)) return false;
  rest_.remove_prefix(markup.size());
  return true;
}

void ValueReader::expect(std::string_view markup) {
  if (!take(markup)) throw Unreadable();
}

std::string_view ValueReader::until(std::string_view end) {
  const size_t length = rest_.find(end);
  if (length == std::string_view::npos) throw Unreadable();
  const std::string_view before = rest_.substr(0, length);
  rest_.remove_prefix(length + end.size());
  return before;
}

void ValueReader::each_until(std::string_view end, const std::function<void()>& read_item) {
  if (++depth_ > kMaxJsonDepth) throw Unreadable();
  while (!take(end)) {
    read_item();
    if (take(",")) continue;
    expect(end);
    break;
  }
  --depth_;
}

void ValueReader::add_member(OrderedJson& object, std::string_view after_key) {
  std::optional<std::string> key = string();
  if (key) {
    expect(after_key);
  } else {
    key = until(after_key);
    key->erase(key->find_last_not_of(' ') + 1);
    if (key->empty() || key->find_first_of(",(){}<\n") != std::string::npos) throw Unreadable();
  }
  object[*key] = value();
}

OrderedJson ValueReader::value() {
  if (const std::optional<std::string> text = string()) return *text;
  if (take("{")) {
    OrderedJson object = OrderedJson::object();
    each_until("}", [&] { add_member(object, ":"); });
    return object;
  }
  const bool is_tuple = take("(");
  if (!is_tuple && !take("[")) return word();
  OrderedJson items = OrderedJson::array();
  each_until(is_tuple ? ")" : "]", [&] { items.push_back(value()); });
  return items;
}

OrderedJson ValueReader::word() {
  const std::string_view text = rest_.substr(0, rest_.find_first_of(",)]}[{\" \t\r\n"));
  rest_.remove_prefix(text.size());
  if (text == "None") return nullptr;
  if (text == "True" || text == "False") return text == "True";
  try {
    return parse_ordered_json(text, "a call");
  } catch (const Error&) {
    throw Unreadable();
  }
}

std::optional<std::string> ValueReader::string() {
  if (notation_ == Notation::Gemma && take(kGemmaQuote)) return std::string(until(kGemmaQuote));
  const char quote = take("'") ? '\'' : take("\"") ? '"' : '\0';
  if (quote == '\0') return std::nullopt;
  for (std::string text; !rest_.empty();) {
    const char letter = rest_.front();
    rest_.remove_prefix(1);
    if (letter == quote && can_follow_string(rest_)) return text;
    if (letter == '\\' && !rest_.empty()) {
      add_escape(text);
    } else {
      text += letter;
    }
  }
  throw Unreadable();
}

// Of the digits after the escape's letter.
std::optional<char32_t> ValueReader::take_hex(size_t digits) {
  if (rest_.size() <= digits) return std::nullopt;
  uint32_t code = 0;
  const char* const first = &rest_[1];
  if (std::from_chars(first, first + digits, code, 16).ptr != first + digits) return std::nullopt;
  rest_.remove_prefix(1 + digits);
  return code;
}

void ValueReader::add_escape(std::string& text) {
  constexpr std::string_view kLetters = "\\'\"/bfnrt", kMeanings = "\\'\"/\b\f\n\r\t";
  const char letter = rest_.front();
  if (const size_t known = kLetters.find(letter); known != std::string_view::npos) {
    text += kMeanings[known];
    return rest_.remove_prefix(1);
  }
  const size_t digits = letter == 'x' ? 2 : letter == 'u' ? 4 : letter == 'U' ? 8 : 0;
  std::optional<char32_t> code = digits > 0 ? take_hex(digits) : std::nullopt;
  if (!code) {
    text += '\\';  // as Python keeps it
    return;
  }
  if (*code >> 10U == 0xD800 >> 10U && rest_.starts_with("\\u")) {
    rest_.remove_prefix(1);
    const char32_t low = take_hex(4).value_or(0);
    if (low >> 10U != 0xDC00 >> 10U) throw Unreadable();
    code = 0x10000 + ((*code - 0xD800) << 10U) + (low - 0xDC00);
  }
  if (*code > 0x10FFFF || (*code >= 0xD800 && *code <= 0xDFFF)) throw Unreadable();
  text::append_utf8(text, *code);
}

}  // namespace hexcast::server
