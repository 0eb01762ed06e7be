#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <functional>

#include "graph/tensor.h"

// Stands in for a conversion that SIMDe lacks.
template <class Result, class To, class From, class Source, class Convert>
Result convert_lanes(Source source, Convert convert) {
  std::array<To, sizeof(Result) / sizeof(To)> lanes{};
  std::ranges::transform(std::bit_cast<std::array<From, lanes.size()>>(source), lanes.begin(), convert);
  return std::bit_cast<Result>(lanes);
}
