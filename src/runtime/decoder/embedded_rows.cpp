#include "runtime/decoder/embedded_rows.h"

#include <numeric>

#include "base/error.h"

namespace hexcast {

std::shared_ptr<const EmbeddedRows> EmbeddingStore::add(std::vector<float> values, RowLayout layout,
                                                        const std::function<bool(const EmbeddedRows&)>& is_cached) {
  if (width_ == 0 || values.empty() || values.size() % (width_ * layout.parts) != 0)
    throw internal_error("embeddings do not have the decoder's width");
  std::erase_if(held_, [&](const auto& each) { return each.second.use_count() == 1 && !is_cached(*each.second); });
  for (const auto& [first, rows] : held_) {
    if (rows->layout == layout && rows->values == values) return rows;
  }
  std::vector<int32_t> keys(values.size() / width_ / layout.parts);
  if (lowest_key_ - std::ssize(keys) < INT32_MIN)
    throw Error("this model has no keys left for embeddings", "open it again");
  lowest_key_ -= static_cast<int32_t>(keys.size());
  std::iota(keys.begin(), keys.end(), lowest_key_);
  return held_[lowest_key_] =
             std::make_shared<const EmbeddedRows>(EmbeddedRows{std::move(values), layout, std::move(keys)});
}

const EmbeddedRows* EmbeddingStore::find(int32_t key) const {
  const auto after = held_.upper_bound(key);
  if (key >= 0 || after == held_.begin()) return nullptr;
  const EmbeddedRows& rows = *std::prev(after)->second;
  return key <= rows.keys.back() ? &rows : nullptr;
}

// A grid's rows all have the time of its first, and text goes on one past its longer side.
void EmbeddingStore::describe(Row& row, int32_t& rope_shift) const {
  row.rope_shift.fill(rope_shift);
  const EmbeddedRows* rows = find(row.token);
  if (rows == nullptr) return;
  const auto [parts, across, is_mutual] = rows->layout;
  const int32_t index = row.token - rows->keys.front(), left = rows->keys.back() - row.token;
  row.embedding = &rows->values[width_ * parts * index];
  row.additions = parts > 1 ? row.embedding + width_ : nullptr;
  row.sees_ahead = is_mutual ? left : 0;
  if (across == 0) return;
  const int32_t start = rope_shift - index;
  row.rope_shift = {start, start + index / across, start + index % across};
  if (left == 0) rope_shift = start + std::max(index / across, across - 1);
}

int32_t EmbeddingStore::rope_shift_after(std::span<const int32_t> text) const {
  int32_t shift = 0;
  for (const int32_t token : held_.empty() ? text.first(0) : text) {
    Row row{.token = token};
    if (token < 0) describe(row, shift);
  }
  return shift;
}

}  // namespace hexcast
