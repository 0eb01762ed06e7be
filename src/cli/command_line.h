#pragma once

#include <functional>
#include <optional>

#include "cli/commands.h"

namespace hexcast::cli {

struct Invocation {
  bool json = false;
  bool verbose = false;
  int threads = 0;
  std::function<void(const Environment&)> command;  // empty if the help or the version has been printed instead
};

// Wrong usage is a UsageError.
Invocation parse_command_line(int argc, char** argv);

}  // namespace hexcast::cli
