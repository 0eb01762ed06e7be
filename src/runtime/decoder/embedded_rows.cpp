#include "runtime/decoder/embedded_rows.h"

#include <numeric>

#include "base/error.h"

namespace hexcast {

std::shared_ptr<const EmbeddedRows> EmbeddingStore::add(std::vector<float> values,
                                                        const std::function<bool(const EmbeddedRows&)>& is_cached) {
  if (width_ == 0 || values.empty() || values.size() % width_ != 0)
    throw internal_error("embeddings do not have the decoder's width");
  std::erase_if(held_, [&](const auto& each) { return each.second.use_count() == 1 && !is_cached(*each.second); });
  for (const auto& [first, rows] : held_) {
    if (rows->values == values) return rows;
  }
  std::vector<int32_t> keys(values.size() / width_);
  if (lowest_key_ - std::ssize(keys) < INT32_MIN)
    throw Error("this model has no keys left for embeddings", "open it again");
  lowest_key_ -= static_cast<int32_t>(keys.size());
  std::iota(keys.begin(), keys.end(), lowest_key_);
  return held_[lowest_key_] = std::make_shared<const EmbeddedRows>(EmbeddedRows{std::move(values), std::move(keys)});
}

const float* EmbeddingStore::find(int32_t key) const {
  const auto after = held_.upper_bound(key);
  if (key >= 0 || after == held_.begin()) return nullptr;
  const auto& [first, rows] = *std::prev(after);
  const auto row = static_cast<size_t>(key - first);
  return row < rows->keys.size() ? &rows->values[row * width_] : nullptr;
}

}  // namespace hexcast
