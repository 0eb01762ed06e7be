#pragma once

#include <optional>
#include <string>

#include "text/jinja/value.h"

namespace hexcast::jinja {

// Python's str() and repr().
void print(TextBuilder& out, const Value& value);
Value to_string(const Value& value);
std::string repr(const Value& value);

// The options of Python's json.dumps.
struct JsonStyle {
  bool ascii_only = false;
  bool sort_keys = false;
  std::optional<std::string> indent;
  std::string item_separator;
  std::string key_separator;
};

std::string to_json(const Value& value, const JsonStyle& style);

// Python's `pattern % values` and pattern.format(...), with the plain conversions, widths and precisions.
std::string format_percent(std::string_view pattern, const Value& values);
std::string format_braces(std::string_view pattern, Arguments& arguments);

}  // namespace hexcast::jinja
