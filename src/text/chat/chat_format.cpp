#include "text/chat/chat_format.h"

#include <algorithm>

namespace hexcast {
namespace {

constexpr CallSyntax kQwenCalls{.opener = "<tool_call>",
                                .before_name = "<function=",
                                .after_name = ">\n",
                                .before_key = "<parameter=",
                                .after_key = ">\n",
                                .values = Notation::Text,
                                .after_value = "\n</parameter>\n",
                                .after_arguments = "</function>",
                                .closer = "</tool_call>",
                                .fence = "</parameter>"};
constexpr CallSyntax kMiniCpmCalls{.before_name = "<function name=\"",
                                   .after_name = "\">",
                                   .before_key = "<param name=\"",
                                   .after_key = "\">",
                                   .values = Notation::Cdata,
                                   .after_value = "</param>",
                                   .after_arguments = "</function>",
                                   .fence = "</param>"};
constexpr CallSyntax kGemmaCalls{.opener = "<|tool_call>",
                                 .before_name = "call:",
                                 .after_name = "{",
                                 .after_key = ":",
                                 .values = Notation::Gemma,
                                 .after_arguments = "}",
                                 .closer = "<tool_call|>",
                                 .fence = kGemmaQuote,
                                 .handing_on = "<|tool_response>"};
constexpr CallSyntax kLfmCalls{.opener = "<|tool_call_start|>",
                               .is_list = true,
                               .after_name = "(",
                               .after_key = "=",
                               .values = Notation::Python,
                               .after_arguments = ")",
                               .closer = "<|tool_call_end|>"};

constexpr ThoughtSyntax kGemmaThoughts{"<|channel>thought", "<channel|>"};
constexpr ThoughtSyntax kGranite32Thoughts{"Here is my thought process:", "Here is my response:"};
constexpr ThoughtSyntax kGranite33Thoughts{.answer_opener = "<response>", .answer_closer = "</response>"};

}  // namespace

std::vector<std::string_view> ChatFormat::call_openers() const {
  if (calls == nullptr) return {kJsonCallOpeners.begin(), kJsonCallOpeners.end()};
  std::vector<std::string_view> openers;
  // A tag is enough: Qwen3-Coder often leaves out its opener.
  for (const std::string_view start : {calls->opener, calls->before_name}) {
    if (start.starts_with('<')) openers.push_back(start);
  }
  return openers;
}

bool ChatFormat::is_call_marker(std::string_view spelling) const {
  if (calls == nullptr) return std::ranges::count(kJsonCallOpeners, spelling) != 0;
  const std::array pieces{calls->opener,          calls->before_name, calls->before_key,
                          calls->after_arguments, calls->closer,      calls->fence};
  return !spelling.empty() &&
         std::ranges::any_of(pieces, [&](std::string_view piece) { return piece.starts_with(spelling); });
}

ChatFormat chat_format_of(std::string_view chat_template) {
  const auto has = [&](std::string_view word) { return chat_template.find(word) != std::string_view::npos; };
  const auto has_tags_of = [&](const CallSyntax& syntax) {
    return has(syntax.opener) && has(syntax.before_name) && has(syntax.before_key);
  };
  ChatFormat format;
  for (const CallSyntax* syntax : {&kQwenCalls, &kMiniCpmCalls, &kGemmaCalls}) {
    if (has_tags_of(*syntax)) format.calls = syntax;
  }
  // The first of LFM's templates write no calls.
  if (has("List of tools: ") || has("<|tool_call_start|>[")) format.calls = &kLfmCalls;
  // Granite 3.0 has roles of its own for calls and results.
  const bool is_granite_3 = has("<|start_of_role|>") && has("<|tool_call|>") && !has("assistant_tool_call");
  const bool is_unreadable = has("<function=") || has("[ARGS]") || has("<|tool_call_start|>");
  if (has("tools") && (format.calls != nullptr || is_granite_3 || (has("tool_calls") && !is_unreadable))) {
    format.shown = has("tool_calls") ? ChatFormat::Shown::ToolsAndCalls : ChatFormat::Shown::Tools;
  } else {
    format.calls = nullptr;
  }

  if (has(kGemmaThoughts.closer)) format.thoughts = kGemmaThoughts;
  if (!is_granite_3) return format;
  format.thinking_switch = "thinking";
  if (has(kGranite32Thoughts.opener)) format.thoughts = kGranite32Thoughts;
  if (has(kGranite33Thoughts.answer_opener)) format.thoughts = kGranite33Thoughts;
  return format;
}

}  // namespace hexcast
