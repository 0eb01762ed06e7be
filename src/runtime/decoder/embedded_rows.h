#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <vector>

#include "backend/cell_pool.h"

namespace hexcast {

// How the rows of one picture stand to each other.
struct RowLayout {
  int32_t parts = 1;       // of each row: its embedding, and then its additions
  int32_t grid_width = 0;  // for M-RoPE; 0 if they count on as tokens do
  bool is_mutual = false;  // they all see each other

  bool operator==(const RowLayout&) const = default;
};

// Rows that a decoder reads in place of tokens' embeddings, such as an encoder gives.
struct EmbeddedRows {
  std::vector<float> values;
  RowLayout layout;
  // One for each row, to stand in a text as tokens do. They are negative, and never serve other values, so the cache
  // of one picture cannot pass for another's.
  std::vector<int32_t> keys;
};

class EmbeddingStore {
 public:
  explicit EmbeddingStore(size_t width) : width_(width) {}

  // Values that it already holds keep their keys. It forgets those that no caller holds and that are not
  // cached.
  std::shared_ptr<const EmbeddedRows> add(std::vector<float> values, RowLayout layout,
                                          const std::function<bool(const EmbeddedRows&)>& is_cached);
  // Null for a token, and for a key that it does not hold.
  [[nodiscard]] const EmbeddedRows* find(int32_t key) const;
  // Fills in all that follows from the row's token. `rope_shift` is that of the text before it, and then after it.
  void describe(Row& row, int32_t& rope_shift) const;
  [[nodiscard]] int32_t rope_shift_after(std::span<const int32_t> text) const;

 private:
  size_t width_;
  int32_t lowest_key_ = 0;
  std::map<int32_t, std::shared_ptr<const EmbeddedRows>> held_;  // by first key
};

}  // namespace hexcast
