#pragma once

#include <set>

#include "base/progress.h"
#include "quantize/excerpt.h"
#include "quantize/prepared_model.h"

namespace hexcast {

// The 8-bit rounding `wide` of `model`, with the layers' matrices at four bits, but for those `widened`.
// Each matrix is rounded for the inputs that it gets from those rounded before it, and leans towards the float
// model's outputs, so that errors are made up for instead of adding up. The new matrices are mapped from `file`.
// An MLP's inner channels are rescaled: its Up and Down do not mix with those of `wide`.
Graph refit_layers(const PreparedModel& model, const Graph& wide, const std::set<ValueId>& widened,
                   std::span<const Passage> passages, const fs::path& file, ThreadPool& threads, Reporter& reporter);

// Of an attention or MLP node.
std::vector<ValueId> matrices_of(const Graph& graph, const Node& node);

}  // namespace hexcast
