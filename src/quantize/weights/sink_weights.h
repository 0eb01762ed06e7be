#pragma once

#include "base/progress.h"
#include "quantize/excerpt.h"

namespace hexcast {

// What to add to a sink's cell that `rounded` has computed. Deep in the model all sinks are nearly alike, and so are
// their errors, so this is the mean of those.
std::vector<float> sink_correction(const Graph& rounded, const Graph& eight_bit, std::vector<Passage> sinks,
                                   ThreadPool& threads);

// The matrices that must be taken from the 8-bit model `eight_bit` for `four_bit` to compute position 0 well
// with that correction: mostly those that make and cancel its huge values. Found by trial, on pieces of the passages.
std::vector<ValueId> find_sink_weights(const Graph& four_bit, const Graph& eight_bit, std::span<const Passage> passages,
                                       ThreadPool& threads, Reporter& reporter);

}  // namespace hexcast
