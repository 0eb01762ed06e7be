#include "models/rope.h"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace hexcast {
namespace {

constexpr double kTurn = 2 * std::numbers::pi;

// The share of its speed that YaRN leaves to a pair.
double kept_by_yarn(const Rope::Yarn& yarn, double theta, double pair, double pairs) {
  const auto pair_with = [&](double turns) {
    return pairs * std::log(yarn.ramp.original_context / (turns * kTurn)) / std::log(theta);
  };
  const double fast = pair_with(yarn.ramp.high_turns);
  const double slow = pair_with(yarn.ramp.low_turns);
  const double first = std::max(yarn.whole_pairs ? std::floor(fast) : fast, 0.0);
  const double last = std::min(yarn.whole_pairs ? std::ceil(slow) : slow, 2 * pairs - 1);
  if (first == last) return pair <= first ? 1 : 0;
  return 1 - std::clamp((pair - first) / (last - first), 0.0, 1.0);
}

}  // namespace

std::vector<float> Rope::frequencies(int64_t head_size) const {
  std::vector<float> result(static_cast<size_t>(head_size / 2));
  const auto pairs = static_cast<size_t>(rotary_dims_of(head_size) / 2);
  for (size_t pair = 0; pair < static_cast<size_t>(turning_share * static_cast<double>(pairs)); ++pair) {
    const double plain = std::pow(theta, -static_cast<double>(pair) / static_cast<double>(pairs));
    double kept = 0;
    if (ramp) {
      const double turns = ramp->original_context * plain / kTurn;
      kept = std::clamp((turns - ramp->low_turns) / (ramp->high_turns - ramp->low_turns), 0.0, 1.0);
    }
    if (yarn) kept = kept_by_yarn(*yarn, theta, static_cast<double>(pair), static_cast<double>(pairs));
    const double own_slowdown = pair_slowdowns.empty() ? 1 : pair_slowdowns.at(pair);
    result.at(pair) = static_cast<float>(std::lerp(plain / slowdown, plain, kept) / own_slowdown);
  }
  return result;
}

}  // namespace hexcast
