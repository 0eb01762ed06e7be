#pragma once

#include <exception>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "base/json.h"
#include "text/chat/chat_format.h"

namespace hexcast::server {

// Reads values in Python's or Gemma's notation, and the markup around them, from the front of a text.
class ValueReader {
 public:
  struct Unreadable : std::exception {};

  ValueReader(std::string_view text, Notation notation) : rest_(text), notation_(notation) {}

  // Nothing, unless the text is one value.
  static std::optional<OrderedJson> whole_value(std::string_view text, Notation notation);
  [[nodiscard]] std::string_view rest() const { return rest_; }

 protected:
  // Both pass over white space first.
  bool take(std::string_view markup);
  void expect(std::string_view markup);
  // What lies before `end`. It takes both.
  std::string_view until(std::string_view end);
  // Reads items that commas part.
  void each_until(std::string_view end, const std::function<void()>& read_item);
  void add_member(OrderedJson& object, std::string_view after_key);

 private:
  OrderedJson value();
  OrderedJson word();
  std::optional<std::string> string();
  void add_escape(std::string& text);
  std::optional<char32_t> take_hex(size_t digits);

  std::string_view rest_;
  Notation notation_;
  int depth_ = 0;
};

}  // namespace hexcast::server
