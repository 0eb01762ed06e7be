#pragma once

#include <ctime>
#include <deque>
#include <memory>

#include "server/answer/answer_writer.h"

namespace hexcast::server {

// For OpenAI's two completion routes.
class CompletionWriter : public AnswerWriter, public std::enable_shared_from_this<CompletionWriter> {
 public:
  CompletionWriter(Generation generation, const Language& language, std::shared_ptr<Outbox> outbox);

  void begin(size_t index, size_t cached) override;
  void add(size_t index, Delta delta) override;

 private:
  struct Choice {
    AnswerParts parts;
    std::deque<Chance> chances;  // of each token in turn, as chances_of gives them
    std::string_view finish_reason;
    size_t text_offset = 0;  // in characters, of the next token whose offset is written
    bool has_role = false;
  };

  [[nodiscard]] OrderedJson envelope(OrderedJson choices) const;
  [[nodiscard]] OrderedJson usage() const;
  [[nodiscard]] OrderedJson message_of(Choice& choice) const;
  [[nodiscard]] size_t tokens_in(const Choice& choice) const;
  [[nodiscard]] std::span<const std::string_view> logprob_lists() const;
  // What one token adds to one of those lists.
  OrderedJson logprob_item(std::string_view list, Choice& choice, size_t token) const;
  // All that a choice has gained since it was last taken, but for its logprobs.
  OrderedJson take_text(size_t index);
  std::string take_chunk(size_t index);
  bool write_more(std::string& text);

  const Language& language_;
  std::string id_;
  std::time_t created_ = std::time(nullptr);
  std::vector<Choice> choices_;
  // How far write_more has come.
  struct {
    size_t choice = 0;
    size_t list = 0;
    size_t token = 0;
  } written_;
  size_t finished_ = 0;
};

}  // namespace hexcast::server
