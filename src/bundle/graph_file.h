#pragma once

#include "base/files.h"
#include "bundle/manifest.h"
#include "graph/graph.h"

namespace hexcast {

// Which constants a file holds. With only the host's, each other one has its shape, and reading it is an Error.
enum class Weights : uint8_t { All, Hosts };

// Writes graph.json and ranges.safetensors. Here and in write_weights, constants that no node uses are left out,
// but for those whose names start with "aux.".
void write_graph(const Graph& graph, const fs::path& folder);
// Reads those two, and maps the constants from weights.safetensors. Nodes keep their order; value ids may change.
Graph read_graph(const fs::path& folder, Weights weights = Weights::All);

// All three files, for the sizes of an ONNX model. A constant that several of them have is stored once.
void write_sizes(const std::vector<Graph>& sizes, const fs::path& folder);
std::vector<Graph> read_sizes(const fs::path& folder, Weights weights = Weights::All);
// A decoder's one graph, or a network's sizes.
std::vector<Graph> read_graphs(const fs::path& folder, Component::Kind kind, Weights weights = Weights::All);

// Each constant becomes the tensor of its name, and its scales NAME.scales. Pages are released as they are written.
void write_weights(const Graph& graph, const fs::path& file);
// Only those that the host needs beside the NPU: a language model's lookups, or those of the CPU's parts of some sizes.
void write_host_weights(const Graph& graph, const fs::path& file);
void write_host_weights(const std::vector<Graph>& sizes, const std::vector<Graph>& cpu_parts, const fs::path& file);
// Replaces each constant that the file has, by a mapping of it.
void load_weights(Graph& graph, const fs::path& file);

// The ranges alone, for a graph with the same nodes. Only for files that this program has just written or checked.
void write_ranges(const Graph& graph, const fs::path& file);
void load_ranges(Graph& graph, const fs::path& file);

}  // namespace hexcast
