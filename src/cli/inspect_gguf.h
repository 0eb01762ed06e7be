#pragma once

#include "cli/commands.h"

namespace hexcast::cli {

// Describes any GGUF file, and says whether its weights can be compiled.
void inspect_gguf(const fs::path& file, const Environment& environment);

}  // namespace hexcast::cli
