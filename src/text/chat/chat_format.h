#pragma once

#include <array>
#include <cstdint>
#include <string_view>
#include <vector>

namespace hexcast {

// How a value is written.
enum class Notation : uint8_t {
  StrictJson,
  Python,  // JSON will do, too
  Gemma,   // keys are bare, and strings lie between kGemmaQuote
  Text,    // a string is bare, so only a schema tells it from a number; what is nested is JSON
  Cdata,   // the same, but a string may lie in a CDATA section, and what is nested is Python
};

inline constexpr std::string_view kGemmaQuote = "<|\"|>", kCdataStart = "<![CDATA[", kCdataEnd = "]]>";

// A tool call that is not JSON, with its pieces in the order written. The parser and the guide both follow it.
struct CallSyntax {
  std::string_view opener;
  bool is_list = false;  // the calls share one opener, and lie in square brackets
  std::string_view before_name;
  std::string_view after_name;
  std::string_view before_key;
  std::string_view after_key;
  Notation values = Notation::StrictJson;
  std::string_view after_value;  // if there is none, commas part the arguments
  std::string_view after_arguments;
  std::string_view closer;

  std::string_view fence;       // ends a string and has no escape, so no string can hold it
  std::string_view handing_on;  // a token with which the model asks for the results
};

struct ThoughtSyntax {
  std::string_view opener = "<think>";
  std::string_view closer = "</think>";
  // Around what follows the thoughts.
  std::string_view answer_opener;
  std::string_view answer_closer;
};

// What models write before a call in JSON: Qwen and SmolLM, Mistral, Granite and Phi, Llama.
inline constexpr std::array<std::string_view, 4> kJsonCallOpeners{"<tool_call>", "[TOOL_CALLS]", "<|tool_call|>",
                                                                  "<|python_tag|>"};

// How a model writes its thoughts and its calls.
struct ChatFormat {
  enum class Shown : uint8_t { Nothing, Tools, ToolsAndCalls };

  Shown shown = Shown::Nothing;       // by the template
  const CallSyntax* calls = nullptr;  // null for JSON
  ThoughtSyntax thoughts;
  std::string_view thinking_switch = "enable_thinking";  // the template's variable

  // What a call can start with.
  [[nodiscard]] std::vector<std::string_view> call_openers() const;
  // Whether a special token of this spelling is part of a call.
  [[nodiscard]] bool is_call_marker(std::string_view spelling) const;
};

ChatFormat chat_format_of(std::string_view chat_template);

}  // namespace hexcast
