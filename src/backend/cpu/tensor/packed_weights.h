#pragma once

#include <functional>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "backend/cpu/memory.h"
#include "graph/graph.h"
#include "graph/precision.h"

namespace hexcast::cpu {

// Constants in the layouts that the kernels read. Programs that share one pack a weight of theirs once.
class PackedWeights {
 public:
  explicit PackedWeights(CpuPrecision precision = CpuPrecision::Float) : precision_(precision) {}

  [[nodiscard]] CpuPrecision precision() const { return precision_; }
  // `fill` is called only the first time for a constant and layout.
  const float* get(const Weight& constant, const std::string& layout, int64_t floats,
                   const std::function<void(float*)>& fill);
  // One graph's constants all have their own addresses, so they may go once they are packed.
  void serve_one_program() { holds_constants_ = false; }

 private:
  CpuPrecision precision_;
  bool holds_constants_ = true;
  // By address. Each holds on to its constant, so that no other gets that address.
  std::map<std::tuple<const void*, const void*, Shape, std::string>, std::pair<Weight, const float*>> known_;
  std::vector<Pages> pages_;
  std::span<float> spare_;
  int64_t floats_ = 0;
};

}  // namespace hexcast::cpu
