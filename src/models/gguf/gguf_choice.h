#pragma once

#include <string>
#include <vector>

#include "hub/model_files.h"
#include "models/gguf/gguf_model.h"

// A repository on the hub usually has one model in many GGUF files, each named after its type.
namespace hexcast {

bool has_gguf(const ModelFiles& files);

// The file whose name ends in `tag`, in any letter case, or its first part. Without a tag, the only one. An Error
// lists the tags that there are.
std::string pick_gguf(const ModelFiles& files, const std::string& tag);

// As open_gguf_parts, after any download.
std::vector<GgufFile> fetch_gguf_parts(ModelFiles& files, const std::string& name);

}  // namespace hexcast
