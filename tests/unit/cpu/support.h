#pragma once

#include <gtest/gtest.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <random>
#include <vector>

#include "backend/cpu/kernels/table.h"

namespace hexcast::cpu {

extern const Kernels kEmulatedAvxVnniKernels;
extern const Kernels kEmulatedAvx512VnniKernels;

using Floats = std::vector<float>;

// Runs a test once for each row of the kernel table, and for the VNNI kernels in emulation.
class EachKernel : public testing::TestWithParam<KernelChoice> {
 public:
  static auto all() {
    std::vector<KernelChoice> choices(kernel_table().begin(), kernel_table().end());
#ifdef __x86_64__
    choices.push_back({"avx_vnni_emulated", [] { return true; }, &kEmulatedAvxVnniKernels});
    choices.push_back({"avx512_vnni_emulated", [] { return true; }, &kEmulatedAvx512VnniKernels});
#endif
    return testing::ValuesIn(choices);
  }
  static std::string name(const testing::TestParamInfo<KernelChoice>& info) { return info.param.name; }

 protected:
  void SetUp() override {
    if (!GetParam().supported()) GTEST_SKIP() << "this CPU cannot run " << GetParam().name;
  }
  static const Kernels& kernels() { return *GetParam().kernels; }
};

inline Floats random_floats(std::mt19937& random, int64_t count, float deviation = 1) {
  Floats values(static_cast<size_t>(count));
  std::normal_distribution<float> normal(0, deviation);
  for (float& value : values) value = normal(random);
  return values;
}

// Its products with a row of unit variance have about unit variance.
inline Weight random_matrix(std::mt19937& random, DType dtype, int64_t rows, int64_t columns) {
  const float deviation = 1 / std::sqrt(static_cast<float>(columns));
  if (dtype == DType::I8 || dtype == DType::I4) {
    std::vector<uint8_t> bytes(static_cast<size_t>(rows * columns * bits_of(dtype) / 8));
    for (uint8_t& byte : bytes) byte = static_cast<uint8_t>(random());
    Floats scales = random_floats(random, rows, 0.2F);
    for (float& scale : scales) scale = (1 + scale) * deviation / (dtype == DType::I8 ? 74 : 4.6F);
    return {Tensor(dtype, {rows, columns}, bytes), Tensor(DType::F32, {rows}, scales)};
  }
  const Floats values = random_floats(random, rows * columns, deviation);
  if (dtype == DType::F32) return {Tensor(dtype, {rows, columns}, values)};
  std::vector<uint16_t> halves(values.size());
  std::ranges::transform(values, halves.begin(), [&](float value) {
    return dtype == DType::F16 ? to_f16(value) : static_cast<uint16_t>(std::bit_cast<uint32_t>(value) >> 16);
  });
  return {Tensor(dtype, {rows, columns}, halves)};
}

// The largest difference; infinite where the sizes differ or a NaN stands.
inline float distance(std::span<const float> a, std::span<const float> b) {
  if (a.size() != b.size()) return INFINITY;
  float largest = 0;
  for (size_t i = 0; i < a.size(); ++i) {
    if (std::isnan(a[i] - b[i])) return INFINITY;
    largest = std::max(largest, std::abs(a[i] - b[i]));
  }
  return largest;
}

}  // namespace hexcast::cpu
