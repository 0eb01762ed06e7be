#include "import/rope.h"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace hexcast {

std::vector<float> Rope::frequencies(int64_t head_size) const {
  std::vector<float> result(static_cast<size_t>(head_size / 2));
  for (size_t pair = 0; pair < result.size(); ++pair) {
    const double plain = std::pow(theta, -static_cast<double>(pair) / static_cast<double>(result.size()));
    double kept = 0;
    if (ramp) {
      const double turns = ramp->original_context * plain / (2 * std::numbers::pi);
      kept = std::clamp((turns - ramp->low_turns) / (ramp->high_turns - ramp->low_turns), 0.0, 1.0);
    }
    result[pair] = static_cast<float>(std::lerp(plain / slowdown, plain, kept));
  }
  return result;
}

}  // namespace hexcast
