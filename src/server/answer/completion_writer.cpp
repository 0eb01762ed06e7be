#include "server/answer/completion_writer.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "base/json.h"
#include "text/utf8.h"

namespace hexcast::server {
namespace {

// Part of a character is spelled as OpenAI spells it.
std::string spelling_of(std::string_view bytes) {
  if (text::is_utf8(bytes)) return std::string(bytes);
  std::string spelled = "bytes:";
  for (const char byte : bytes) spelled += fmt::format("\\x{:02x}", static_cast<uint8_t>(byte));
  return spelled;
}

size_t characters_in(std::string_view bytes) {
  return bytes.size() - std::ranges::count_if(bytes, text::is_continuation);
}

}  // namespace

CompletionWriter::CompletionWriter(Generation generation, const Language& language, std::shared_ptr<Outbox> outbox)
    : AnswerWriter(std::move(generation), std::move(outbox)),
      language_(language),
      id_((generation_.is_chat ? "chatcmpl-" : "cmpl-") + random_id(24)),
      choices_(generation_.prompts.size() * generation_.answers_each) {}

void CompletionWriter::begin(size_t index, size_t cached) {
  AnswerWriter::begin(index, cached);
  if (!generation_.echoes.empty()) choices_[index].parts.content = generation_.echoes[index / generation_.answers_each];
}

OrderedJson CompletionWriter::envelope(OrderedJson choices) const {
  OrderedJson response{{"id", id_}, {"created", created_}, {"model", generation_.model}};
  response["object"] = !generation_.is_chat  ? "text_completion"
                       : generation_.streams ? "chat.completion.chunk"
                                             : "chat.completion";
  response["choices"] = std::move(choices);
  if (generation_.streams_usage) response["usage"] = nullptr;
  if (generation_.dropped_messages > 0) response["dropped_messages"] = generation_.dropped_messages;
  return response;
}

OrderedJson CompletionWriter::usage() const {
  size_t read = 0;
  for (const Tokens& prompt : generation_.prompts) read += prompt.size();
  OrderedJson counts{
      {"prompt_tokens", read}, {"completion_tokens", written_tokens_}, {"total_tokens", read + written_tokens_}};
  counts["prompt_tokens_details"]["cached_tokens"] = cached_tokens_;
  return counts;
}

OrderedJson CompletionWriter::message_of(Choice& choice) const {
  const auto& [reasoning, content, calls] = choice.parts;
  const bool is_first = !std::exchange(choice.has_role, true);
  OrderedJson message = OrderedJson::object();
  if (is_first) message["role"] = "assistant";
  if (is_first || !content.empty())
    message["content"] = content.empty() && !calls.empty() ? OrderedJson() : OrderedJson(content);
  if (!reasoning.empty()) message["reasoning_content"] = reasoning;
  for (const ToolCall& call : calls) {
    OrderedJson written{{"id", random_id(kCallIdLength)}, {"type", "function"}};
    if (generation_.streams) written["index"] = message["tool_calls"].size();
    written["function"] = {{"name", call.name}, {"arguments", call.arguments}};
    message["tool_calls"].push_back(std::move(written));
  }
  return message;
}

size_t CompletionWriter::tokens_in(const Choice& choice) const {
  return choice.chances.size() / (1 + std::min(generation_.top_logprobs.value_or(0), language_.vocabulary));
}

std::span<const std::string_view> CompletionWriter::logprob_lists() const {
  static constexpr std::array<std::string_view, 5> kLists{"content", "tokens", "token_logprobs", "top_logprobs",
                                                          "text_offset"};
  if (!generation_.top_logprobs) return {};
  return generation_.is_chat ? std::span(kLists).first(1) : std::span(kLists).subspan(1);
}

OrderedJson CompletionWriter::logprob_item(std::string_view list, Choice& choice, size_t token) const {
  const size_t each = choice.chances.size() / tokens_in(choice);
  const auto first = choice.chances.begin() + static_cast<ptrdiff_t>(token * each);
  const std::vector<Chance> chances(first, first + static_cast<ptrdiff_t>(each));
  const auto bytes_of = [&](const Chance& chance) { return language_.tokenizer.bytes_of(chance.token); };
  if (list == "tokens") return spelling_of(bytes_of(chances[0]));
  if (list == "token_logprobs") return chances[0].logprob;
  if (list == "text_offset")
    return std::exchange(choice.text_offset, choice.text_offset + characters_in(bytes_of(chances[0])));
  if (list == "top_logprobs") {
    OrderedJson top;
    for (const Chance& chance : chances) top[spelling_of(bytes_of(chance))] = chance.logprob;
    return top;
  }
  const auto describe = [&](const Chance& chance) {
    const std::string_view bytes = bytes_of(chance);
    OrderedJson described;
    described["token"] = spelling_of(bytes);
    described["logprob"] = chance.logprob;
    described["bytes"] = std::vector<uint8_t>(bytes.begin(), bytes.end());
    return described;
  };
  OrderedJson item = describe(chances[0]);
  OrderedJson& top = item["top_logprobs"] = OrderedJson::array();
  for (const Chance& chance : std::span(chances).subspan(1)) top.push_back(describe(chance));
  return item;
}

OrderedJson CompletionWriter::take_text(size_t index) {
  Choice& choice = choices_[index];
  OrderedJson written{{"index", index}, {"finish_reason", nullptr}};
  if (generation_.is_chat) written[generation_.streams ? "delta" : "message"] = message_of(choice);
  if (!generation_.is_chat) written["text"] = choice.parts.content;
  if (!choice.finish_reason.empty()) written["finish_reason"] = choice.finish_reason;
  choice.parts = {};
  return written;
}

std::string CompletionWriter::take_chunk(size_t index) {
  Choice& choice = choices_[index];
  OrderedJson written = take_text(index);
  OrderedJson& logprobs = written["logprobs"];
  if (generation_.is_chat && generation_.top_logprobs) logprobs["refusal"] = nullptr;
  for (const std::string_view list : logprob_lists()) {
    OrderedJson& items = logprobs[std::string(list)] = OrderedJson::array();
    for (size_t token = 0; token < tokens_in(choice); ++token) items.push_back(logprob_item(list, choice, token));
  }
  choice.chances.clear();
  return event(to_text(envelope(OrderedJson::array({std::move(written)}))));
}

// The choices of a response that is not streamed, one token's logprobs at a time.
bool CompletionWriter::write_more(std::string& text) {
  auto& [index, list, token] = written_;
  Choice& choice = choices_[index];
  const std::span<const std::string_view> lists = logprob_lists();
  if (list == 0 && token == 0) {
    text += (index > 0 ? "," : "") + left_open(take_text(index)) + R"(,"logprobs":)";
    text += lists.empty() ? "null" : generation_.is_chat ? R"({"refusal":null,)" : "{";
  }
  if (!lists.empty()) {
    if (token == 0) text += fmt::format(R"({}"{}":[)", list > 0 ? "," : "", lists[list]);
    if (token < tokens_in(choice)) text += (token > 0 ? "," : "") + to_text(logprob_item(lists[list], choice, token));
    if (++token < tokens_in(choice)) return true;
    text += "]";
    token = 0;
    if (++list < lists.size()) return true;
    text += "}";
  }
  text += "}";
  choice = {};
  list = 0;
  if (++index < choices_.size()) return true;
  text += "]}";
  return false;
}

void CompletionWriter::add(size_t index, Delta delta) {
  Choice& choice = choices_[index];
  Outbox::Mail mail;
  const auto send_chunk = [&] { mail.text += take_chunk(index); };
  // OpenAI's client counts twice what else a later choice's first chunk holds.
  if (generation_.streams && generation_.is_chat && !choice.has_role) send_chunk();
  choice.parts.reasoning += delta.parts.reasoning;
  choice.parts.content += delta.parts.content;
  choice.parts.calls = std::move(delta.parts.calls);
  choice.chances.insert(choice.chances.end(), delta.chances.begin(), delta.chances.end());
  const AnswerParts& parts = choice.parts;
  const bool has_news = parts.reasoning.size() + parts.content.size() + parts.calls.size() + choice.chances.size() > 0;
  if (generation_.streams && has_news) send_chunk();
  choice.finish_reason = delta.finish_reason;
  if (generation_.streams && !choice.finish_reason.empty()) send_chunk();

  mail.is_last = !choice.finish_reason.empty() && ++finished_ == choices_.size();
  if (mail.is_last) {
    OrderedJson response = envelope(OrderedJson::array());
    response["usage"] = usage();
    if (generation_.streams) {
      mail.text += (generation_.streams_usage ? event(to_text(response)) : "") + event("[DONE]");
    } else {
      response.erase("choices");
      mail.text = left_open(response) + R"(,"choices":[)";
      mail.rest = std::bind_front(&CompletionWriter::write_more, shared_from_this());
    }
  }
  if (!mail.text.empty()) outbox_->post(std::move(mail));
}

}  // namespace hexcast::server
