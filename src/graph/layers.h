#pragma once

#include <cstddef>
#include <vector>

#include "graph/graph.h"

namespace hexcast {

// The nodes from `first` up to `end`. They read one earlier result, the residual stream, besides the angles.
struct NodeSpan {
  size_t first = 0;
  size_t end = 0;
};

// A language model's graph, in its parts: the lookups, the layers, and the head.
struct Layers {
  // An Error if the graph is not laid out that way.
  explicit Layers(const Graph& graph);

  [[nodiscard]] int count() const { return static_cast<int>(layers.size()); }
  // How many floats a cell of the KV cache holds.
  [[nodiscard]] int64_t cell_size() const { return int64_t{2} * count() * heads.kv_heads * heads.head_size; }

  const Node* embedding;
  const Node* angles;                   // the first table
  std::vector<const Node*> attentions;  // by layer
  HeadLayout heads;
  std::vector<NodeSpan> layers;  // each opens with a norm and its attention
  NodeSpan head;                 // a norm and a Linear
  int64_t width;
  int64_t vocabulary;
};

}  // namespace hexcast
