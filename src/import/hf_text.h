#pragma once

#include <cstdint>

#include "import/model_files.h"
#include "text/text_assets.h"

namespace hexcast {

struct ImportedText {
  TextAssets assets;
  int32_t token_ids = 0;  // one past the tokenizer's largest
};

// Gathers the tokenizer, the chat template and the special and stop tokens from wherever transformers looks for them.
ImportedText read_hf_text(ModelFiles& files, Reporter& reporter);

}  // namespace hexcast
