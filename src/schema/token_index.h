#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "text/chat/chat_format.h"
#include "text/tokenizer/tokenizer.h"

namespace hexcast::schema {

// The tokens that can be part of a JSON text, sorted so that those with a common start are tried together. It is
// built once for a model, and any thread may read it.
struct TokenIndex {
  struct Entry {
    int32_t token;
    uint32_t shared;  // bytes in common with the entry before
  };

  // `vocabulary` is the number of the model's logits. The markers of the format's own syntax count as ordinary.
  TokenIndex(const Tokenizer& tokenizer, std::span<const int32_t> stops, size_t vocabulary, const ChatFormat& format);
  TokenIndex(std::vector<std::string> spellings, std::span<const int32_t> stops);

  std::vector<std::string> bytes;  // by token; empty for another special token, or a stop token
  std::vector<int32_t> stop_tokens;
  std::vector<Entry> sorted;
};

}  // namespace hexcast::schema
