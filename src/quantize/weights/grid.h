#pragma once

#include <optional>

#include "graph/graph.h"
#include "quantize/matrix.h"

// Some models were trained or rounded onto the NPU's own grid of four bits: each row is one step times whole numbers
// from -8 to 7. Such weights are kept exactly.
namespace hexcast {

// Whether every matrix of a language model's layers lies on it.
bool layers_lie_on_grid(const Graph& graph);

// As I4, or as I8 with the same values. Nothing if some row does not lie on it.
std::optional<Weight> on_grid(const Matrix& matrix, DType dtype);

}  // namespace hexcast
