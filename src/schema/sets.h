#pragma once

#include <string>

#include "base/json_fwd.h"

// No grammar can keep an array's items apart, so "uniqueItems" is met by dropping repeats from the finished document.
namespace hexcast::schema {

bool has_sets(const OrderedJson& schema);
// Whether a union has both a set and another kind of array, so that an array's repeats might be meant.
bool mixes_sets(const OrderedJson& alternatives, const OrderedJson& root);
// A text that has no repeats, or is not JSON, comes back as it is.
std::string without_repeats(const std::string& text, const OrderedJson& schema);

}  // namespace hexcast::schema
