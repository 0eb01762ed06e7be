#pragma once

#include <map>
#include <optional>
#include <string>

#include "backend/htp/npu_graph.h"
#include "graph/graph.h"
#include "graph/precision.h"
#include "soc/soc.h"

// From any graph but a language model's to the NPU's ops.
namespace hexcast::htp::tensor {

// The whole of `graph`, in the variant that `wanted` names. Its description is `wanted` with the ports filled in.
NpuGraph lower(const Graph& graph, const Soc& soc, const CompiledGraph& wanted);
// The nodes of `whole` between the values that the description's ports carry.
NpuGraph lower_part(const Graph& whole, const Soc& soc, const CompiledGraph& description);

// How the NPU holds a node's result, and those of its operands that it converts, by their places.
struct NodeEncodings {
  Encoding result;
  std::map<size_t, Encoding> operands;
};

// A graph as the NPU works it out: in the ops that it has, one for one.
struct Lowered {
  Graph graph;
  std::map<ValueId, NodeEncodings> encodings;  // by the nodes' results
  NpuGraph npu;
};
Lowered lower_in_full(const Graph& graph, const Soc& soc, const CompiledGraph& wanted);

// The variant to start from, and then those that differ from it in one choice and make a difference to the part.
std::vector<VariantChoices> variants_to_try(const Graph& whole, const Soc& soc, const CompiledGraph& description);

// The value that each port carries.
std::vector<ValueId> values_at(const Graph& graph, const std::vector<Port>& ports);

// A node with its computed inputs as the graph's.
Graph node_alone(const Graph& graph, const Node& node);
// Why the chip cannot take a graph in that variant, or would get it wrong; none if there is no known reason.
std::optional<std::string> obstacle(const Graph& graph, const Soc& soc, const VariantChoices& variant);

// How the NPU holds a value, where its node can work in fixed point.
Encoding encoding_of(const Value& value, Precision precision);

}  // namespace hexcast::htp::tensor
