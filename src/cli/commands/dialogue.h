#pragma once

#include <string>
#include <vector>

#include "runtime/decoder/conversation.h"

namespace hexcast::cli {

// A conversation in turns, which forgets the oldest ones to stay inside the context.
class Dialogue {
 public:
  // Both must outlive it.
  Dialogue(Model& model, Reporter& reporter);

  // Empty for none.
  void set_system(const std::string& text);
  void use_adapter(const std::string& name) { conversation_.use_adapter(name); }
  // For the next question.
  void attach(const Image& image);
  void clear() {
    turns_.clear();
    attached_.clear();
  }

  struct Outcome {
    Reply reply;
    size_t dropped_turns = 0;
  };
  // A question that is refused, or gets no word of an answer, leaves the turns as they were.
  Outcome ask(const std::string& question, const ReplyOptions& options);

 private:
  struct Turn {
    std::string question;
    std::string answer;
    std::vector<Image> images;
  };
  // Puts the turns from `first` on and the question into the conversation, and gives the prompt's length.
  size_t stage(size_t first, const std::string& question, const ReplyOptions& options);
  size_t turns_to_drop(const std::string& question, const ReplyOptions& options);

  Conversation conversation_;
  Reporter& reporter_;
  size_t context_;
  std::string system_;
  std::vector<Turn> turns_;
  std::vector<Image> attached_;
};

}  // namespace hexcast::cli
