#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/json_fwd.h"
#include "text/hash_index.h"
#include "text/tokenizer_file.h"

namespace hexcast::text {

// Byte-pair encoding of one word. Words and tokens are in the vocabulary's own spelling.
class BpeModel {
 public:
  BpeModel(const Json& settings, BpeTables tables);

  // Appends the word's tokens, in O(n log n).
  void encode(std::string_view word, std::vector<int32_t>& tokens) const;

  [[nodiscard]] std::optional<int32_t> find(std::string_view spelling) const;
  [[nodiscard]] const std::vector<std::pair<std::string, int32_t>>& vocabulary() const { return vocabulary_; }

 private:
  struct Merge {
    uint64_t pair;
    int32_t result;
  };

  [[nodiscard]] const Merge* find_merge(int32_t left, int32_t right) const;
  void append_characters(std::string_view word, std::vector<int32_t>& tokens) const;
  void merge_from(size_t first, std::vector<int32_t>& tokens) const;

  std::vector<std::pair<std::string, int32_t>> vocabulary_;
  HashIndex vocabulary_index_;
  std::vector<Merge> merges_;  // the best first
  HashIndex merge_index_;
  std::optional<int32_t> unknown_;
  bool fuse_unknown_ = false;
  bool whole_words_first_ = false;
};

}  // namespace hexcast::text
