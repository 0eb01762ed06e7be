#pragma once

#include "foreign/onnx/onnx_writer.h"
#include "graph/graph.h"

namespace hexcast::foreign {

bool has_onnx_form(const Graph& graph, const Node& node);

// Writes one of our nodes as standard ONNX nodes, and gives its result's name. An absent input's name is empty.
std::string write_node(OnnxWriter& out, const Graph& graph, const Node& node, OnnxWriter::Names inputs);

}  // namespace hexcast::foreign
