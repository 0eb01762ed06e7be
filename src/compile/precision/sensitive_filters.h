#pragma once

#include <vector>

#include "base/progress.h"
#include "compile/accuracy/tolerance.h"

namespace hexcast {

// Gives back the weights of `wider` to the filters whose rounding spoils an output, in every size that has them. All
// three have the same values. Returns the noise that is left, in the worst example.
// `calibrated` are further samples by size: the error may vary far more among samples than a few held-out ones show.
Noise restore_sensitive_filters(const std::vector<Graph>& exact, const std::vector<Graph>& wider,
                                std::vector<Graph>& rounded, const Examples& examples,
                                const std::vector<std::vector<Example>>& calibrated, const Tolerance& usual,
                                ThreadPool& threads, Reporter& reporter);

}  // namespace hexcast
