#pragma once

#include <cstdint>

#include "import/model_files.h"
#include "text/text_assets.h"

namespace hexcast {

class Tokenizer;

struct ImportedText {
  TextAssets assets;
  int32_t token_ids = 0;  // one past the tokenizer's largest
};

// Gathers the tokenizer, the chat template and the special and stop tokens from wherever transformers looks for them.
ImportedText read_hf_text(ModelFiles& files, Reporter& reporter);

// The special tokens that end a text or a turn in the families that we know, for files that do not list them all.
std::vector<int32_t> usual_stop_tokens(const Tokenizer& tokenizer);

}  // namespace hexcast
