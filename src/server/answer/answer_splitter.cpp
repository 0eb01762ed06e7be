#include "server/answer/answer_splitter.h"

#include <algorithm>

namespace hexcast::server {
namespace {

constexpr std::string_view kBlanks = " \t\r\n";

std::string_view without_leading_blanks(std::string_view text) {
  return text.substr(std::min(text.find_first_not_of(kBlanks), text.size()));
}

std::vector<std::string> as_strings(const std::vector<std::string_view>& texts) { return {texts.begin(), texts.end()}; }

}  // namespace

AnswerSplitter::AnswerSplitter(State first, std::vector<schema::Tool> tools, const ChatFormat& format)
    : state_(first),
      tools_(std::move(tools)),
      format_(format),
      until_end_of_thought_(as_strings({format.thoughts.closer})),
      until_call_(tools_.empty() ? std::vector<std::string>() : as_strings(format.call_openers())) {}

bool AnswerSplitter::reads(std::string_view spelling) const {
  if (state_ == State::Start && format_.thoughts.opener.starts_with(spelling)) return true;
  if (state_ == State::Thinking && format_.thoughts.closer == spelling) return true;
  return !tools_.empty() && format_.is_call_marker(spelling);
}

void AnswerSplitter::enter(State state, const std::string& text, AnswerParts& parts) {
  state_ = state;
  held_.clear();
  push(text, parts);
}

void AnswerSplitter::push_opening(std::string_view piece, AnswerParts& parts) {
  held_ += piece;
  const std::string start(without_leading_blanks(held_));
  const bool is_first = state_ == State::Start;
  const ThoughtSyntax& thoughts = format_.thoughts;
  const std::string_view opener = is_first ? thoughts.opener : thoughts.answer_opener;
  if (start.empty() || (start.size() < opener.size() && opener.starts_with(start))) return;
  if (!opener.empty() && start.starts_with(opener)) {
    if (!is_first) until_end_of_answer_.emplace(as_strings({thoughts.answer_closer}));
    return enter(is_first ? State::Thinking : State::Content, start.substr(opener.size()), parts);
  }
  // Llama writes a call with no marker.
  const bool may_be_call = !tools_.empty() && format_.calls == nullptr && (start[0] == '{' || start[0] == '[');
  enter(may_be_call ? State::Calls : State::Content, is_first ? std::string(held_) : start, parts);
}

void AnswerSplitter::push(std::string_view piece, AnswerParts& parts) {
  if (state_ == State::Start || state_ == State::AfterThinking) return push_opening(piece, parts);
  if (state_ == State::Thinking) {
    const std::string passed = until_end_of_thought_.push(piece);
    const std::string_view thought = has_thought_ ? passed : without_leading_blanks(passed);
    has_thought_ |= !thought.empty();
    parts.reasoning += thought;
    if (!until_end_of_thought_.has_stopped()) return;
    return enter(State::AfterThinking, until_end_of_thought_.rest().substr(format_.thoughts.closer.size()), parts);
  }
  if (state_ == State::Calls) {
    held_ += piece;
    return;
  }
  if (!until_end_of_answer_) return push_content(piece, parts);
  std::string passed = until_end_of_answer_->push(piece);
  if (until_end_of_answer_->has_stopped()) {
    passed += until_end_of_answer_->rest().substr(format_.thoughts.answer_closer.size());
    until_end_of_answer_.reset();
  }
  push_content(passed, parts);
}

void AnswerSplitter::push_content(std::string_view piece, AnswerParts& parts) {
  parts.content += until_call_.push(piece);
  if (!until_call_.has_stopped()) return;
  std::string begun = until_call_.rest();
  if (until_end_of_answer_) begun += until_end_of_answer_->rest();
  enter(State::Calls, begun, parts);
}

void AnswerSplitter::finish(AnswerParts& parts) {
  parts.reasoning += until_end_of_thought_.rest();
  parts.content += until_call_.rest();
  if (until_end_of_answer_) parts.content += until_end_of_answer_->rest();
  if (state_ == State::Calls) parts.content += take_tool_calls(held_, format_, tools_, parts.calls);
  if (state_ == State::Start) parts.content += held_;
  if (state_ == State::AfterThinking) parts.content += without_leading_blanks(held_);
}

std::optional<std::string> AnswerSplitter::take_begun_call() {
  const auto begun =
      state_ == State::Calls ? begun_call(std::string_view(held_).substr(passed_), format_) : std::nullopt;
  if (!begun) return std::nullopt;
  pass_over();
  return std::string(*begun);
}

}  // namespace hexcast::server
