#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/error.h"
#include "base/json_fwd.h"

namespace hexcast::text {

inline constexpr int32_t kMaxTokens = 1 << 22;

// The bulk of a tokenizer.json, which is kept out of the JSON tree because building that would be most of the load.
struct BpeTables {
  std::vector<std::pair<std::string, int32_t>> vocabulary;
  std::vector<std::pair<std::string, std::string>> merges;
};

// Puts "model.vocab" and "model.merges" into `tables`, and returns all the rest.
Json read_tokenizer_file(std::string_view json, BpeTables& tables);

// The causes of these two lack their subject, the file's name, which Tokenizer puts in front.
Error unsupported(std::string_view part);
Error damaged(std::string_view fault);

// The steps of a normalizer or the like, with each "Sequence" replaced by its list `key`. None if `part` is null.
std::vector<const Json*> steps_of(const Json& part, const char* key);

}  // namespace hexcast::text
