#pragma once

#include "compile/target/chip_builder.h"

namespace hexcast {

// Gives each of a decoder's planned graphs its variant, by trials of a few of its layers, and drops the sizes that gain
// nothing.
void choose_decoder_variants(ChipBuilder& chip, Reporter& reporter);

}  // namespace hexcast
