#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "graph/ops.h"

namespace hexcast {

// One token of a call.
struct Row {
  int32_t token = 0;  // or, below 0, the key of `embedding`: rows with the same key are the same
  int32_t position = 0;
  int32_t sequence = 0;
  bool wants_output = false;
  int32_t cell = 0;                  // where its state goes, from CellPool::claim
  const float* embedding = nullptr;  // enters the residual stream in place of a token's
  bool saves_state = false;          // see Decoder::take_saved_states
  // Of a draft token: its own bit and its ancestors' among the sequence's drafts, which are the only ones that it sees.
  uint32_t lineage = 0;
  // What M-RoPE adds to the position, for a time, a row and a column. Text after a picture has one number thrice.
  std::array<int32_t, 3> rope_shift{};
  int32_t sees_ahead = 0;            // the rest of its picture, which must be in the same call
  const float* additions = nullptr;  // rows of the stream's width; see addition_of
  int32_t adapter = 0;               // see Adapters
  bool is_replayed = false;          // it runs again for a recurrent state's sake, and its cell is kept

  [[nodiscard]] bool is_draft() const { return lineage != 0; }
};

// Says which token each cell of the KV cache holds. The keys and values themselves are the back end's.
class CellPool {
 public:
  // Sequences grow a page at a time, so that attention can pass over other sequences' pages.
  static constexpr int32_t kPageCells = 16;
  // Sequences below this number can share cells.
  static constexpr int32_t kSharers = 64;
  static constexpr int32_t kNoCell = -1;

  explicit CellPool(int32_t capacity) : cells_(static_cast<size_t>(capacity)) {}

  // Takes a free cell, which there must be. A lone sequence gets cell i for position i.
  int32_t claim(int32_t sequence, int32_t position);
  // Makes a cell that of a draft with this bit, at its true position. A tree's drafts are claimed as if they followed
  // each other, and until `settle` they are rolled back by those positions.
  void mark_draft(int32_t cell, uint32_t bit, int32_t position);
  // It then holds the token at the position for which it was claimed.
  void settle(int32_t cell) { mark_draft(cell, 0, position_in(cell)); }
  // Lets an empty sequence see the first `length` cells of another as its own.
  void share(int32_t from, int32_t to, int32_t length);
  // Takes a sequence's cells from `position` on away from it, and frees those that no other shares.
  void roll_back(int32_t sequence, int32_t position);

  // A row sees its own sequence up to and including itself: the last `window` positions of it.
  [[nodiscard]] bool visible(const Row& row, int32_t cell, int32_t window = kNoWindow) const {
    const Cell& held = cells_[static_cast<size_t>(cell)];
    const bool precedes =
        held.draft_bit != 0 ? (held.draft_bit & row.lineage) != 0 : held.position <= row.position + row.sees_ahead;
    return held.belongs_to(row.sequence) && precedes && row.position - (held.position - held.lag) < window;
  }
  // The cells of the tokens before a row, the nearest first. A place before the sequence's start gets kNoCell.
  void find_earlier(const Row& row, std::span<int32_t> cells) const;
  // By position. The sequence must have no drafts.
  [[nodiscard]] std::vector<int32_t> cells_of(int32_t sequence) const;
  [[nodiscard]] int32_t position_in(int32_t cell) const { return cells_[static_cast<size_t>(cell)].position; }
  [[nodiscard]] int32_t capacity() const { return static_cast<int32_t>(cells_.size()); }
  // One past the last cell in use.
  [[nodiscard]] int32_t extent() const { return extent_; }
  [[nodiscard]] int32_t free_cells() const;
  // The pages whose first cell belongs to one of these sequences.
  [[nodiscard]] int32_t pages_of(std::span<const int32_t> sequences) const;

 private:
  static constexpr int32_t kFree = -1;
  struct Cell {
    int32_t sequence = kFree;
    int32_t position = 0;
    uint64_t sharers = 0;  // a bit for each further sequence
    uint32_t draft_bit = 0;
    int32_t lag = 0;  // of a draft's true position

    [[nodiscard]] bool belongs_to(int32_t owner) const {
      return sequence == owner || (owner < kSharers && (sharers >> owner & 1U) != 0);
    }
  };

  [[nodiscard]] bool is_free(int32_t cell) const;
  [[nodiscard]] int32_t choose(int32_t sequence, int32_t position) const;

  std::vector<Cell> cells_;
  int32_t extent_ = 0;
};

}  // namespace hexcast
