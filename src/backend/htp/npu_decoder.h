#pragma once

#include <memory>
#include <vector>

#include "backend/decoder.h"
#include "backend/htp/executor.h"
#include "graph/graph.h"

namespace hexcast::htp {

// The host's share of a language model on the NPU: the embedding lookup, the rotary tables, the mask and the cache.
// `graph` must outlive the decoder.
std::unique_ptr<Decoder> make_decoder(const Graph& graph, std::vector<CompiledGraph> compiled, int32_t cells,
                                      std::unique_ptr<Executor> executor);

}  // namespace hexcast::htp
