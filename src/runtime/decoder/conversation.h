#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "base/error.h"
#include "runtime/decoder/model.h"
#include "runtime/decoder/sampler.h"
#include "text/chat/chat_template.h"
#include "text/text_stream.h"

namespace hexcast {

// What a Reporter's stop_if_asked() throws to end an answer where it is. No Error, so that nothing retries after it.
struct Cancellation : std::exception {};

// Fewer or shorter messages would mend it.
class PromptTooLong : public Error {
 public:
  using Error::Error;
};

inline constexpr size_t kMaxMessageBytes = size_t{16} << 20;

struct ReplyOptions {
  size_t max_tokens = SIZE_MAX;  // 0 only reads the prompt into the cache
  SamplingChoices sampling;
  std::optional<uint64_t> seed;
  const OrderedJson* variables = nullptr;  // for the chat template, such as enable_thinking
  // Gets the text as it comes, in whole characters, and returns whether to go on. May be empty.
  std::function<bool(const std::string& piece)> on_text;
};

struct Reply {
  enum class End : uint8_t { StopToken, TokenLimit, ContextFull, Stopped, Cancelled };

  std::string text;  // all that on_text got
  Tokens tokens;
  size_t prompt_tokens = 0;
  size_t cached_tokens = 0;  // those of the prompt that did not have to be run again
  End end = End::TokenLimit;
};

// Messages, and a model that answers them. The cache keeps what one prompt shares with the next.
class Conversation {
 public:
  // Both must outlive it. The reporter is asked whether to stop after each token, and each step of a long prompt.
  Conversation(Model& model, Reporter& reporter);

  [[nodiscard]] const std::vector<Message>& messages() const { return messages_; }
  [[nodiscard]] const Tokenizer& tokenizer() const { return tokenizer_; }
  // An unknown role, or text that is too long or not UTF-8, is a UsageError.
  void add(std::string_view role, std::string_view text, const std::vector<Image>& images = {});
  void remove(size_t first, size_t count);
  // Empties the cache too.
  void reset();

  // For the answers from now on; empty for none. An unknown name is a UsageError.
  void use_adapter(std::string_view name);

  // The prompt that reply() would make of the messages.
  Tokens encode_messages(const OrderedJson* variables);
  // Has the cache follow, without computing them again, where the messages have just lost their oldest turns.
  void shift_cache(const Tokens& earlier_prompt, const OrderedJson* variables);
  // Answers the messages and appends the answer, however it ended, unless that was before its first token was drawn.
  // A call that throws leaves the messages as they were.
  Reply reply(const ReplyOptions& options);
  // Continues a text, with no template. The messages stay as they are.
  Reply complete(std::string_view text, const ReplyOptions& options);

 private:
  Reply respond(Tokens prompt, const std::vector<Image>& images, TextStream::Start start, const ReplyOptions& options);

  Model& model_;
  Reporter& reporter_;
  TextAssets assets_;
  Tokenizer tokenizer_;
  std::shared_ptr<Drafter> drafter_;
  std::optional<ChatTemplate> template_;  // parsed on first use, so that a broken one leaves complete() working
  int32_t adapter_ = 0;
  std::vector<Message> messages_;
  std::vector<Image> images_;  // of all messages, in order
  std::unique_ptr<ImageProcessor> processor_;
};

}  // namespace hexcast
