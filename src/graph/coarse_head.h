#pragma once

#include <optional>
#include <string_view>

#include "graph/graph.h"

namespace hexcast {

// The NPU's head: the 8-bit one less its mean row, at four bits. It only has to find the likeliest tokens, since the
// host computes their logits again. No node reads its two constants, which go by these names.
struct CoarseHead {
  static constexpr std::string_view kRows = "aux.coarse_head", kMeanRow = "aux.mean_head_row";
  static constexpr size_t kRescored = 256;

  const Weight* rows;
  const Weight* mean_row;
};

// None if the NPU runs the graph's own head.
std::optional<CoarseHead> coarse_head_of(const Graph& graph);

}  // namespace hexcast
