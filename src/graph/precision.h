#pragma once

#include <cstdint>

namespace hexcast {

// The type in which the NPU holds activations. The numbers are stored in bundles.
enum class Precision : uint8_t { Half = 0, Fixed8 = 8, Fixed16 = 16 };

constexpr int bits_of(Precision precision) { return precision == Precision::Fixed8 ? 8 : 16; }

// How the CPU may round a Linear in a tensor graph. The numbers are stored in bundles.
enum class CpuPrecision : uint8_t {
  Float = 32,
  Int16 =
      16,    // both sides to 16 bits where that is quicker, which leaves about 70 dB; stored integers stay as they are
  Int8 = 8,  // float weights too go to 8 bits, with a scale for each output
};

}  // namespace hexcast
