#include <fmt/format.h>

#include <algorithm>

#include "base/json.h"
#include "server/request/messages.h"
#include "server/request/tools.h"
#include "text/chat/chat_prompt.h"
#include "text/chat/tool_prompt.h"

namespace hexcast::server {
namespace {

// Whether the template has opened the thoughts for the model.
bool ends_in_thought(std::string_view prompt, const ThoughtSyntax& thoughts) {
  if (prompt.ends_with('\n')) prompt.remove_suffix(1);
  return prompt.ends_with(thoughts.opener);
}

OrderedJson read_variables(const RequestField& body) {
  OrderedJson variables = body["chat_template_kwargs"] ? body["chat_template_kwargs"].object() : OrderedJson::object();
  if (const RequestField effort = body["reasoning_effort"]) {
    const std::string level = effort.one_of({"none", "minimal", "low", "medium", "high", "xhigh"});
    variables["enable_thinking"] = level != "none" && level != "minimal";
  }
  return variables;
}

// A conversation's prompt, with or without its oldest turns. System messages at its start always stay.
class Turns {
 public:
  Turns(const RequestField& body, std::vector<RequestField> messages, OrderedJson variables, const Language& language)
      : body_(body), messages_(std::move(messages)), variables_(std::move(variables)), language_(language) {
    const auto instructs = [](const RequestField& each) {
      return each["role"].text() == "system" || each["role"].text() == "developer";
    };
    start_ = std::ranges::find_if_not(messages_, instructs) - messages_.begin();
  }

  struct Prompt {
    ChatPrompt encoded;
    std::vector<Image> images;
    size_t bytes = 0;  // if they cannot fit, nothing is encoded
  };
  [[nodiscard]] Prompt without(size_t dropped) const {
    Prompt prompt;
    OrderedJson read = OrderedJson::array(), variables = variables_;
    for (size_t i = 0; i < messages_.size(); ++i) {
      if (i >= start_ && i < start_ + dropped) continue;
      read.push_back(read_message(messages_[i], language_, prompt.images));
      for (const OrderedJson& member : read.back())
        prompt.bytes += member.is_string() ? member.get_ref<const std::string&>().size() : to_text(member).size();
      if (!language_.may_fit(prompt.bytes)) return prompt;
    }
    body_["chat_template_kwargs"].blame(
        [&] { describe_tools_if_unknown(language_.assets.chat_template, read, variables); });
    prompt.encoded = body_["messages"].blame([&] {
      return encode_chat(language_.chat_template(), language_.tokenizer, read, variables, language_.processor.get(),
                         prompt.images);
    });
    return prompt;
  }

  // Drops as few as bring it to `longest` tokens, but never the last turn.
  Prompt fit(size_t longest, Generation& generation) const {
    const auto is_too_long = [&](const Prompt& prompt) {
      return !language_.may_fit(prompt.bytes) || prompt.encoded.tokens.size() > longest;
    };
    const std::vector<size_t> cuts = possible_cuts();
    Prompt prompt = without(0);
    if (!is_too_long(prompt) || cuts.size() == 1) return prompt;
    const auto cut =
        std::partition_point(cuts.begin() + 1, cuts.end() - 1, [&](size_t each) { return is_too_long(without(each)); });
    prompt = without(*cut);
    generation.dropped_messages = *cut;
    generation.gap = Gap::between(without(cut[-1]).encoded.tokens, prompt.encoded.tokens);
    generation.gap.earlier_key = key_of(cut[-1]);
    generation.gap.key = key_of(*cut);
    return prompt;
  }

 private:
  // They lie about a quarter of the context apart, and stay where they are as the conversation grows, so that the next
  // request finds this one's cells.
  [[nodiscard]] std::vector<size_t> possible_cuts() const {
    std::vector<size_t> cuts{0};
    size_t bytes = 0, last_turn = 0;
    for (size_t i = start_; i < messages_.size(); ++i) {
      if (messages_[i]["role"].text() == "user") {
        last_turn = i - start_;
        if (bytes >= language_.context) {
          cuts.push_back(last_turn);
          bytes = 0;
        }
      }
      bytes += to_text(messages_[i].json()).size();
    }
    if (last_turn > cuts.back()) cuts.push_back(last_turn);
    return cuts;
  }

  [[nodiscard]] uint64_t key_of(size_t dropped) const {
    std::string text;
    for (const RequestField& message : std::span(messages_).subspan(start_, dropped)) text += to_text(message.json());
    return dropped == 0 ? 0 : std::hash<std::string>()(text);
  }

  const RequestField& body_;
  std::vector<RequestField> messages_;
  OrderedJson variables_;
  const Language& language_;
  size_t start_;
};

// Takes the assistant's last message off the list, for the model to go on with.
std::string take_begun_answer(const RequestField& body, std::vector<RequestField>& messages,
                              const Generation& generation) {
  if (messages.size() < 2 || messages.back()["role"].text() != "assistant" || generation.answer_guide) {
    throw body["messages"].refusal("cannot be continued",
                                   "end it with the assistant's words, and demand no schema or tool call");
  }
  std::string text = read_content(messages.back()["content"]);
  messages.pop_back();
  return text;
}

}  // namespace

Generation read_chat_request(const RequestField& body, const Language& language, PromptUse use) {
  Generation generation =
      read_common_options(body, language,
                          {"messages", "max_completion_tokens", "top_logprobs", "tools", "tool_choice",
                           "parallel_tool_calls", "reasoning_effort", "chat_template_kwargs", "store", "metadata",
                           "safety_identifier", "service_tier", "modalities", "truncation", "continue_final_message"});
  generation.is_chat = true;
  generation.max_tokens =
      read_max_tokens(body["max_completion_tokens"], read_max_tokens(body["max_tokens"], INT32_MAX));
  if (body["store"].flag(false)) throw body["store"].refusal("is not supported", "leave it out", "unsupported_value");
  for (const RequestField& kind :
       body["modalities"] ? body["modalities"].some_items(1, 2) : std::vector<RequestField>()) {
    static_cast<void>(kind.one_of({"text"}));
  }
  const RequestField top = body["top_logprobs"];
  if (body["logprobs"].flag(false)) generation.top_logprobs = top.integer(0, kMostTopLogprobs, 0);
  if (!generation.top_logprobs && top.integer(0, kMostTopLogprobs, 0) > 0)
    throw top.refusal("needs 'logprobs'", "set that to true");

  const RequestField given = body["messages"];
  std::vector<RequestField> messages = given.some_items(1, kMostMessages);
  for (const RequestField& shown : {body["tools"], body["chat_template_kwargs"]}) {
    if (shown) language.check_bytes(shown, to_text(shown.json()).size());
  }
  OrderedJson variables = read_variables(body);
  const OrderedJson tools = read_tools(body, language, generation);
  if (!tools.empty()) variables["tools"] = tools;
  generation.continues = body["continue_final_message"].flag(false);
  const std::string begun = generation.continues ? take_begun_answer(body, messages, generation) : "";
  language.check_bytes(given, begun.size());
  // Neither leaves room for thoughts.
  if (generation.answer_guide || generation.continues) variables["enable_thinking"] = false;
  if (variables.contains("enable_thinking"))
    variables[std::string(language.format.thinking_switch)] = OrderedJson(variables["enable_thinking"]);

  const Turns turns(body, std::move(messages), std::move(variables), language);
  const bool truncates = body["truncation"] && body["truncation"].one_of({"auto", "disabled"}) == "auto";
  const Tokens begun_tokens = language.tokenizer.encode_bare(begun);
  const size_t longest =
      language.context -
      std::min(language.context, std::min(language.context / 4, generation.max_tokens) + begun_tokens.size());
  auto [prompt, images, bytes] = truncates ? turns.fit(longest, generation) : turns.without(0);
  language.check_bytes(given, bytes);
  prompt.tokens.insert(prompt.tokens.end(), begun_tokens.begin(), begun_tokens.end());
  prompt.text += begun;
  if (use == PromptUse::Answered) language.check_tokens(given, prompt.tokens.size());
  generation.images = std::move(images);
  generation.prompts.push_back(std::move(prompt.tokens));
  using State = AnswerSplitter::State;
  const bool is_thinking = ends_in_thought(prompt.text, language.format.thoughts);
  generation.first_state = !generation.answer_guide   ? (is_thinking            ? State::Thinking
                                                         : generation.continues ? State::Content
                                                                                : State::Start)
                           : generation.tools.empty() ? State::Content
                                                      : State::Calls;
  return generation;
}

}  // namespace hexcast::server
