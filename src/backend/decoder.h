#pragma once

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "backend/cell_pool.h"
#include "backend/top_tokens.h"
#include "base/error.h"

namespace hexcast {

struct RecurrentState;
class RecurrentStates;

namespace cpu {

class HistoryCache;
class KvCache;

// One for each node with that kind of state, in order.
struct Caches {
  std::vector<std::shared_ptr<KvCache>> keys_and_values;
  std::vector<std::shared_ptr<HistoryCache>> histories;
  std::shared_ptr<RecurrentStates> recurrent;  // one for all
};

}  // namespace cpu

struct CellMove {
  int32_t from;
  int32_t to;
};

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

  // Copies cells, in order, to keep the accepted path of a tree of drafts.
  virtual void move_cells(std::span<const CellMove> /*moves*/) {
    throw internal_error("this decoder takes no tree of drafts");
  }

  // For the host to read and write the cells that `pool` has given out, until the next call. None if it cannot.
  virtual std::optional<cpu::Caches> caches_for(const CellPool& /*pool*/) { return std::nullopt; }

  // Most drafts are rejected. A decoder may therefore hold back their logits until the next call; their rows then do
  // not want output. These two give nothing for a draft that could not be computed well.
  [[nodiscard]] virtual bool defers_drafts() const { return false; }
  virtual bool read_draft(const Row& /*row*/, std::span<float> /*logits*/) { return false; }
  // Roughly, the largest first, until the next such question.
  virtual std::span<Candidate> likeliest_after(const Row& /*draft*/, size_t /*count*/) { return {}; }

  // A decoder may give exact logits only for the likeliest tokens. This gives those of others, for the sequence's row
  // that was last read, at `position`; false if they were exact already.
  virtual bool rescore(int32_t /*sequence*/, int32_t /*position*/, std::span<Candidate> /*candidates*/) {
    return false;
  }

  // A recurrent state sums up a whole sequence, so it cannot be cut back as cells can. A decoder that has one saves it
  // after each row that asks, and gives those of the last call here, in order.
  using State = std::shared_ptr<const RecurrentState>;
  [[nodiscard]] virtual bool is_recurrent() const { return false; }
  virtual std::vector<State> take_saved_states() { return {}; }
  // Null for the state of an empty sequence.
  virtual void restore_state(int32_t /*sequence*/, const State& /*state*/) {}
};

}  // namespace hexcast
