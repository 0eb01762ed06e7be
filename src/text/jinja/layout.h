#pragma once

// Filters and methods that pad, cut and group.

#include "text/jinja/strings.h"
#include "text/jinja/value.h"

namespace hexcast::jinja {

// Python's rjust, ljust and center, by where the filling goes.
Value pad(const Value& string, int64_t width, const Value& filling, Ends ends);

Value truncate(const Value& subject, Arguments& arguments);
Value batch(const Value& subject, Arguments& arguments);
Value slice(const Value& subject, Arguments& arguments);

}  // namespace hexcast::jinja
