#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "schema/call_grammar.h"

namespace hexcast::server {

struct ToolCall {
  std::string name;
  std::string arguments;  // JSON
};

// Adds the calls of these tools, and returns the rest of the text. A call in JSON needs no markers.
std::string take_tool_calls(std::string_view text, const ChatFormat& format, std::span<const schema::Tool> tools,
                            std::vector<ToolCall>& calls);

// What has been written of a call, as its guide reads it, once it has an opener. JSON's starts after the opener, and
// may instead have a first member, which is its name.
std::optional<std::string_view> begun_call(std::string_view text, const ChatFormat& format);

}  // namespace hexcast::server
