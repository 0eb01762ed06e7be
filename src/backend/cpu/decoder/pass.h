#pragma once

#include "backend/cpu/decoder/projector.h"
#include "graph/adapters.h"
#include "graph/blocks.h"

namespace hexcast::cpu {

// What the blocks share while some rows pass through a graph.
class Pass {
 public:
  // Both must outlive it.
  Pass(const Graph& model, ThreadPool& pool, const Options& options);

  [[nodiscard]] int64_t row_count() const { return std::ssize(rows); }
  // A gain, a bias or the like; null if absent.
  [[nodiscard]] const float* vector(const Node& node, size_t input) const {
    return input_of(node, input) == kAbsent ? nullptr : vectors_[node.inputs[input]].data();
  }
  [[nodiscard]] bool is_observed() const { return observer_ != nullptr; }
  // Without a count, there is a row of values for each of `rows`.
  void show(const Node& node, std::string_view name, const float* values, int64_t columns, int64_t count = -1) const;

  struct Product {
    size_t weight;  // this and the bias are places among the node's inputs
    float* y;
    size_t bias = kNoInput;
  };
  // Multiplies each row of x by some of a node's matrices, as its adapter has them.
  void project(const Node& node, const float* x, std::initializer_list<Product> products,
               const Projector::RowMaker& make_row = {});

  const Graph& graph;
  ThreadPool& threads;
  const Kernels& kernels;
  Projector projector;
  std::vector<Row> rows;
  Scratch<float> inner;  // for one block at a time

 private:
  void add_adapters(const Node& node, const float* x, const Product& product);

  Observer* observer_;
  Adapters adapters_;
  std::vector<std::vector<float>> vectors_;  // by value: the constants of rank 1
  std::vector<Projector::Target> targets_;
  Scratch<float> low_rank_;
};

}  // namespace hexcast::cpu
