#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "graph/blocks.h"
#include "graph/graph.h"

namespace hexcast {

// The nodes from `first` up to `end`. They read one earlier result, the residual stream, besides the angles.
struct NodeSpan {
  size_t first = 0;
  size_t end = 0;
};

// The places in the graph of a norm, the block that reads it, and the sum that takes the block into the stream.
struct Branch {
  size_t norm;  // the block's own place, if it reads the stream as it is
  size_t op;
  size_t add;

  // Whether the block's result is normed before it joins the stream.
  [[nodiscard]] bool ends_in_norm() const { return add > op + 1; }
};

// A layer's first block, and its only one with a state.
struct Mixer {
  const Node* node;
  BlockState state;
  int64_t offset;   // of that state in a cell
  int source = -1;  // the layer whose cache it attends to: its own, unless it borrows one

  [[nodiscard]] bool attends() const { return source >= 0; }
  [[nodiscard]] bool has_cache() const { return state.kind == BlockState::KeysAndValues; }
  [[nodiscard]] std::span<const float> part_of(std::span<const float> cell) const {
    return cell.subspan(offset, state.width());
  }
};

// A language model's graph, in its parts: the lookups, the layers, and the head.
struct Layers {
  // An Error if the graph is not laid out that way. It names any node that has no place.
  explicit Layers(const Graph& graph);

  [[nodiscard]] int count() const { return static_cast<int>(layers.size()); }
  [[nodiscard]] std::vector<Branch> branches_of(NodeSpan nodes) const;
  // How many floats a cell of the cache holds, and how many of them are keys and values.
  [[nodiscard]] int64_t cell_size() const { return mixers.back().offset + mixers.back().state.width(); }
  [[nodiscard]] int64_t kv_size() const;
  [[nodiscard]] bool is_recurrent() const;
  // Those up to the last that keeps anything. The rest run only for rows that want output.
  [[nodiscard]] int keeping_count() const;

  const Node* embedding;  // of the stream
  const Node* angles;     // the first table
  std::vector<Branch> branches;
  std::vector<Mixer> mixers;     // by layer; at least one attends
  std::vector<NodeSpan> layers;  // each is its mixer's branch, and the branches without a state that follow
  NodeSpan head;                 // a norm and a Linear
  int64_t width;
  int64_t vocabulary;
};

// Whether the quantizer has rotated the residual stream, by the Rotation of kStreamSeed.
bool has_rotated_stream(const Graph& graph);
// See picture_rows: how many rows see each other, or 0; and how many additions each row has.
int32_t mutual_rows(const Graph& graph);
int64_t addition_count(const Graph& graph);

}  // namespace hexcast
