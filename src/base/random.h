#pragma once

#include <cstdint>
#include <random>

namespace hexcast {

// The standard fixes this engine's output but not its distributions', so seeded work draws through here.
class Random {
 public:
  explicit Random(uint64_t seed) : engine_(seed) {}

  // From 0 up to, but not including, 1.
  double uniform() { return static_cast<double>(engine_() >> 11) * 0x1p-53; }
  int64_t below(int64_t count) { return static_cast<int64_t>(uniform() * static_cast<double>(count)); }

 private:
  std::mt19937_64 engine_;
};

}  // namespace hexcast
