#pragma once

#include <string_view>

#include "graph/graph.h"

// A head that is tied to the embedding holds the same rows, times the last norm's gains, before both are rotated. So
// a bundle can leave the table out, and work out each token's row from the head's.
namespace hexcast {

// The constant that holds those gains. No node reads it.
inline constexpr std::string_view kTiedGains = "aux.tied_gains";

Weight embedding_from_head(const Weight& head, std::vector<float> gains);

// Gives the graph such a table, if that is near enough to its own.
void tie_embedding(Graph& graph, const std::vector<float>& gains);

}  // namespace hexcast
