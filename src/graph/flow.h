#pragma once

#include <functional>
#include <vector>

#include "graph/graph.h"

// What a graph's values come from, and go to.
namespace hexcast {

// Of a result whose size is known only at run time, 0.
int64_t multiply_adds(const Graph& graph, const Node& node);
int64_t multiply_adds(const Graph& graph);

// Whether the node sums more than a few products for each result. Such nodes are a model's work, and all others light.
bool is_heavy(const Graph& graph, const Node& node);

// By value: whether it is a heavy node's result or follows from one; whether a heavy node needs it.
std::vector<bool> follows_heavy(const Graph& graph);
std::vector<bool> precedes_heavy(const Graph& graph);

// By value: whether it is one of `sources`, or follows from one through nodes that `passes` lets it through.
using PassesOn = std::function<bool(const Node& node, size_t input)>;
std::vector<bool> downstream_of(const Graph& graph, const std::vector<ValueId>& sources, const PassesOn& passes = {});

// The subtractions after a model's last heavy node, as in a distance or a reconstruction error. They may cancel.
std::vector<ValueId> last_differences(const Graph& graph);

// An attribute of the nodes that rules::level_bias adds.
inline constexpr const char* kLevelsBias = "levels_bias";

// By value: whether it is no score itself, and does nothing but hide scores from a softmax.
std::vector<bool> only_hides_scores(const Graph& graph);

// For a Clip that does what a Snap of these attributes does, but for the rounding.
Attributes ends_of_grid(const Attributes& snap);

// The value that this one is, but for the order of its elements.
ValueId before_views(const Graph& graph, ValueId id);

}  // namespace hexcast
