#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

namespace hexcast::htp {

enum class Power : uint8_t { Burst, Balanced, Saver };

// What QNN measured of one graph, summed over its calls.
struct GraphProfile {
  uint64_t calls = 0;
  uint64_t microseconds = 0;
  std::map<std::string, uint64_t> cycles_by_op;
};
using Profile = std::map<std::string, GraphProfile>;

// What a run has shown of the NPU.
struct NpuHealth {
  bool shares_memory = true;
  int restarts = 0;
  bool wants_reload = false;  // before the next call, everything is loaded again as after a restart
};

// How the NPU is run.
struct NpuSettings {
  Power power = Power::Burst;
  std::vector<std::string> op_packages;  // as --op-package gives them
  Profile* profile = nullptr;            // where per-op timings go, if they are wanted
  NpuHealth* health = nullptr;
};

}  // namespace hexcast::htp
