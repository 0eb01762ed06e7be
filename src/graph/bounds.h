#pragma once

#include <cmath>
#include <vector>

#include "graph/graph.h"

namespace hexcast {

struct Bounds {
  double low = -HUGE_VAL;
  double high = HUGE_VAL;

  [[nodiscard]] bool within(double least, double most) const { return low >= least && high <= most; }
};

// By value: what it cannot leave, whatever the inputs, if masks hold only 0 and 1.
std::vector<Bounds> bounds_of(const Graph& graph);

}  // namespace hexcast
