#pragma once

#include <string_view>

#include "base/json_fwd.h"

namespace hexcast {

// Where the template knows nothing of tools, moves the variable `tools`, and any calls and their results, into the
// messages' own text. Where it shows tools but no calls, moves only the calls.
void describe_tools_if_unknown(std::string_view chat_template, OrderedJson& messages, OrderedJson& variables);

}  // namespace hexcast
