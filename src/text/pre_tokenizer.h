#pragma once

#include <functional>
#include <string_view>
#include <vector>

#include "base/json_fwd.h"

namespace hexcast::text {

using WordSink = std::function<void(std::string_view word)>;

// The "pre_tokenizer" of a tokenizer.json: cuts text into the words that no token may span.
class PreTokenizer {
 public:
  explicit PreTokenizer(const Json& settings);

  // Gives each word in turn, in the vocabulary's spelling.
  void split(std::string_view text, const WordSink& sink) const { split_from(0, text, sink); }

 private:
  void split_from(size_t step, std::string_view text, const WordSink& sink) const;

  std::vector<std::function<void(std::string_view, const WordSink&)>> steps_;
};

}  // namespace hexcast::text
