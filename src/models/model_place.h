#pragma once

#include <memory>
#include <string>

#include "formats/file_kind.h"
#include "hub/model_files.h"
#include "models/huggingface/hf_text.h"
#include "models/model_source.h"

namespace hexcast {

// What a MODEL argument leads to: a folder or a model on the hub, or one file and the folder around it.
struct ModelPlace {
  std::shared_ptr<ModelFiles> files;
  std::string file;  // in `files`; empty if the model is all of them
  FileKind kind = FileKind::NotAFile;
  std::string tag;  // with its colon, if one chose `file` on the hub
};

// A folder that has no weights under the usual names, but one PyTorch or GGUF file, stands for that file. An
// adapter stands for its base model with the adapter merged in.
ModelPlace find_model(const std::string& model, Reporter& reporter, const std::string& hub_commit = "");

// What to call the model, such as "stories110M", or its folder's name for a consolidated.00.pth.
std::string model_name(const std::string& model);

struct FoundText {
  ImportedText text;
  std::string source;  // for messages
};

// The text side of a source. `own` is its model's place, if that is open already.
FoundText read_text_of(const ModelSource& source, const ModelPlace* own, Reporter& reporter);

}  // namespace hexcast
