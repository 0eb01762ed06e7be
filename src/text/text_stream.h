#pragma once

#include <cstdint>
#include <string>

#include "text/tokenizer/tokenizer.h"

namespace hexcast {

// Turns tokens into text as they come. Every piece is valid UTF-8: bytes that can never be part of a character become
// U+FFFD, as in `tokenizers`.
class TextStream {
 public:
  // A new text, such as an answer in a chat, loses the space that SentencePiece puts before a first word.
  enum class Start : uint8_t { NewText, Continuation };

  explicit TextStream(Tokenizer tokenizer, Start start = Start::NewText);

  // The characters that this token completes. A special token gives nothing.
  std::string push(int32_t token);
  // The same, but a special token gives its spelling.
  std::string spell(int32_t token);
  // U+FFFD if the last character was left unfinished. The stream can then be used again.
  std::string finish();

 private:
  Tokenizer tokenizer_;
  bool drops_space_;
  std::string unfinished_;
};

}  // namespace hexcast
