#pragma once

#include "server/request/generation.h"

namespace hexcast::server {

inline constexpr size_t kMostTools = 128;

// Sets what `tools` and `tool_choice` ask of a generation, and gives the tools to show the model: maybe none.
OrderedJson read_tools(const RequestField& body, const Language& language, Generation& generation);

}  // namespace hexcast::server
