#pragma once

#include <memory>
#include <span>
#include <vector>

#include "backend/cell_pool.h"

namespace hexcast {

// A language model's graph on one device, with the contents of its KV cache.
class Decoder {
 public:
  virtual ~Decoder() = default;

  // Runs any number of rows, whose cells `pool` has already given them. A sequence's rows stand together, in the order
  // of their positions. `outputs` gets the graph's result for each row that wants it, in order.
  virtual void forward(std::span<const Row> rows, const CellPool& pool, std::span<float> outputs) = 0;

  // Fills a cell from outside, with each layer's BlockState in turn. Attention's is the keys of every head after RoPE,
  // then the values.
  virtual void write_cell(int32_t cell, std::span<const float> states) = 0;

  // A recurrent state sums up a whole sequence, so it cannot be cut back as cells can. A decoder that has one saves it
  // after each row that asks, and gives those of the last call here, in order.
  using State = std::shared_ptr<const std::vector<float>>;
  [[nodiscard]] virtual bool is_recurrent() const { return false; }
  virtual std::vector<State> take_saved_states() { return {}; }
  // Null for the state of an empty sequence.
  virtual void restore_state(int32_t /*sequence*/, const State& /*state*/) {}
};

}  // namespace hexcast
