#pragma once

#include "compile/accuracy/tolerance.h"
#include "compile/calibration/examples.h"
#include "compile/target/chip_builder.h"

namespace hexcast {

// Places each size's nodes so that its outputs hold, chooses its variant, writes the context binaries, and measures
// them.
void design_network(const Compilation& compilation, const Component& component, const Examples& examples,
                    const Tolerance& tolerance, ChipBuilder& chip);

}  // namespace hexcast
