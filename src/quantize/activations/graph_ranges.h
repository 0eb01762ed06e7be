#pragma once

#include <functional>
#include <optional>
#include <span>

#include "base/thread_pool.h"
#include "graph/graph.h"
#include "graph/precision.h"

namespace hexcast {

// Calls its argument with the inputs of each sample, and may be called more than once.
using SampleWalk = std::function<void(const std::function<void(const std::vector<Tensor>&)>&)>;

// Gives each F32 value the range that loses least in that fixed-point precision. One that has no finite range gets
// none. The fewer the real samples, the more room 16 bits leave.
void calibrate_ranges(Graph& graph, const SampleWalk& samples, size_t real_samples, Precision precision,
                      ThreadPool& threads);

// Sizes of a model that have the same nodes get the same ranges, wide enough for all, so that they can share weights.
void pool_ranges(std::span<Graph> sizes);

// The precision of a QDQ model's widest grid; none for any other model.
std::optional<Precision> grid_precision(const Graph& graph);
// Takes the ranges that a QDQ model gives, and narrows those of values that are only ever clipped.
void apply_limits(Graph& graph);

}  // namespace hexcast
