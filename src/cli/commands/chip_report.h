#pragma once

#include "cli/commands.h"

namespace hexcast::cli {

// bench --report: times the model on this machine's NPU, checks it, and writes what the chip did. It holds no path,
// name of a file or text of the user's. Returns what time_model does.
OrderedJson write_chip_report(BenchOptions options, const Environment& environment);

}  // namespace hexcast::cli
