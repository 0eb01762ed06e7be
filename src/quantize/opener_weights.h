#pragma once

#include "base/progress.h"
#include "quantize/excerpt.h"

namespace hexcast {

// The matrices that must be taken from the 8-bit model `wide` for `narrow` to compute position 0 well, whose huge
// values its rounding never saw. Found by trial, on pieces of the passages.
std::vector<ValueId> find_opener_weights(const Graph& narrow, const Graph& wide, std::span<const Passage> passages,
                                         ThreadPool& threads, Reporter& reporter);

}  // namespace hexcast
