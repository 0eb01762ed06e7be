#pragma once

#include <vector>

#include "graph/graph.h"

namespace hexcast {

// By value: whether it is part of integer arithmetic that the model does in floats, as when it packs bits into an index
// with a product. That starts where a number is rounded, chosen or cast, and ends in a whole number again.
std::vector<bool> counts_in_floats(const Graph& graph);

}  // namespace hexcast
