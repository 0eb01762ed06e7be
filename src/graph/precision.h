#pragma once

#include <cstdint>

namespace hexcast {

// The type in which the NPU holds activations. The numbers are stored in bundles.
enum class Precision : uint8_t { Half = 0, Fixed8 = 8, Fixed16 = 16 };

constexpr int bits_of(Precision precision) { return precision == Precision::Fixed8 ? 8 : 16; }

}  // namespace hexcast
