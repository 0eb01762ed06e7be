#pragma once

#include <string_view>

#include "text/jinja/syntax.h"

namespace hexcast::jinja {

// The source must be valid UTF-8. A mistake in it is a Fault.
Body parse(std::string_view source);

}  // namespace hexcast::jinja
