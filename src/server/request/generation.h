#pragma once

#include <optional>

#include "server/answer/answer_splitter.h"
#include "server/answer/token_picker.h"
#include "server/language.h"

namespace hexcast::server {

inline constexpr int64_t kMostTopLogprobs = 20;

// What a request to either completion route asks for, checked.
struct Generation {
  bool is_chat = false;
  std::string model;  // as the response names it
  std::vector<Tokens> prompts;
  std::vector<Image> images;        // of a chat, whose prompt has their rows pending
  HeldRows rows;                    // once it has their keys
  std::vector<std::string> echoes;  // by prompt, if their texts are to start the answers
  bool continues = false;           // the assistant's last message
  size_t dropped_messages = 0;      // to stay inside the context
  Gap gap;                          // that the latest of those leave
  size_t answers_each = 1;
  size_t max_tokens = SIZE_MAX;
  Sampling sampling;
  Penalties penalties;
  std::vector<std::string> stops;
  std::optional<size_t> top_logprobs;  // none for no logprobs at all
  bool streams = false;
  bool streams_usage = false;

  AnswerSplitter::State first_state = AnswerSplitter::State::Content;
  std::vector<schema::Tool> tools;
  bool one_call = false;
  // The first holds the whole answer, and the second each call that the model opens. Each use takes one anew.
  std::optional<schema::JsonGuide> answer_guide;
  std::optional<schema::JsonGuide> call_guide;
  std::shared_ptr<const OrderedJson> schema_with_sets;  // the answer's, if it has any

  // About the most memory that its answers can hold.
  [[nodiscard]] size_t most_bytes(size_t context) const;
};

// A prompt that is only counted may be longer than the context.
enum class PromptUse : uint8_t { Answered, Counted };
Generation read_chat_request(const RequestField& body, const Language& language, PromptUse use = PromptUse::Answered);
Generation read_completion_request(const RequestField& body, const Language& language);

// The options of both routes. Any other that is not among `own` is refused.
Generation read_common_options(const RequestField& body, const Language& language, std::vector<std::string_view> own);
// What `response_format` holds the answer to, where it asks for JSON.
OrderedJson answer_schema(const RequestField& format);
size_t read_max_tokens(const RequestField& field, size_t otherwise);

}  // namespace hexcast::server
