#pragma once

#include "base/thread_pool.h"
#include "graph/graph.h"
#include "quantize/matrix.h"

namespace hexcast {

// Gives a calibrated graph a CoarseHead, by GPTQ on `inputs`, which are rows that its head reads. It gets none if its
// vocabulary is too small to gain, or if the tokens that are not rescored would add a noticeable error.
void add_coarse_head(Graph& graph, const Matrix& inputs, ThreadPool& threads);

}  // namespace hexcast
