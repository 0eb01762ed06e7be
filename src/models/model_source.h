#pragma once

#include <map>
#include <string>
#include <utility>

namespace hexcast {

// A model as the user names it, and where to find what its own files lack. Empty parts are not given.
struct ModelSource {
  ModelSource(std::string name = "") : model(std::move(name)) {}

  std::string model;                            // a hub id, a folder, or a PyTorch or GGUF file
  std::string params;                           // a params.json or a config.json
  std::string tokenizer;                        // a tokenizer's file, or a model that has one
  std::string like;                             // a hub id or a folder, for its config and its tokenizer
  std::string hub_commit;                       // of a hub id, if not its newest
  bool text_only = false;                       // a vision-language model's encoder is left out
  std::map<std::string, std::string> adapters;  // by name, each a hub id or a folder; they stay apart from the model

  [[nodiscard]] bool has_companions() const { return !params.empty() || !tokenizer.empty() || !like.empty(); }
  // The one that the tokenizer comes from.
  [[nodiscard]] const std::string& text_source() const {
    return !tokenizer.empty() ? tokenizer : !like.empty() ? like : model;
  }
};

}  // namespace hexcast
