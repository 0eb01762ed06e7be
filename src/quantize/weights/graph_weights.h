#pragma once

#include "graph/recipe.h"
#include "quantize/activations/graph_ranges.h"

namespace hexcast {

// Rounds the constant filters of the nodes that will work in fixed point: to 8 bits, or in a 4-bit recipe to 4 if they
// are matrices that the samples reach. Matrices are rounded so that their outputs on the samples change least;
// `samples` has a walk, which may be empty, for each size. A filter that several sizes have is rounded once.
void round_filters(std::span<Graph> sizes, std::span<const SampleWalk> samples, const Recipe& recipe,
                   ThreadPool& threads);

}  // namespace hexcast
