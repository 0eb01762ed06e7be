#pragma once

#include <string>

#include "base/json_fwd.h"

namespace hexcast::schema {

// `texts` has a call's arguments as they were written, and that of `key` also reads as `value`. Returns whether the
// tool's schema wants the string instead. The schema may be any object, even one that cannot be enforced.
bool wants_string(const OrderedJson& parameters, const OrderedJson& texts, const std::string& key,
                  const OrderedJson& value);

}  // namespace hexcast::schema
