#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <vector>

namespace hexcast {

// Rows that a decoder reads in place of tokens' embeddings, such as an encoder gives.
struct EmbeddedRows {
  std::vector<float> values;
  // One for each row, to stand in a text as tokens do. They are negative, and never serve other values, so the cache
  // of one picture cannot pass for another's.
  std::vector<int32_t> keys;
};

class EmbeddingStore {
 public:
  explicit EmbeddingStore(size_t width) : width_(width) {}

  // Values that it already holds keep their keys. It forgets those that no caller holds and that are not
  // cached.
  std::shared_ptr<const EmbeddedRows> add(std::vector<float> values,
                                          const std::function<bool(const EmbeddedRows&)>& is_cached);
  // Null for a token, and for a key that it does not hold.
  [[nodiscard]] const float* find(int32_t key) const;

 private:
  size_t width_;
  int32_t lowest_key_ = 0;
  std::map<int32_t, std::shared_ptr<const EmbeddedRows>> held_;  // by first key
};

}  // namespace hexcast
