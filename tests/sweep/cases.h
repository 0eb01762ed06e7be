#pragma once

#include <functional>
#include <string>
#include <vector>

#include "base/random.h"
#include "graph/graph.h"

namespace hexcast::sweep {

// Draws one input, whose numbers are about `magnitude` in size.
using Draw = std::function<Tensor(Random& random, double magnitude)>;

// One node, with its real attributes.
struct Case {
  std::string name;
  Graph graph;
  std::vector<Draw> inputs;
  bool is_scaled = true;  // tried at every magnitude, and not only at 1
  bool is_quick = true;
};

std::vector<Case> all_cases();

}  // namespace hexcast::sweep
