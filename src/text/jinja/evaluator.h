#pragma once

#include <string>

#include "text/jinja/syntax.h"

namespace hexcast::jinja {

// Of expressions, blocks and macro calls together. It keeps the stack under the 1 MiB of a phone's threads.
inline constexpr int kMaxRecursion = 512;

// Runs a template within the thread's Budget. Of two variables with one name, the later counts.
std::string render(const Body& body, const Entries& variables);

}  // namespace hexcast::jinja
