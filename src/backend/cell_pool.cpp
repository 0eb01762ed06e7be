#include "backend/cell_pool.h"

#include <algorithm>

#include "base/error.h"

namespace hexcast {

bool CellPool::is_free(int32_t cell) const {
  return cell < capacity() && cells_[static_cast<size_t>(cell)].sequence == kFree;
}

int32_t CellPool::choose(int32_t sequence, int32_t position) const {
  for (int32_t next = position > 0 ? extent_ : 0; next > 0; --next) {
    const Cell& before = cells_[static_cast<size_t>(next - 1)];
    if (before.sequence != sequence || before.position != position - 1) continue;
    if (is_free(next)) return next;
    break;
  }
  for (const int32_t step : {kPageCells, 1}) {
    for (int32_t cell = 0; cell < capacity(); cell += step) {
      if (is_free(cell)) return cell;
    }
  }
  throw internal_error("the KV cache is full");
}

int32_t CellPool::claim(int32_t sequence, int32_t position) {
  const int32_t cell = choose(sequence, position);
  cells_[static_cast<size_t>(cell)] = {sequence, position};
  extent_ = std::max(extent_, cell + 1);
  return cell;
}

void CellPool::roll_back(int32_t sequence, int32_t position) {
  std::replace_if(
      cells_.begin(), cells_.begin() + extent_,
      [&](const Cell& cell) { return cell.sequence == sequence && cell.position >= position; }, Cell{});
  while (extent_ > 0 && is_free(extent_ - 1)) --extent_;
}

}  // namespace hexcast
