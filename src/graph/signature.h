#pragma once

#include <string>
#include <vector>

#include "graph/graph.h"

namespace hexcast {

struct TensorSpec {
  std::string name;
  DType dtype = DType::F32;
  Shape shape;                         // kTokens where a dimension is open
  std::vector<std::string> dim_names;  // what the model calls those, by axis, even once fixed; may be empty
  bool has_shape = true;               // an ONNX model may leave even the rank open
  bool takes_reals = false;            // it is fixed point, and floats that are given for it stay as they are
  Tensor fixed;                        // what `compile --value` made an input, which may then be left out
};

// What a model takes and gives.
struct Signature {
  std::string name;  // where a file has several methods or graphs
  std::vector<TensorSpec> inputs;
  std::vector<TensorSpec> outputs;
};

Signature signature_of(const Graph& graph);
// Those that are not fixed.
size_t count_free_inputs(const Signature& signature);

}  // namespace hexcast
