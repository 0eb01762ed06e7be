#include "cli/commands/dialogue.h"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>
#include <utility>

namespace hexcast::cli {

Dialogue::Dialogue(Model& model, Reporter& reporter)
    : conversation_(model, reporter), reporter_(reporter), context_(model.context()) {}

void Dialogue::set_system(const std::string& text) {
  conversation_.add("system", text);  // only to have it checked: stage() starts afresh
  system_ = text;
}

void Dialogue::attach(const Image& image) {
  conversation_.add("user", "", {image});  // only to have it checked, likewise
  attached_.push_back(image);
}

size_t Dialogue::stage(size_t first, const std::string& question, const ReplyOptions& options) {
  conversation_.remove(0, conversation_.messages().size());
  if (!system_.empty()) conversation_.add("system", system_);
  for (const Turn& turn : std::span(turns_).subspan(first)) {
    conversation_.add("user", turn.question, turn.images);
    conversation_.add("assistant", turn.answer);
  }
  conversation_.add("user", question, attached_);
  return conversation_.encode_messages(options.variables).size();
}

size_t Dialogue::turns_to_drop(const std::string& question, const ReplyOptions& options) {
  if (const size_t alone = stage(turns_.size(), question, options); alone > context_) {
    if (!std::exchange(attached_, {}).empty()) {
      throw PromptTooLong(
          fmt::format("with its pictures the message takes {} tokens, but the context holds {}", alone, context_),
          "attach fewer again, or compile the model with a larger --context or a smaller --size");
    }
    throw PromptTooLong(fmt::format("the message takes {} tokens{}, but the context holds {}", alone,
                                    system_.empty() ? "" : " with the system message", context_),
                        "shorten it, or use a model that is compiled with a larger --context");
  }
  const size_t longest = context_ - std::min(context_ / 4, options.max_tokens);
  if (stage(0, question, options) <= longest) return 0;
  // All cells that are kept must move, so room is made for several turns at once; but not by losing the last one.
  const auto goal = [&](size_t first) { return first + 1 == turns_.size() ? longest : context_ / 2; };
  std::vector<size_t> firsts(turns_.size());
  std::iota(firsts.begin(), firsts.end(), 0);
  const auto is_too_long = [&](size_t first) { return stage(first, question, options) > goal(first); };
  return std::ranges::partition_point(firsts, is_too_long) - firsts.begin();
}

Dialogue::Outcome Dialogue::ask(const std::string& question, const ReplyOptions& options) {
  const size_t dropped = turns_to_drop(question, options);
  if (dropped > 0) {
    reporter_.notice(fmt::format("the context of {} tokens is filling up, so the oldest {} dropped", context_,
                                 dropped == 1 ? "turn is" : fmt::format("{} turns are", dropped)));
  }
  stage(0, question, options);
  if (dropped > 0) {
    const Tokens whole = conversation_.encode_messages(options.variables);
    stage(dropped, question, options);
    conversation_.shift_cache(whole, options.variables);
  }
  // A damaged picture must not spoil the next question too.
  std::vector<Image> images = std::exchange(attached_, {});
  Reply reply = conversation_.reply(options);
  if (conversation_.messages().back().role == "assistant") {
    turns_.erase(turns_.begin(), turns_.begin() + static_cast<ptrdiff_t>(dropped));
    turns_.push_back({question, reply.text, std::move(images)});
  }
  return {std::move(reply), dropped};
}

}  // namespace hexcast::cli
