#pragma once

#include <array>
#include <cstdint>

#include "hub/model_files.h"
#include "text/text_assets.h"

namespace hexcast {

class Tokenizer;

struct ImportedText {
  TextAssets assets;
  int32_t token_ids = 0;  // one past the tokenizer's largest
  bool is_bare = false;   // no settings came with the tokenizer
};

// Gathers the tokenizer, the chat template and the special and stop tokens from wherever transformers looks for them.
ImportedText read_hf_text(ModelFiles& files, Reporter& reporter);

// All of that but the tokenizer, which may come from elsewhere.
void add_chat_settings(ModelFiles& files, const Tokenizer& tokenizer, TextAssets& assets, Reporter& reporter);

// One template that chooses between a model's two as transformers does. Either may be empty.
std::string with_tool_template(const std::string& usual, const std::string& for_tools);

// What ends a text or a turn in the families that we know, for files that do not list them all.
inline constexpr std::array kUsualEndings{
    "</s>",       "<eos>",      "<end_of_turn>", "<|endoftext|>", "<|end_of_text|>", "<|im_end|>",
    "<|eot_id|>", "<|eom_id|>", "<|end|>",       "<turn|>",       "<|tool_response>"};
// Those that are special tokens.
std::vector<int32_t> usual_stop_tokens(const Tokenizer& tokenizer);

}  // namespace hexcast
