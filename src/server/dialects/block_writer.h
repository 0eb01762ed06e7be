#pragma once

#include <chrono>

#include "server/answer/answer_writer.h"

namespace hexcast::server {

// For the APIs that give one answer as a list of blocks, and stream each from its start to its end.
class BlockWriter : public AnswerWriter {
 public:
  using AnswerWriter::AnswerWriter;

  void add(size_t index, Delta delta) final;

 protected:
  struct Block {
    enum Kind : uint8_t { Reasoning, Text, Call };

    Kind kind;
    std::string text;  // a call's arguments
    std::string name;
    std::string id = random_id(24);
    std::string call_id = random_id(kCallIdLength);
  };

  // Only for a stream. The last three are about the last block.
  virtual void start() {}
  virtual void open(const Block& /*block*/) {}
  virtual void grow(const Block& block, const std::string& piece) = 0;
  virtual void close(const Block& /*block*/) {}
  // Writes a stream's last events, or else the whole response.
  virtual void finish(const Delta& last) = 0;

  void write(const std::string& text) { unsent_ += text; }
  [[nodiscard]] size_t prompt_tokens() const { return generation_.prompts[0].size(); }

  std::vector<Block> blocks_;
  std::chrono::steady_clock::time_point first_token_at_;

 private:
  void append(Block::Kind kind, const std::string& piece, const std::string& name = "");

  std::string unsent_;
  bool has_started_ = false;
};

}  // namespace hexcast::server
