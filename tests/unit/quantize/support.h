#pragma once

#include <cmath>
#include <random>

#include "quantize/linear_algebra.h"

namespace hexcast {

inline Matrix noise(std::mt19937& random, int64_t rows, int64_t columns, float deviation = 1, float mean = 0) {
  Matrix matrix(rows, columns);
  std::normal_distribution<float> normal(mean, deviation);
  for (float& value : matrix.values) value = normal(random);
  return matrix;
}

// The length of the difference over that of `expected`. Not a number if either holds one.
inline double relative_error(std::span<const float> actual, std::span<const float> expected) {
  if (actual.size() != expected.size()) return INFINITY;
  double error = 0;
  double size = 0;
  for (size_t i = 0; i < actual.size(); ++i) {
    error += std::pow(static_cast<double>(actual[i]) - expected[i], 2);
    size += std::pow(static_cast<double>(expected[i]), 2);
  }
  return std::sqrt(error / size);
}

}  // namespace hexcast
