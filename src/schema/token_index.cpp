#include "schema/token_index.h"

#include <algorithm>

namespace hexcast::schema {
namespace {

std::vector<std::string> ordinary_spellings(const Tokenizer& tokenizer, size_t vocabulary, const ChatFormat& format) {
  std::vector<std::string> spellings(vocabulary);
  for (int32_t token = 0; token < std::ssize(spellings); ++token) {
    const std::string_view spelling = tokenizer.bytes_of(token);
    if (!tokenizer.is_special(token) || (format.calls != nullptr && format.is_call_marker(spelling)))
      spellings[token] = spelling;
  }
  return spellings;
}

}  // namespace

TokenIndex::TokenIndex(const Tokenizer& tokenizer, std::span<const int32_t> stops, size_t vocabulary,
                       const ChatFormat& format)
    : TokenIndex(ordinary_spellings(tokenizer, vocabulary, format), stops) {}

TokenIndex::TokenIndex(std::vector<std::string> spellings, std::span<const int32_t> stops)
    : bytes(std::move(spellings)) {
  for (const int32_t token : stops) {
    if (token >= std::ssize(bytes)) continue;
    stop_tokens.push_back(token);
    bytes[token].clear();
  }
  for (int32_t token = 0; token < std::ssize(bytes); ++token) {
    if (!bytes[token].empty()) sorted.push_back({token, 0});
  }
  std::ranges::sort(sorted, {}, [&](const Entry& entry) { return std::string_view(bytes[entry.token]); });
  for (size_t i = 1; i < sorted.size(); ++i) {
    const std::string& own = bytes[sorted[i].token];
    sorted[i].shared = std::ranges::mismatch(own, bytes[sorted[i - 1].token]).in1 - own.begin();
  }
}

}  // namespace hexcast::schema
