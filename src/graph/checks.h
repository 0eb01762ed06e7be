#pragma once

#include <vector>

#include "base/error.h"
#include "graph/graph.h"

// What a graph asks of its inputs' values.
namespace hexcast {

// The model cannot run on these values, though it may on others of the same shapes.
class InvalidInput : public Error {
 public:
  explicit InvalidInput(const std::string& cause, std::string remedy = "check the values of the model's inputs")
      : Error(cause, std::move(remedy)) {}
};

// The model's own name for a node, without the number that tells apart those that it has become.
inline std::string source_name(const Node& node) { return node.name.substr(0, node.name.rfind('#')); }

// The value that `compile --value` gave an input, in the input's type and shape. Absent if it gave none.
Tensor fixed_value(const Graph& graph, ValueId input);
// The same, or the value without which an If would take a branch that was left out.
Tensor required_value(const Graph& graph, ValueId input);
// The numbers that an input is compared with, in order. An If on that input changes its course at one of them.
std::vector<double> compared_constants(const Graph& graph, ValueId input);

// The value that this one is, but for its shape and type.
ValueId before_casts(const Graph& graph, ValueId id);

}  // namespace hexcast
