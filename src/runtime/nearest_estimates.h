#pragma once

#include "base/progress.h"
#include "bundle/bundle.h"

// QNN estimates cycles for few chips, and for no phone's. Its compiler can say what the same graphs cost on the nearest
// of those.
namespace hexcast {

// Whether the target has no estimates, but a nearest chip: its `variants_from`.
bool borrows_estimates(const Target& target);

// The graph with that chip's estimates. It is compiled for them once, and they are kept in the user's cache.
CompiledGraph with_nearest_estimates(const Bundle& bundle, const Target& target, CompiledGraph graph,
                                     const fs::path& qnn, Reporter& reporter);

}  // namespace hexcast
