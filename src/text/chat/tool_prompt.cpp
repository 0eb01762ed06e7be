#include "text/chat/tool_prompt.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/json.h"
#include "text/chat/chat_format.h"

namespace hexcast {
namespace {

std::string as_python(const OrderedJson& value) {
  if (value.is_null()) return "None";
  if (value.is_boolean()) return value == true ? "True" : "False";
  if (!value.is_structured()) return value.dump();
  std::vector<std::string> members;
  for (const auto& [key, member] : value.items())
    members.push_back((value.is_object() ? OrderedJson(key).dump() + ": " : "") + as_python(member));
  return fmt::format(fmt::runtime(value.is_object() ? "{{{}}}" : "[{}]"), fmt::join(members, ", "));
}

// As LFM writes them, or without a syntax as Granite 3 does.
std::string calls_as_list(const OrderedJson& calls, const CallSyntax* syntax) {
  std::vector<std::string> written;
  for (const OrderedJson& call : calls) {
    const OrderedJson &name = call["function"]["name"], &given = call["function"]["arguments"];
    if (syntax == nullptr) {
      written.push_back(fmt::format(R"({{"name": {}, "arguments": {}}})", name.dump(), given.dump()));
      continue;
    }
    std::vector<std::string> arguments;
    for (const auto& [key, value] : given.items()) arguments.push_back(key + "=" + as_python(value));
    written.push_back(fmt::format("{}({})", name.get<std::string>(), fmt::join(arguments, ", ")));
  }
  return fmt::format("{}[{}]{}", syntax != nullptr ? syntax->opener : "<|tool_call|>", fmt::join(written, ", "),
                     syntax != nullptr ? syntax->closer : "");
}

void move_calls_into_text(OrderedJson& messages, const CallSyntax* syntax) {
  for (OrderedJson& message : messages) {
    if (!message.contains("tool_calls") || !message["content"].is_string()) continue;
    message["content"].get_ref<std::string&>() += calls_as_list(message["tool_calls"], syntax);
    message.erase("tool_calls");
  }
}

// Gemma answers in the turn in which it called. Its template would end that turn if the calls had content beside them.
void move_words_into_thoughts(OrderedJson& messages) {
  for (auto message = messages.rbegin(); message != messages.rend() && (*message)["role"] != "user"; ++message) {
    if (!message->contains("tool_calls") || !(*message)["content"].is_string()) continue;
    const std::string words = (*message)["content"], thoughts = message->value("reasoning_content", "");
    if (words.empty()) continue;
    (*message)["reasoning_content"] = thoughts.empty() ? words : thoughts + "\n" + words;
    (*message)["content"] = "";
  }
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
  const ChatFormat format = chat_format_of(chat_template);
  if (format.shown == ChatFormat::Shown::Tools) move_calls_into_text(messages, format.calls);
  if (format.calls != nullptr && !format.calls->handing_on.empty()) move_words_into_thoughts(messages);
  if (format.shown != ChatFormat::Shown::Nothing ||
      (tools.empty() && std::none_of(messages.begin(), messages.end(), concerns_tools)))
    return;
  messages = with_tools_as_text(std::move(messages), tools);
  if (!tools.is_null()) variables.erase("tools");
}

}  // namespace hexcast
