#pragma once

#include <ctime>
#include <optional>
#include <string_view>

#include "text/jinja/value.h"

namespace hexcast::jinja {

// A filter, a test or a method.
using Builtin = Value (*)(const Value& subject, Arguments& arguments);

// Null if there is none of that name.
Builtin find_filter(std::string_view name);
Builtin find_test(std::string_view name);

// A method of a string, list or dict, bound to it.
std::optional<Value> find_method(const Value& subject, std::string_view name);

// range, dict, cycler, joiner, raise_exception and strftime_now.
Entries global_functions(const std::tm& now);

// The entries that dict(...) or namespace(...) is called with.
Entries take_entries(Arguments& arguments);

// A dict's (key, value) tuples.
Values item_tuples(const Value& dict);

inline Value call_builtin(Builtin builtin, const Value& subject, Arguments arguments) {
  spend();
  Value result = builtin(subject, arguments);
  arguments.finish();
  return result;
}

}  // namespace hexcast::jinja
