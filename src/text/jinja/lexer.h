#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace hexcast::jinja {

struct Token {
  enum class Kind : uint8_t { Text, PrintStart, BlockStart, TagEnd, Name, String, Integer, Float, Symbol, End };

  Kind kind;
  std::string text;  // of a String, with its escapes resolved
  int line;
};

// The tokens of a template, closed by an End, with white space trimmed as Jinja's trim_blocks and lstrip_blocks do.
std::vector<Token> lex(std::string_view source);

}  // namespace hexcast::jinja
