#pragma once

#include <cstdint>
#include <vector>

namespace hexcast {

// A voice that babbles in no language, at Recording::kRate. The seed sets its pitch, pace, loudness and background.
std::vector<float> make_sound(size_t samples, uint64_t seed);

}  // namespace hexcast
