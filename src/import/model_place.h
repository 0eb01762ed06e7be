#pragma once

#include <memory>
#include <string>

#include "import/file_kind.h"
#include "import/hf_text.h"
#include "import/model_files.h"

namespace hexcast {

// What a MODEL argument leads to: a folder or a model on the hub, or one file and the folder around it.
struct ModelPlace {
  std::unique_ptr<ModelFiles> files;
  std::string file;  // in `files`; empty if the model is all of them
  FileKind kind = FileKind::NotAFile;
};

// A folder that has no weights under the usual names, but one PyTorch or GGUF file, stands for that file.
ModelPlace find_model(const std::string& model, Reporter& reporter);

// What to call the model, such as "stories110M", or its folder's name for a consolidated.00.pth.
std::string model_name(const std::string& model);

struct FoundText {
  ImportedText text;
  std::string source;  // for messages
};

// The tokenizer that is in the place, or beside it.
FoundText read_text_at(const ModelPlace& place, Reporter& reporter);
// The same for a model's name, or that of a tokenizer's file.
FoundText read_text_of(const std::string& name, Reporter& reporter);

}  // namespace hexcast
