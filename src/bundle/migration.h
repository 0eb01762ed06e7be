#pragma once

#include <vector>

#include "base/json_fwd.h"
#include "bundle/bundle.h"

// All that hexcast knows of the released formats 1 to 4. Their other files are today's as they stand.
namespace hexcast {

// Gives a manifest the fields that its format lacks. What is damaged is left for the reader to refuse.
void migrate_manifest(Json& manifest);

// One of the user's calibration samples, with the float model's outputs.
struct HeldSample {
  size_t size = 0;
  std::vector<Tensor> inputs;
  std::vector<Tensor> outputs;
};
// Formats 3 and 4 kept a few in a network's reference outputs. They are copies, so the folder may then be replaced.
std::vector<HeldSample> held_samples(const Bundle& bundle);

}  // namespace hexcast
