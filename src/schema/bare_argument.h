#pragma once

#include <string>

#include "base/json_fwd.h"

namespace hexcast::schema {

// An argument was written as the bare `text`, which also reads as `value`. Returns whether the tool's schema wants the
// string instead. The schema may be any object, even one that cannot be enforced.
bool wants_string(const OrderedJson& parameters, const std::string& key, const std::string& text,
                  const OrderedJson& value);

}  // namespace hexcast::schema
