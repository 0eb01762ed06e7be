#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "base/json_fwd.h"

struct pcre2_real_code_8;

namespace hexcast::text {

// A pattern of a tokenizer.json. These are written for Oniguruma; PCRE2 runs a translation that matches the same text,
// and what has no such translation is refused.
class Pattern {
 public:
  // From {"String": ...} or {"Regex": ...}.
  static Pattern read(const Json& pattern);
  static Pattern regex(std::string_view oniguruma);
  static Pattern literal(std::string_view text);

  // Gives the byte range of each match in turn. The text must be valid UTF-8.
  void for_each_match(std::string_view text, const std::function<void(size_t begin, size_t end)>& visit) const;

 private:
  Pattern(std::string_view pcre, unsigned options, std::string_view original);

  std::shared_ptr<pcre2_real_code_8> code_;
};

}  // namespace hexcast::text
