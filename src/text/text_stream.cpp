#include "text/text_stream.h"

#include <string_view>
#include <utility>

namespace hexcast {
namespace {

constexpr std::string_view kReplacement = "\uFFFD";

// The size of the character that this byte starts, or 0 if it can start none.
size_t announced_size(char first) {
  const auto byte = static_cast<uint8_t>(first);
  if (byte < 0x80) return 1;
  if (byte < 0xC2) return 0;
  if (byte < 0xE0) return 2;
  if (byte < 0xF0) return 3;
  return byte < 0xF5 ? 4 : 0;
}

// Some first bytes narrow the second, which rules out overlong forms, surrogates and anything past U+10FFFF.
bool can_follow(std::string_view started, char next) {
  const auto byte = static_cast<uint8_t>(next);
  if (byte < 0x80 || byte > 0xBF) return false;
  if (started == "\xE0") return byte >= 0xA0;
  if (started == "\xED") return byte < 0xA0;
  if (started == "\xF0") return byte >= 0x90;
  if (started == "\xF4") return byte < 0x90;
  return true;
}

}  // namespace

TextStream::TextStream(Tokenizer tokenizer, Start start)
    : tokenizer_(std::move(tokenizer)), drops_space_(start == Start::NewText && tokenizer_.drops_first_space()) {}

std::string TextStream::push(int32_t token) { return tokenizer_.is_special(token) ? std::string() : spell(token); }

std::string TextStream::spell(int32_t token) {
  std::string text;
  for (const char byte : tokenizer_.bytes_of(token)) {
    if (std::exchange(drops_space_, false) && byte == ' ') continue;
    if (!can_follow(unfinished_, byte)) text += finish();
    unfinished_ += byte;
    const size_t size = announced_size(unfinished_.front());
    if (size == 0) text += finish();
    if (size == unfinished_.size()) text += std::exchange(unfinished_, {});
  }
  return text;
}

std::string TextStream::finish() {
  if (unfinished_.empty()) return {};
  unfinished_.clear();
  return std::string(kReplacement);
}

}  // namespace hexcast
