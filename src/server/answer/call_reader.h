#pragma once

#include <span>

#include "server/answer/tool_calls.h"

namespace hexcast::server {

// Reads the call, or the list of calls, that the text starts with: all or none. Returns its length, or 0 for none.
size_t read_calls(std::string_view text, const CallSyntax& syntax, std::span<const schema::Tool> tools,
                  std::vector<ToolCall>& calls);

}  // namespace hexcast::server
