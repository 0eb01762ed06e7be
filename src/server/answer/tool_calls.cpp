#include "server/answer/tool_calls.h"

#include <algorithm>
#include <span>

#include "base/json.h"
#include "server/answer/call_reader.h"
#include "server/api_error.h"

namespace hexcast::server {
namespace {

std::string_view after_any(std::string_view text, std::span<const std::string_view> markers) {
  for (size_t before = 0; before != text.size();) {
    before = text.size();
    for (const std::string_view marker : markers) text.remove_prefix(text.starts_with(marker) ? marker.size() : 0);
  }
  return text;
}

std::string_view after_closers(std::string_view text) {
  constexpr std::array<std::string_view, 8> kBetween{"</tool_call>", "<|/tool_call|>", " ", "\n", "\r", "\t", ",", ";"};
  return after_any(text, kBetween);
}

std::string_view after_markers(std::string_view text) {
  return after_closers(after_any(after_closers(text), kJsonCallOpeners));
}

// Of the object or array that the text starts with; all of it, if that never closes.
size_t value_length(std::string_view text) {
  int depth = 0;
  bool in_string = false;
  for (size_t i = 0; i < text.size(); ++i) {
    if (text[i] == '"') in_string = !in_string;
    if (in_string && text[i] == '\\') ++i;
    if (in_string) continue;
    if (text[i] == '{' || text[i] == '[') ++depth;
    if ((text[i] == '}' || text[i] == ']') && --depth <= 0) return i + 1;
  }
  return text.size();
}

bool add_call(const OrderedJson& call, std::span<const schema::Tool> tools, std::vector<ToolCall>& calls) {
  if (!call.is_object() || !call.contains("name") || !call["name"].is_string()) return false;
  const auto name = call["name"].get<std::string>();
  const OrderedJson arguments = call.value("arguments", call.value("parameters", OrderedJson::object()));
  if (std::ranges::count(tools, name, &schema::Tool::name) == 0 || !arguments.is_object()) return false;
  calls.push_back({name, to_text(arguments)});
  return true;
}

// One call or a list of them: all or none.
bool add_calls(std::string_view text, std::span<const schema::Tool> tools, std::vector<ToolCall>& calls) {
  OrderedJson value;
  try {
    value = parse_ordered_json(text, "a call");
  } catch (const Error&) {
    return false;
  }
  if (!value.is_array()) value = OrderedJson::array({value});
  const size_t before = calls.size();
  for (const OrderedJson& call : value) {
    if (add_call(call, tools, calls)) continue;
    calls.resize(before);
    break;
  }
  return calls.size() > before;
}

// Where the first opener starts and ends; both at the text's end, if it has none.
std::pair<size_t, size_t> find_opener(std::string_view text, std::span<const std::string_view> openers) {
  for (size_t at = 0; at < text.size(); ++at) {
    for (const std::string_view opener : openers) {
      if (text[at] == opener[0] && text.substr(at).starts_with(opener)) return {at, at + opener.size()};
    }
  }
  return {text.size(), text.size()};
}

std::string take_own_syntax_calls(std::string_view text, const ChatFormat& format, std::span<const schema::Tool> tools,
                                  std::vector<ToolCall>& calls) {
  const std::vector<std::string_view> openers = format.call_openers();
  // An answer under a schema may quote a call.
  if (find_opener(text, openers).first != 0) return std::string(text);
  std::string rest;
  while (!text.empty()) {
    const auto [start, end] = find_opener(text, openers);
    const size_t length = read_calls(text.substr(start), *format.calls, tools, calls);
    rest += text.substr(0, length > 0 ? start : end);
    text.remove_prefix(length > 0 ? start + length : end);
  }
  return rest;
}

}  // namespace

std::string take_tool_calls(std::string_view text, const ChatFormat& format, std::span<const schema::Tool> tools,
                            std::vector<ToolCall>& calls) {
  if (format.calls != nullptr) return take_own_syntax_calls(text, format, tools, calls);
  std::string rest;
  while (!text.empty()) {
    const std::string_view value = after_markers(text);
    const size_t length = value.starts_with('{') || value.starts_with('[') ? value_length(value) : 0;
    if (length > 0 && add_calls(value.substr(0, length), tools, calls)) {
      text = after_closers(value.substr(length));
      continue;
    }
    const size_t passed = text.size() - value.size() + length;
    const size_t end = passed + find_opener(text.substr(passed), kJsonCallOpeners).first;
    rest += text.substr(0, end);
    text.remove_prefix(end);
  }
  return rest;
}

std::optional<std::string_view> begun_call(std::string_view text, const ChatFormat& format) {
  const auto [start, end] = find_opener(text, format.call_openers());
  if (start != end) return text.substr(format.calls != nullptr ? start : end);
  if (format.calls != nullptr) return std::nullopt;
  text = after_closers(text);
  const bool has_name = (text.starts_with('{') || text.starts_with('[')) && std::ranges::count(text, '"') >= 4;
  return has_name ? std::optional(text) : std::nullopt;
}

}  // namespace hexcast::server
