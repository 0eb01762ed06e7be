#pragma once

#include <span>
#include <vector>

#include "backend/decoder.h"
#include "graph/graph.h"

// Past the context, a conversation keeps its start and drops its oldest turns. The cells after those move up, and are
// not computed again, so they still bear traces of what was dropped.
namespace hexcast {

// The tokens that a text has lost from its middle.
struct Gap {
  // Empty unless `after` is `before` without one run of tokens, and has no picture.
  static Gap between(std::span<const int32_t> before, std::span<const int32_t> after);
  // The text as it was.
  [[nodiscard]] std::vector<int32_t> restored(std::span<const int32_t> after) const;

  size_t first = 0;
  std::vector<int32_t> tokens;
  // They stand for all that the text has lost, without this gap and with it. Cells that have moved serve only texts
  // with the same key.
  uint64_t earlier_key = 0;
  uint64_t key = 0;
};

// Copies cells, which may overlap. The keys of all but the first `staying` are rotated back by `distance` positions.
void shift_cells(const Graph& graph, const cpu::Caches& caches, std::span<const CellMove> moves, size_t staying,
                 size_t distance);

}  // namespace hexcast
