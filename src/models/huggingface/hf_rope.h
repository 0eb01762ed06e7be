#pragma once

#include "base/settings.h"
#include "models/decoder_builder.h"

namespace hexcast {

// Where a config.json's rope settings differ from family to family.
enum class RopeDialect : uint8_t {
  Plain,
  Partial,  // may turn a part of each head
  Phi,      // may do so too, and has older names for longrope
  Gemma,    // windowed layers have a rope of their own
};

// Sets the ropes of a decoder whose head_size and max_context are known, and lowers max_context to what they cover.
void read_hf_ropes(const Settings& file, RopeDialect dialect, DecoderConfig& decoder);

}  // namespace hexcast
