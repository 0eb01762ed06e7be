#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "text/chat/chat_template.h"
#include "text/tokenizer/tokenizer.h"

namespace hexcast {

struct ChatPrompt {
  std::string text;
  std::vector<int32_t> tokens;
};

// Rewrites the rendered text before it is tokenized. It finds no special token that a user has spelled.
using Expander = std::function<std::string(std::string_view text)>;

// Renders and tokenizes a conversation; the arguments are ChatTemplate::render's. Only the template and the assistant
// can write special tokens. In other messages, and in tools and documents, their spellings stay text.
ChatPrompt encode_chat(const ChatTemplate& chat, const Tokenizer& tokenizer, const OrderedJson& messages,
                       bool add_generation_prompt, const OrderedJson& variables, const Expander& expand = {});
ChatPrompt encode_chat(const ChatTemplate& chat, const Tokenizer& tokenizer, std::span<const Message> messages);

}  // namespace hexcast
