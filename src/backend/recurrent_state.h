#pragma once

#include <map>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "backend/decoder.h"
#include "graph/graph.h"

namespace hexcast {

// What a sequence's DeltaNet layers hold after one of its tokens. Their matrices are megabytes, so only a checkpoint
// has them; each token since then is a link back to it. States never change, so sequences and snapshots share them.
struct RecurrentState {
  Decoder::State previous;  // null for a checkpoint, and for a sequence's first token
  Row row;
  std::vector<float> checkpoint;  // by layer: each head's matrix, then the convolutions' last inputs, oldest first
  // The token's BlockState, by layer. Empty if the NPU ran it, and the token must then be replayed.
  std::vector<float> record;

  [[nodiscard]] bool needs_replay() const { return checkpoint.empty() && record.empty(); }
};

// One layer's place in those two lists.
struct RecurrentLayer {
  [[nodiscard]] int64_t matrices_size() const { return layout.value_heads * layout.matrix_size(); }
  [[nodiscard]] int64_t checkpoint_size() const { return matrices_size() + (layout.taps - 1) * layout.channels(); }
  // Within the layer's part of a record, after the convolutions' inputs.
  [[nodiscard]] int64_t keys() const { return layout.channels(); }
  [[nodiscard]] int64_t updates() const { return keys() + layout.widths()[1]; }
  [[nodiscard]] int64_t decays() const { return updates() + layout.widths()[2]; }
  [[nodiscard]] int64_t record_size() const { return decays() + layout.value_heads; }

  DeltaLayout layout;
  int64_t in_checkpoint;
  int64_t in_record;
  int64_t in_cell;
};

// A state's checkpoint, or null for the empty one, and the links since then, oldest first.
struct Lineage {
  explicit Lineage(const Decoder::State& state);

  const RecurrentState* start = nullptr;
  std::vector<const RecurrentState*> links;
};

// The state of every sequence, which the CPU and the NPU may both advance.
class RecurrentStates {
 public:
  explicit RecurrentStates(const Graph& graph);

  [[nodiscard]] bool empty() const { return layers_.empty(); }
  // In the order of their nodes.
  [[nodiscard]] const std::vector<RecurrentLayer>& layers() const { return layers_; }
  [[nodiscard]] int64_t checkpoint_size() const {
    return layers_.back().in_checkpoint + layers_.back().checkpoint_size();
  }
  [[nodiscard]] int64_t record_size() const { return layers_.back().in_record + layers_.back().record_size(); }

  // As Decoder::write_cell and its reverse, for the cell of a position 0.
  void write_cell(int32_t cell, std::span<const float> states);
  void read_cell(int32_t cell, std::span<float> states) const;

  // Returns `rows` with those in front that each sequence must replay, and sets the sequences back to before them.
  std::vector<Row> with_replays(std::span<const Row> rows, const CellPool& pool);
  [[nodiscard]] Decoder::State before(const Row& row) { return row.position == 0 ? nullptr : current_[row.sequence]; }
  // Makes it the state of its row's sequence.
  void advance(RecurrentState state) { advance(std::make_shared<const RecurrentState>(std::move(state))); }
  void advance(const Decoder::State& state);
  // The checkpoint that equals a state whose links all have records.
  [[nodiscard]] std::vector<float> folded(const Decoder::State& state) const;

  std::vector<Decoder::State> take_saved() { return std::exchange(saved_, {}); }
  void restore(int32_t sequence, const Decoder::State& state) { current_[sequence] = state; }

 private:
  std::vector<RecurrentLayer> layers_;
  std::map<int32_t, Decoder::State> current_;       // by sequence
  std::map<int32_t, Decoder::State> first_tokens_;  // by cell, until position 1 runs
  std::vector<Decoder::State> saved_;
};

}  // namespace hexcast
