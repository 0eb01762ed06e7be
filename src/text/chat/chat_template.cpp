#include "text/chat/chat_template.h"

#include <fmt/chrono.h>

#include <algorithm>
#include <array>
#include <limits>

#include "base/error.h"
#include "base/json.h"
#include "text/jinja/evaluator.h"
#include "text/jinja/parser.h"
#include "text/utf8.h"

namespace hexcast {
namespace {

using jinja::Fault;
using jinja::Value;

constexpr const char* kMessagesRemedy = R"(write the messages as [{"role": "user", "content": "Hello"}])";

// A turn that only calls tools, or reports what they did, needs no content.
bool has_tool_field(const OrderedJson& message) {
  return message.contains("tool_calls") || message.contains("tool_responses");
}

void check_messages(const OrderedJson& messages) {
  if (!messages.is_array()) throw Error("the messages are not a list", kMessagesRemedy);
  if (messages.empty()) throw Error("the list of messages is empty", kMessagesRemedy);
  size_t number = 0;
  for (const OrderedJson& message : messages) {
    const auto require = [which = ++number](bool holds, std::string_view fault) {
      if (!holds) throw Error(fmt::format("message {} {}", which, fault), kMessagesRemedy);
    };
    require(message.is_object(), "is not an object");
    require(message.contains("role") && message["role"].is_string(), R"(has no "role" that is a string)");
    if (message.contains("content") && !message["content"].is_null()) {
      require(message["content"].is_string() || message["content"].is_structured(),
              R"(has a "content" that is not text)");
    } else {
      require(has_tool_field(message), R"(has no "content")");
    }
  }
}

void check_variables(const OrderedJson& variables) {
  if (!variables.is_null() && !variables.is_object()) {
    throw Error("the chat template's variables are not an object", R"(write them as {"enable_thinking": false})");
  }
  for (const char* name : {"tools", "documents"}) {
    if (!variables.contains(name) || variables[name].is_null()) continue;
    if (!variables[name].is_array() || !std::ranges::all_of(variables[name], &OrderedJson::is_object)) {
      throw Error(fmt::format(R"("{}" is not a list of objects)", name), "write it as [{...}, {...}], or leave it out");
    }
  }
}

Value checked_string(const std::string& text) {
  text::require_utf8(text, "a string in the conversation");
  return text;
}

Value to_value(const OrderedJson& json, int depth = 0) {
  if (depth > kMaxJsonDepth) {
    throw Error(fmt::format("the conversation is nested over {} deep", kMaxJsonDepth), "flatten it");
  }
  if (json.is_array()) {
    jinja::Values items;
    for (const OrderedJson& item : json) items.push_back(to_value(item, depth + 1));
    return {std::move(items)};
  }
  if (json.is_object()) {
    jinja::Entries entries;
    for (const auto& [key, item] : json.items()) entries.emplace_back(checked_string(key), to_value(item, depth + 1));
    return Value(std::move(entries));
  }
  if (json.is_string()) return checked_string(json.get_ref<const std::string&>());
  if (json.is_boolean()) return json.get<bool>();
  if (json.is_number_float()) return json.get<double>();
  if (json.is_number_unsigned() && json.get<uint64_t>() > uint64_t{std::numeric_limits<int64_t>::max()}) {
    throw Error(fmt::format("the number {} is too large for a chat template", json.get<uint64_t>()),
                "write it as a string");
  }
  return json.is_number() ? Value(json.get<int64_t>()) : Value();
}

// Templates differ in the name under which they read a message's reasoning. transformers 5 fills in both.
Value message_value(const OrderedJson& message) {
  const auto has = [&](const char* key) { return message.contains(key) && !message[key].is_null(); };
  const std::array names{"reasoning_content", "thinking", "reasoning"};
  const auto name = std::ranges::find_if(names, has);
  if (name == names.end()) return to_value(message, 1);
  const Value reasoning = to_value(message[*name], 2);
  jinja::Entries entries;
  entries.emplace_back("thinking", message.contains("thinking") ? to_value(message["thinking"], 2) : reasoning);
  for (const auto& [key, item] : message.items()) {
    if (key == "thinking") continue;
    entries.emplace_back(checked_string(key), key == "reasoning_content" ? reasoning : to_value(item, 2));
  }
  if (!message.contains("reasoning_content")) entries.emplace_back("reasoning_content", reasoning);
  return Value(std::move(entries));
}

OrderedJson as_parts(const OrderedJson& text) { return OrderedJson::array({{{"type", "text"}, {"text", text}}}); }

Error to_error(const Fault& fault) {
  const std::string where = fault.line > 0 ? fmt::format(" at line {}", fault.line) : "";
  if (fault.kind == Fault::Kind::Raised) {
    return {fmt::format("the chat template refuses these messages: {:.500}", fault.what()),
            "change the messages to suit it"};
  }
  if (fault.kind == Fault::Kind::Limit) {
    return {fmt::format("the chat template was stopped{}: {}", where, fault.what()),
            "shorten the conversation, or mend the template if it never ends"};
  }
  return {fmt::format("the chat template fails{}: {:.500}", where, fault.what()),
          "check that the messages and variables have the form that this model expects"};
}

}  // namespace

struct ChatTemplate::Parts {
  jinja::Body body;
  std::map<std::string, std::string> special_tokens;
  std::optional<std::time_t> fixed_time;
};

ChatTemplate::ChatTemplate(const TextAssets& assets, std::optional<std::time_t> fixed_time) {
  if (assets.chat_template.empty()) {
    throw Error("the model has no chat template", "give it plain text, or use the model's instruct version");
  }
  text::require_utf8(assets.chat_template, "the chat template");
  try {
    parts_ =
        std::make_shared<const Parts>(Parts{jinja::parse(assets.chat_template), assets.special_tokens, fixed_time});
  } catch (const Fault& fault) {
    throw Error(fault.kind == Fault::Kind::Limit
                    ? fmt::format("the chat template is over {} MiB", jinja::kMaxTextBytes >> 20U)
                    : fmt::format("the chat template is broken at line {}: {:.500}", fault.line, fault.what()),
                "mend it in tokenizer_config.json or chat_template.jinja, or download the model again");
  }
  wants_parts_ = assets.chat_template.find("image") != std::string::npos && drops_plain_content();
}

// Some vision models' templates go through a message's parts, and write nothing for a message that is a string.
bool ChatTemplate::drops_plain_content() const {
  const std::string word = "Hello, world";
  const auto shows = [&](const OrderedJson& content) {
    try {
      return render(OrderedJson::array({{{"role", "user"}, {"content", content}}}), true, nullptr).find(word) !=
             std::string::npos;
    } catch (const Error&) {
      return false;
    }
  };
  return !shows(word) && shows(as_parts(word));
}

std::string ChatTemplate::render(const OrderedJson& messages, bool add_generation_prompt,
                                 const OrderedJson& variables) const {
  check_messages(messages);
  check_variables(variables);
  const jinja::Budget budget;
  try {
    jinja::Entries all = jinja::global_functions(parts_->fixed_time ? fmt::gmtime(*parts_->fixed_time)
                                                                    : fmt::localtime(std::time(nullptr)));
    all.emplace_back("tools", Value());
    all.emplace_back("documents", Value());
    all.emplace_back("add_generation_prompt", add_generation_prompt);
    for (const auto& [name, token] : parts_->special_tokens) all.emplace_back(name, checked_string(token));
    for (const auto& [name, value] : variables.items()) {
      if (name != "messages") all.emplace_back(name, to_value(value));
    }
    jinja::Values turns;
    for (OrderedJson message : messages) {
      if (wants_parts_ && message["content"].is_string()) message["content"] = as_parts(message["content"]);
      turns.push_back(message_value(message));
    }
    all.emplace_back("messages", Value(std::move(turns)));
    return jinja::render(parts_->body, all);
  } catch (const Fault& fault) {
    throw to_error(fault);
  }
}

std::string ChatTemplate::render(std::span<const Message> messages, bool add_generation_prompt) const {
  return render(to_json(messages), add_generation_prompt, nullptr);
}

OrderedJson to_json(std::span<const Message> messages) {
  OrderedJson list = OrderedJson::array();
  for (const Message& message : messages) {
    OrderedJson parts(message.pictures, OrderedJson{{"type", "image"}});
    parts.push_back({{"type", "text"}, {"text", message.content}});
    list.push_back({{"role", message.role}, {"content", message.pictures > 0 ? parts : OrderedJson(message.content)}});
  }
  return list;
}

}  // namespace hexcast
