#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "server/answer/stop_filter.h"
#include "server/answer/tool_calls.h"

namespace hexcast::server {

struct AnswerParts {
  std::string reasoning;
  std::string content;
  std::vector<ToolCall> calls;
};

// Sorts an answer's text, as it comes, into thoughts, words for the user and tool calls.
class AnswerSplitter {
 public:
  enum class State : uint8_t { Start, Thinking, AfterThinking, Content, Calls };

  // Without tools it looks for no calls, and from Content on for no thoughts.
  AnswerSplitter(State first, std::vector<schema::Tool> tools, const ChatFormat& format);

  // Whether a special token of this spelling means something here, and so must be pushed as text.
  [[nodiscard]] bool reads(std::string_view spelling) const;

  void push(std::string_view piece, AnswerParts& parts);
  // What looked like calls and is none becomes content.
  void finish(AnswerParts& parts);
  // What the latest pieces have begun of a call, which may be nothing yet. It gives each call once.
  std::optional<std::string> take_begun_call();
  // No call begins in the text so far.
  void pass_over() { passed_ = held_.size(); }

 private:
  void push_opening(std::string_view piece, AnswerParts& parts);
  void push_content(std::string_view piece, AnswerParts& parts);
  void enter(State state, const std::string& text, AnswerParts& parts);

  State state_;
  std::vector<schema::Tool> tools_;
  ChatFormat format_;
  std::string held_;
  size_t passed_ = 0;  // of held_
  bool has_thought_ = false;
  StopFilter until_end_of_thought_;
  std::optional<StopFilter> until_end_of_answer_;  // while inside the answer's own tags
  StopFilter until_call_;
};

}  // namespace hexcast::server
