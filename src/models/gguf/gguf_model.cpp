#include "models/gguf/gguf_model.h"

#include <fmt/format.h>

#include <algorithm>

#include "formats/file_kind.h"
#include "formats/gguf/gguf_types.h"
#include "models/gguf/gguf_layout.h"

namespace hexcast {

std::vector<GgufFile> open_gguf_parts(const fs::path& path) {
  std::vector<GgufFile> parts{GgufFile(path)};
  const int64_t count = parts.front().metadata().integer("split.count", 1);
  if (count <= 1) return parts;

  const auto ending = [count](int64_t index) { return fmt::format("-{:05}-of-{:05}.gguf", index + 1, count); };
  const std::string given = path.string();
  const std::string own_ending = ending(std::min(parts.front().metadata().integer("split.no", 0), count - 1));
  if (!given.ends_with(own_ending)) {
    throw Error(fmt::format("{} is one of {} parts of a model, but its name does not lead to the others", given, count),
                fmt::format("keep the parts in one folder, under their own names; this one's ends in {}", own_ending));
  }
  parts.clear();
  for (int64_t index = 0; index < count; ++index) {
    const std::string name = given.substr(0, given.size() - own_ending.size()) + ending(index);
    if (kind_of(name) == FileKind::NotAFile) {
      throw Error(fmt::format("{} is missing, and is part {} of the model's {}", name, index + 1, count),
                  "download every part into the same folder");
    }
    parts.emplace_back(name);
  }
  return parts;
}

WeightSet read_gguf_weights(const std::vector<GgufFile>& parts) {
  const std::string source = parts.front().path().string();
  TensorMap tensors;
  for (const GgufFile& part : parts) {
    for (const GgufFile::Entry& entry : part.tensors()) {
      if (tensors.emplace(entry.name, gguf_tensor(part, entry)).second) continue;
      throw Error(fmt::format("{} has the tensor {:.80} twice", source, entry.name), "download or convert it again");
    }
  }
  if (tensors.empty()) {
    throw Error(fmt::format("{} holds no weights", source),
                "give a whole model; a GGUF with only a vocabulary serves for tokenize and --tokenizer");
  }
  restore_gguf_layout(parts.front().metadata(), tensors);
  return {source, std::move(tensors)};
}

}  // namespace hexcast
