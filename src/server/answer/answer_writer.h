#pragma once

#include <functional>
#include <memory>

#include "server/outbox.h"
#include "server/request/generation.h"

namespace hexcast::server {

// Mistral's template takes no other length.
inline constexpr size_t kCallIdLength = 9;

// What one step adds to one of a response's answers.
struct Delta {
  AnswerParts parts;
  std::vector<Chance> chances;     // as chances_of gives them, or none
  std::string_view finish_reason;  // in OpenAI's words
  std::string stop;                // the stop string that ended it
};

// Writes a response in one API's form, in pieces or all at the end. Only the engine's thread may use it, until it posts
// the last mail.
class AnswerWriter {
 public:
  using Factory = std::function<std::shared_ptr<AnswerWriter>(Generation, std::shared_ptr<Outbox>)>;

  AnswerWriter(Generation generation, std::shared_ptr<Outbox> outbox)
      : generation_(std::move(generation)), outbox_(std::move(outbox)) {}
  virtual ~AnswerWriter() = default;

  [[nodiscard]] const Generation& generation() const { return generation_; }
  [[nodiscard]] Outbox& outbox() const { return *outbox_; }

  virtual void begin(size_t index, size_t cached) {
    cached_tokens_ += index % generation_.answers_each == 0 ? cached : 0;
  }
  void count_token() { ++written_tokens_; }
  // The response ends with its last answer.
  virtual void add(size_t index, Delta delta) = 0;

 protected:
  Generation generation_;
  std::shared_ptr<Outbox> outbox_;
  size_t cached_tokens_ = 0;
  size_t written_tokens_ = 0;
};

}  // namespace hexcast::server
