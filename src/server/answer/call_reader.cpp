#include "server/answer/call_reader.h"

#include "schema/bare_argument.h"
#include "server/answer/value_reader.h"
#include "server/api_error.h"

namespace hexcast::server {
namespace {

// The white space around markup is the model's to choose.
std::string_view tag_of(std::string_view markup) {
  while (markup.ends_with('\n')) markup.remove_suffix(1);
  return markup;
}

class CallReader : public ValueReader {
 public:
  CallReader(std::string_view text, const CallSyntax& syntax, std::span<const schema::Tool> tools)
      : ValueReader(text, syntax.values), syntax_(syntax), tools_(tools) {}

  std::vector<ToolCall> calls() {
    std::vector<ToolCall> read;
    take(syntax_.opener);
    if (syntax_.is_list) {
      expect("[");
      each_until("]", [&] { read.push_back(call()); });
    } else {
      read.push_back(call());
    }
    take(syntax_.closer);
    take("");  // the white space between calls is no content
    return read;
  }

 private:
  ToolCall call() {
    expect(syntax_.before_name);
    for (const schema::Tool& tool : tools_) {
      if (take(tool.name + std::string(tag_of(syntax_.after_name)))) return {tool.name, to_text(arguments(tool))};
    }
    throw Unreadable();
  }

  OrderedJson arguments(const schema::Tool& tool) {
    OrderedJson read = OrderedJson::object();
    if (syntax_.after_value.empty()) {
      each_until(syntax_.after_arguments, [&] { add_member(read, syntax_.after_key); });
      return read;
    }
    // One argument's type may depend on another, so all are read before any is typed.
    OrderedJson other_readings = OrderedJson::object();
    while (!take(syntax_.after_arguments)) {
      expect(syntax_.before_key);
      const std::string key(until(tag_of(syntax_.after_key)));
      const auto [text, value] = bare_value(until(syntax_.fence));
      read[key] = text;
      other_readings.erase(key);
      if (value && !value->is_string()) other_readings[key] = *value;
    }
    OrderedJson typed = read;
    for (const auto& [key, value] : other_readings.items()) {
      if (!schema::wants_string(*tool.parameters, read, key, value)) typed[key] = value;
    }
    return typed;
  }

  // The text, and what else it reads as.
  [[nodiscard]] std::pair<std::string_view, std::optional<OrderedJson>> bare_value(std::string_view text) const {
    if (syntax_.values == Notation::Cdata && text.starts_with(kCdataStart) && text.ends_with(kCdataEnd))
      return {text.substr(kCdataStart.size(), text.size() - kCdataStart.size() - kCdataEnd.size()), std::nullopt};
    if (syntax_.after_key.ends_with('\n') && text.starts_with('\n')) text.remove_prefix(1);
    if (syntax_.after_value.starts_with('\n') && text.ends_with('\n')) text.remove_suffix(1);
    return {text, whole_value(text, Notation::Python)};
  }

  const CallSyntax& syntax_;
  std::span<const schema::Tool> tools_;
};

}  // namespace

size_t read_calls(std::string_view text, const CallSyntax& syntax, std::span<const schema::Tool> tools,
                  std::vector<ToolCall>& calls) {
  CallReader reader(text, syntax, tools);
  try {
    const std::vector<ToolCall> read = reader.calls();
    calls.insert(calls.end(), read.begin(), read.end());
    return read.empty() ? 0 : text.size() - reader.rest().size();
  } catch (const ValueReader::Unreadable&) {
    return 0;
  }
}

}  // namespace hexcast::server
