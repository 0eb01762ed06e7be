#pragma once

#include <span>

#include "backend/cell_pool.h"

namespace hexcast {

// A language model's graph on one device, with the contents of its KV cache.
class Decoder {
 public:
  virtual ~Decoder() = default;

  // Runs any number of rows, whose cells `pool` has already given them, in the order of their positions within
  // each sequence. `outputs` gets the graph's result for each row that wants it, in order.
  virtual void forward(std::span<const Row> rows, const CellPool& pool, std::span<float> outputs) = 0;

  // Fills a cell from outside. For each attention node in turn: the turned keys of every head, then the values.
  virtual void write_cell(int32_t cell, std::span<const float> keys_and_values) = 0;
};

}  // namespace hexcast
