#pragma once

#include <string_view>

#include "text/jinja/value.h"

namespace hexcast::jinja {

using Operator = Value (*)(const Value& left, const Value& right);

// By its spelling, such as "//", "<=" or "not in". Null if there is none.
Operator find_operator(std::string_view symbol);

// container.name prefers a method to an item, and container[key] an item to a method.
Value get_attribute(const Value& container, const Value& name);
Value get_item(const Value& container, const Value& key);
// A bound that is left out is None.
Value get_slice(const Value& sequence, const Value& start, const Value& stop, const Value& step);

}  // namespace hexcast::jinja
