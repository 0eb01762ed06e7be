#pragma once

#include <optional>

#include "graph/graph.h"
#include "quantize/matrix.h"

// Some models were trained or rounded onto the NPU's own grids: each row is one step times whole numbers of four bits
// or of eight. Such weights are kept exactly.
namespace hexcast {

// The bits of the narrowest recipe that keeps every matrix of a language model's layers, if any does. Four will do
// where half of the weights can have them, as the others get eight.
std::optional<int> grid_bits(const Graph& graph);

// As I4 or I8. Nothing if some row does not lie on that type's grid.
std::optional<Weight> on_grid(const Matrix& matrix, DType dtype);

}  // namespace hexcast
