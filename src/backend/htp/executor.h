#pragma once

#include <cstddef>
#include <span>

#include "backend/compiled_graph.h"

namespace hexcast::htp {

// Runs compiled graphs: through QNN, or in the simulator.
class Executor {
 public:
  virtual ~Executor() = default;

  // A buffer for each of the graph's ports, in their order.
  virtual void execute(const CompiledGraph& graph, std::span<std::byte* const> inputs,
                       std::span<std::byte* const> outputs) = 0;
};

}  // namespace hexcast::htp
