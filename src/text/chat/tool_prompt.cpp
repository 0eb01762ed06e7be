#include "text/chat/tool_prompt.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/json.h"

namespace hexcast {
namespace {

// Whether the template writes both the tools and their calls, and no call in a form that we cannot read.
bool speaks_of_tools(std::string_view chat_template) {
  const auto has = [&](std::string_view word) { return chat_template.find(word) != std::string_view::npos; };
  return has("tools") && has("tool_calls") && !has("<function=") && !has("[ARGS]");
}

std::string call_as_text(const OrderedJson& call) {
  const OrderedJson& function = call["function"];
  return fmt::format("<tool_call>\n{}\n</tool_call>",
                     OrderedJson{{"name", function["name"]}, {"arguments", function["arguments"]}}.dump());
}

OrderedJson with_tools_as_text(OrderedJson messages, const OrderedJson& tools) {
  OrderedJson plain = OrderedJson::array();
  bool follows_result = false;
  for (OrderedJson& message : messages) {
    if (message["content"].is_array()) {
      follows_result = false;
      plain.push_back(std::move(message));
      continue;
    }
    auto text = message["content"].get<std::string>();
    for (const OrderedJson& call : message["tool_calls"]) text += (text.empty() ? "" : "\n") + call_as_text(call);
    const bool is_result = message["role"] == "tool";
    if (is_result) text = fmt::format("<tool_response>\n{}\n</tool_response>", text);
    // Many templates insist that the user and the assistant take turns.
    if (std::exchange(follows_result, is_result) && is_result) {
      plain.back()["content"].get_ref<std::string&>() += "\n" + text;
    } else {
      plain.push_back({{"role", is_result ? OrderedJson("user") : message["role"]}, {"content", text}});
    }
  }
  if (tools.empty()) return plain;
  OrderedJson& content = plain[0]["content"];
  if (content.is_array()) content.insert(content.begin(), OrderedJson{{"type", "text"}, {"text", ""}});
  std::string& first = (content.is_array() ? content[0]["text"] : content).get_ref<std::string&>();
  std::string offer = "You can call these functions:\n";
  for (const OrderedJson& tool : tools) offer += (tool.contains("function") ? tool["function"] : tool).dump() + "\n";
  offer += "To call one, answer:\n<tool_call>\n{\"name\": NAME, \"arguments\": ARGUMENTS}\n</tool_call>";
  first = plain[0]["role"] == "system" ? first + "\n\n" + offer : offer + "\n\n" + first;
  return plain;
}

}  // namespace

void describe_tools_if_unknown(std::string_view chat_template, OrderedJson& messages, OrderedJson& variables) {
  const OrderedJson tools = variables.contains("tools") ? variables["tools"] : OrderedJson();
  if (!tools.is_null() && !tools.is_array()) throw UsageError("tools is not a list", "give a list of functions");
  const auto concerns_tools = [](const OrderedJson& each) {
    return each["role"] == "tool" || each.contains("tool_calls");
  };
  if (speaks_of_tools(chat_template) ||
      (tools.empty() && std::none_of(messages.begin(), messages.end(), concerns_tools)))
    return;
  messages = with_tools_as_text(std::move(messages), tools);
  if (!tools.is_null()) variables.erase("tools");
}

}  // namespace hexcast
