#pragma once

#include <map>

#include "backend/htp/run/executor.h"
#include "graph/adapters.h"

namespace hexcast::htp {

// Each adapter's factors, in buffers that graphs read as they are. Switching copies nothing.
class NpuAdapters {
 public:
  // Both must outlive it.
  NpuAdapters(const Graph& graph, Executor& executor) : graph_(graph), executor_(executor), adapters_(graph) {}

  [[nodiscard]] static bool carries_factor(const Port& port);
  // It is filled when it is first asked for: with zeros where the adapter lacks that factor, or has a lower rank.
  std::byte* buffer(const Port& port, int32_t adapter);

 private:
  const Graph& graph_;
  Executor& executor_;
  Adapters adapters_;
  std::map<int32_t, std::map<std::string, Buffer>> buffers_;  // by adapter, then by port
};

}  // namespace hexcast::htp
