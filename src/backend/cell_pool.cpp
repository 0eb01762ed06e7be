#include "backend/cell_pool.h"

#include <algorithm>
#include <bit>

#include "base/error.h"

namespace hexcast {

bool CellPool::is_free(int32_t cell) const {
  return cell < capacity() && cells_[static_cast<size_t>(cell)].sequence == kFree;
}

int32_t CellPool::choose(int32_t sequence, int32_t position) const {
  // A new page is the lowest free one, which keeps the extent, and with it the NPU's graphs, short.
  for (int32_t next = position > 0 ? extent_ : 0; next > 0; --next) {
    const Cell& before = cells_[static_cast<size_t>(next - 1)];
    if (!before.belongs_to(sequence) || before.position != position - 1) continue;
    if (next % kPageCells != 0 && is_free(next)) return next;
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

void CellPool::mark_draft(int32_t cell, uint32_t bit, int32_t position) {
  Cell& held = cells_[static_cast<size_t>(cell)];
  held.draft_bit = bit;
  held.lag = held.position - position;
}

void CellPool::share(int32_t from, int32_t to, int32_t length) {
  if (std::max(from, to) >= kSharers) throw internal_error("too many sequences share the KV cache");
  for (Cell& cell : std::span(cells_).first(extent_)) {
    if (cell.belongs_to(from) && cell.position < length) cell.sharers |= uint64_t{1} << to;
  }
}

void CellPool::roll_back(int32_t sequence, int32_t position) {
  for (Cell& cell : std::span(cells_).first(extent_)) {
    if (!cell.belongs_to(sequence) || cell.position < position) continue;
    if (cell.sharers == 0) {
      cell = {};
      continue;
    }
    // If the owner leaves, a sharer takes its place.
    const int32_t no_longer_sharing = cell.sequence == sequence ? std::countr_zero(cell.sharers) : sequence;
    if (cell.sequence == sequence) cell.sequence = no_longer_sharing;
    cell.sharers &= ~(uint64_t{1} << no_longer_sharing);
  }
  while (extent_ > 0 && is_free(extent_ - 1)) --extent_;
}

void CellPool::find_earlier(const Row& row, std::span<int32_t> cells) const {
  std::ranges::fill(cells, kNoCell);
  int64_t missing = std::min<int64_t>(std::ssize(cells), row.position);
  // They lie just below the row's own cell, unless the sequence has moved to another page.
  for (int32_t step = 1; missing > 0; ++step) {
    if (step >= extent_) throw internal_error("a token's predecessor has no cell");
    const int32_t cell = row.cell >= step ? row.cell - step : row.cell - step + extent_;
    const Cell& held = cells_[static_cast<size_t>(cell)];
    const int32_t back = row.position - held.position;
    if (!held.belongs_to(row.sequence) || back < 1 || back > std::ssize(cells)) continue;
    cells[back - 1] = cell;
    --missing;
  }
}

std::vector<int32_t> CellPool::cells_of(int32_t sequence) const {
  std::vector<int32_t> found;
  for (int32_t cell = 0; cell < extent_; ++cell) {
    if (cells_[static_cast<size_t>(cell)].belongs_to(sequence)) found.push_back(cell);
  }
  std::ranges::sort(found, {}, [this](int32_t cell) { return position_in(cell); });
  return found;
}

int32_t CellPool::free_cells() const {
  const auto holes = std::ranges::count(std::span(cells_).first(extent_), kFree, &Cell::sequence);
  return capacity() - extent_ + static_cast<int32_t>(holes);
}

int32_t CellPool::pages_of(std::span<const int32_t> sequences) const {
  int32_t pages = 0;
  for (int32_t first = 0; first < extent_; first += kPageCells) {
    const Cell& cell = cells_[static_cast<size_t>(first)];
    pages += std::ranges::any_of(sequences, [&](int32_t sequence) { return cell.belongs_to(sequence); }) ? 1 : 0;
  }
  return pages;
}

}  // namespace hexcast
