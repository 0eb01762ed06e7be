#include <fmt/format.h>

#include "base/json.h"
#include "formats/picture.h"
#include "server/request/generation.h"
#include "server/request/tools.h"
#include "text/base64.h"
#include "text/chat/chat_prompt.h"
#include "text/chat/tool_prompt.h"

namespace hexcast::server {
namespace {

constexpr size_t kMostMessages = size_t{1} << 16;

std::string read_content(const RequestField& content) {
  if (!content.is_list()) return content.text();
  std::string text;
  for (const RequestField& part : content.some_items(0, kMostMessages))
    text += part[part["type"].one_of({"text"})].text();
  return text;
}

// The server fetches nothing and reads no file, so a picture comes in its URL.
Image read_image_part(const RequestField& part, const Language& language) {
  if (!language.processor) part.blame([&] { throw takes_no_pictures(language.name); });
  const RequestField url = part["image_url"].is_text() ? part["image_url"] : part["image_url"]["url"];
  const std::string& text = url.text();
  constexpr std::string_view kBase64 = ";base64,";
  const size_t start = text.find(kBase64);
  std::optional<std::string> bytes;
  if (text.starts_with("data:") && start != std::string::npos) {
    std::string digits = text.substr(start + kBase64.size());
    std::erase_if(digits, [](char letter) { return letter == '\n' || letter == '\r'; });
    bytes = text::from_base64(digits);
  }
  if (!bytes)
    throw url.refusal("is no data URL in base64",
                      "send the picture itself, as data:image/png;base64,...; the server fetches nothing");
  Image image = url.blame([&] { return open_image("the picture", std::move(*bytes)); });
  // Damage past the header shows only on the engine's thread, and is the request's fault all the same.
  image.decode = [decode = std::move(image.decode),
                  refusal = url.refusal("is cut off or damaged", "send the whole picture")] {
    try {
      return decode();
    } catch (const Error&) {
      throw ApiError(refusal);
    }
  };
  return image;
}

// A string, unless it has pictures.
OrderedJson read_user_content(const RequestField& content, const Language& language, std::vector<Image>& images) {
  if (!content.is_list()) return content.text();
  const size_t before = images.size();
  OrderedJson parts;
  for (const RequestField& part : content.some_items(0, kMostMessages)) {
    if (part["type"].one_of({"text", "image_url"}) == "text") {
      parts.push_back({{"type", "text"}, {"text", part["text"].text()}});
      continue;
    }
    if (images.size() == kMostPictures)
      throw part.refusal(fmt::format("is past the limit of {} pictures", kMostPictures), "send fewer");
    images.push_back(read_image_part(part, language));
    parts.push_back({{"type", "image"}});
  }
  return images.size() > before ? parts : OrderedJson(read_content(content));
}

// Templates want the arguments as an object, and the API has them as text.
OrderedJson read_call(const RequestField& call, const ChatFormat& format) {
  const RequestField arguments = call["function"]["arguments"];
  OrderedJson read{{"type", "function"}, {"id", call["id"] ? call["id"].text() : ""}};
  read["function"]["name"] = call["function"]["name"].text();
  read["function"]["arguments"] = arguments.text();
  try {
    read["function"]["arguments"] = parse_body(arguments.text());
  } catch (const ApiError&) {
    // A model may have written anything, but only a call in JSON has a place for it.
    if (format.calls == nullptr) return read;
    if (!arguments.text().empty()) throw arguments.refusal("is not a JSON object", "send it as the server gave it");
    read["function"]["arguments"] = OrderedJson::object();
  }
  return read;
}

OrderedJson read_message(const RequestField& message, const Language& language, std::vector<Image>& images) {
  const std::string role = message["role"].one_of({"system", "developer", "user", "assistant", "tool"});
  OrderedJson read{{"role", role == "developer" ? "system" : role}};
  read["content"] =
      role == "user" ? read_user_content(message["content"], language, images)
                     : OrderedJson(message["content"] || role != "assistant" ? read_content(message["content"]) : "");
  for (const char* key : {"name", "tool_call_id", "reasoning_content"}) {
    if (message[key]) read[key] = message[key].text();
  }
  if (!message["tool_calls"]) return read;
  for (const RequestField& call : message["tool_calls"].some_items(0, kMostMessages))
    read["tool_calls"].push_back(read_call(call, language.format));
  return read;
}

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

}  // namespace

Generation read_chat_request(const RequestField& body, const Language& language) {
  Generation generation =
      read_common_options(body, language,
                          {"messages", "max_completion_tokens", "top_logprobs", "tools", "tool_choice",
                           "parallel_tool_calls", "reasoning_effort", "chat_template_kwargs", "store", "metadata",
                           "safety_identifier", "prompt_cache_key", "service_tier", "modalities"});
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
  OrderedJson messages;
  size_t bytes = 0;
  for (const RequestField& message : given.some_items(1, kMostMessages)) {
    messages.push_back(read_message(message, language, generation.images));
    for (const OrderedJson& member : messages.back()) {
      bytes += member.is_string() ? member.get_ref<const std::string&>().size() : to_text(member).size();
    }
    language.check_bytes(given, bytes);
  }
  for (const RequestField& shown : {body["tools"], body["chat_template_kwargs"]}) {
    if (shown) language.check_bytes(shown, to_text(shown.json()).size());
  }
  OrderedJson variables = read_variables(body);
  const OrderedJson tools = read_tools(body, language, generation);
  if (!tools.empty()) variables["tools"] = tools;
  body["chat_template_kwargs"].blame(
      [&] { describe_tools_if_unknown(language.assets.chat_template, messages, variables); });
  // A guide leaves no room for thoughts.
  if (generation.answer_guide) variables["enable_thinking"] = false;
  if (variables.contains("enable_thinking"))
    variables[std::string(language.format.thinking_switch)] = OrderedJson(variables["enable_thinking"]);

  ChatPrompt prompt = given.blame([&] {
    return encode_chat(language.chat_template(), language.tokenizer, messages, variables, language.processor.get(),
                       generation.images);
  });
  language.check_tokens(given, prompt.tokens.size());
  generation.prompts.push_back(std::move(prompt.tokens));
  using State = AnswerSplitter::State;
  const bool is_thinking = ends_in_thought(prompt.text, language.format.thoughts);
  generation.first_state = !generation.answer_guide   ? (is_thinking ? State::Thinking : State::Start)
                           : generation.tools.empty() ? State::Content
                                                      : State::Calls;
  return generation;
}

}  // namespace hexcast::server
