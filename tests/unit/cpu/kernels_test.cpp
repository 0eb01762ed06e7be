#include <numeric>

#include "backend/cpu/int16_gemm.h"
#include "backend/cpu/memory.h"
#include "base/error.h"
#include "cpu/support.h"

namespace hexcast::cpu {
namespace {

class Kernel : public EachKernel {};
INSTANTIATE_TEST_SUITE_P(All, Kernel, EachKernel::all(), EachKernel::name);

struct Size {
  int64_t rows, outputs, columns;
};

// Reads the first `columns` of each row of x and of w, which may have more.
Floats plain_product(const Floats& x, int64_t rows, const Weight& w, int64_t columns) {
  const Floats matrix = w.to_floats();
  const int64_t x_stride = std::ssize(x) / rows;
  Floats y;
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t output = 0; output < w.values.rows(); ++output) {
      const float* from = x.data() + row * x_stride;
      y.push_back(static_cast<float>(std::inner_product(from, from + columns, &matrix[output * w.values.columns()], 0.0,
                                                        std::plus(), std::multiplies<double>())));
    }
  }
  return y;
}

Floats integer_product(const IntegerKernels& kernels, const Floats& x, const Weight& weight) {
  const MatrixView w = view_of(weight);
  const int64_t rows = std::ssize(x) / w.columns;
  const int64_t padded = round_up(w.columns, kColumnBlock);
  const int64_t scales_per_row = 1 + 2 * blocks_in(w.columns, kScaleColumns);
  std::vector values(2 * round_up(rows, kRowBlock) * padded, std::byte{0x39});
  Floats row_scales(round_up(rows, kRowBlock) * scales_per_row, NAN);
  const QuantizedRows quantized{values.data(), row_scales.data(), rows, padded, scales_per_row};
  for (int64_t row = 0; row < rows; ++row) kernels.quantize(&x[row * w.columns], w.columns, quantized, row);

  Floats y(rows * w.rows, NAN);
  for (int64_t first = 0; first < w.rows; first += kOutputBlock) {
    const MatrixView block = rows_of(w, first, kOutputBlock);
    std::vector<std::byte> packed(kOutputBlock * padded * bits_of(w.dtype) / 8, std::byte{0x55});
    const PackedBlock planes{packed.data(), std::ssize(packed) / kPlanes};
    kernels.pack(block, padded, planes);
    Floats scales(block.scales, block.scales + block.rows);
    scales.resize(kOutputBlock);
    kernels.multiply({quantized, planes, w.dtype, scales.data(), block.rows, &y[first], w.rows});
  }
  return y;
}

struct Precision {
  IntegerKernels Kernels::* kernels;
  DType dtype;
  float from_plain;
  float from_rounded;
};

std::vector<Precision> precisions_of(const Kernels& kernels) {
  std::vector<Precision> precisions{{&Kernels::fine, DType::I8, 3e-4F, 3e-4F},
                                    {&Kernels::fine, DType::I4, 3e-4F, 3e-4F},
                                    {&Kernels::coarse, DType::I4, 0.04F, 2e-5F}};
  if (kernels.coarse_takes_i8) precisions.push_back({&Kernels::coarse, DType::I8, 0.04F, 2e-5F});
  return precisions;
}

// Coarse kernels all round like this.
Floats rounded_to_bytes(Floats x, int64_t columns) {
  for (auto row = x.begin(); row != x.end(); row += columns) {
    for (int64_t first = 0; first < columns; first += kScaleColumns) {
      const std::span stretch(row + first, row + std::min(first + kScaleColumns, columns));
      float peak = 0;
      for (const float value : stretch) peak = std::max(peak, std::abs(value));
      const float scale = peak / 127;
      for (float& value : stretch) value = std::nearbyint(value * (1 / scale)) * scale;
    }
  }
  return x;
}

TEST(KernelTable, PicksWhatThisProcessorShouldGet) {
  const char* expected = std::getenv("EXPECTED_KERNELS");
  if (expected == nullptr) GTEST_SKIP() << "only a run under qemu knows its processor";
  EXPECT_STREQ(best_kernels().name, expected);
}

TEST_P(Kernel, OnlyNeonMeetsI8WithCoarseActivations) {
  EXPECT_EQ(kernels().coarse_takes_i8, std::string_view(GetParam().name).starts_with("neon"));
}

TEST_P(Kernel, IntegerProductMatchesRoundedAndPlainOnRaggedShapes) {
  std::mt19937 random(1);
  std::vector<Size> sizes{{1, 1, 2}, {25, 65, 96}, {2, 33, 1030}, {1, 17, 258}, {7, 9, 160}};
  for (int64_t rows = 1; rows <= 13; ++rows) sizes.push_back({rows, 1 + 5 * rows, 2 + 6 * rows});
  for (const auto& [which, dtype, from_plain, from_rounded] : precisions_of(kernels())) {
    for (auto [rows, outputs, columns] : sizes) {
      if (dtype == DType::I8) columns -= rows % 2;
      SCOPED_TRACE(testing::Message() << name_of(dtype) << ' ' << rows << 'x' << outputs << 'x' << columns);
      const Weight w = random_matrix(random, dtype, outputs, columns);
      const Floats x = random_floats(random, rows * columns);
      const Floats y = integer_product(kernels().*which, x, w);
      EXPECT_LT(distance(y, plain_product(x, rows, w, columns)), from_plain);
      // Fine kernels round by rows on x86, and by stretches on ARM.
      const Floats rounded = which == &Kernels::coarse ? plain_product(rounded_to_bytes(x, columns), rows, w, columns)
                                                       : integer_product(kPortableKernels.fine, x, w);
      EXPECT_LT(distance(y, rounded), from_rounded);
      EXPECT_EQ(integer_product(kernels().*which, {x.end() - columns, x.end()}, w), Floats(y.end() - outputs, y.end()));
    }
  }
}

TEST_P(Kernel, IntegerSumsDoNotOverflow) {
  for (const Precision& precision : precisions_of(kernels())) {
    for (const int byte : precision.dtype == DType::I8 ? std::array{0x80, 0x7f} : std::array{0x88, 0x77}) {
      for (const int64_t columns : {2, 244, 512, 20000}) {
        const std::vector bytes(columns * bits_of(precision.dtype) / 8, static_cast<uint8_t>(byte));
        const Weight w{Tensor(precision.dtype, {1, columns}, bytes), Tensor(DType::F32, {1}, Floats{1})};
        for (const float value : {-1e30F, 1.F, 1e-20F}) {
          const Floats x(columns, value);
          const float y = integer_product(kernels().*precision.kernels, x, w)[0];
          EXPECT_NEAR(y / plain_product(x, 1, w, columns)[0], 1, 2e-3) << columns;
        }
      }
    }
  }
}

TEST_P(Kernel, IntegerProductKeepsOutliersZerosAndNansToTheirOwnRows) {
  std::mt19937 random(2);
  for (const Precision& precision : precisions_of(kernels())) {
    const Weight w = random_matrix(random, precision.dtype, 1, 64);
    Floats x = random_floats(random, 4 * 64);
    std::fill_n(x.begin(), 64, 0.F);
    x[64 + 5] = 1000;
    x[128 + 9] = NAN;
    const Floats y = integer_product(kernels().*precision.kernels, x, w);
    const Floats expected = plain_product(x, 4, w, 64);
    EXPECT_EQ(y[0], 0);
    EXPECT_NEAR(y[1], expected[1], 100 * precision.from_plain);
    EXPECT_TRUE(std::isnan(y[2]));
    EXPECT_NEAR(y[3], expected[3], precision.from_plain);
  }
}

TEST_P(Kernel, ACoarseOutlierSparesTheOtherStretchesOfItsRow) {
  Floats x(2 * kScaleColumns, 1);
  x[0] = 1000;
  std::vector<uint8_t> second_stretch(kScaleColumns / 2);
  second_stretch.resize(kScaleColumns, 0x11);
  const Weight w{Tensor(DType::I4, {1, 2 * kScaleColumns}, second_stretch), Tensor(DType::F32, {1}, Floats{1})};
  EXPECT_NEAR(integer_product(kernels().coarse, x, w)[0], kScaleColumns, 0.01);
}

TEST_P(Kernel, AttentionReadsTheNpusBytesAsItReadsFloats) {
  constexpr int64_t kCells = 37, kSize = 10, kSlack = kPageCells * kSize + kColumnBlock;
  std::mt19937 random(6);
  std::vector<std::byte> keys(kCells * kSize + kSlack);
  std::vector<std::byte> values(keys.size());
  for (auto* side : {&keys, &values}) std::ranges::generate(*side, [&] { return static_cast<std::byte>(random()); });
  const auto real = [](std::byte stored) { return static_cast<float>(stored) - 128; };
  Floats float_keys(3 * kPageCells * kSize);
  Floats float_values(3 * kPageCells * kColumnBlock);
  for (int64_t cell = 0; cell < kCells; ++cell) {
    for (int64_t i = 0; i < kSize; ++i) {
      float_keys[(cell / kPageCells * kSize + i) * kPageCells + cell % kPageCells] = real(keys[i * kCells + cell]);
      float_values[cell * kColumnBlock + i] = real(values[cell * kSize + i]);
    }
  }
  const Floats query = random_floats(random, kSize);
  const auto attend = [&](const CachedHead& head) {
    const std::array<uint16_t, 3> visible{0xfffd, 0xffff, 0x1f};
    const std::array pages{0, 1, 2};
    Floats sums(kColumnBlock);
    ScoreSummary summary{};
    kernels().attend({1,
                      {query.data()},
                      {visible.data()},
                      pages.data(),
                      3,
                      head,
                      kSize,
                      kColumnBlock,
                      0.01F,
                      sums.data(),
                      &summary});
    sums.resize(kSize);
    sums.push_back(summary.total_share);
    return sums;
  };
  const auto bytes = [](const Floats& floats) { return std::as_bytes(std::span(floats)).data(); };
  EXPECT_EQ(attend({DType::U8, keys.data(), values.data(), kCells}),
            attend({DType::F32, bytes(float_keys), bytes(float_values)}));
}

TEST_P(Kernel, FloatProductMatchesPlainOnRaggedShapesAndStrides) {
  std::mt19937 random(3);
  ThreadPool threads(2);
  std::vector<Size> sizes{{1, 1, 1}, {1, 37, 301}, {2, 6, 64}, {9, 34, 530}, {200, 3, 5}, {4, 3, 0}};
  for (int64_t rows = 3; rows <= 9; ++rows) sizes.push_back({rows, 9 * rows - 20, 7 * rows - 15});
  for (const DType dtype : {DType::F32, DType::F16, DType::BF16, DType::I8, DType::I4}) {
    for (const auto& [rows, outputs, columns] : sizes) {
      SCOPED_TRACE(testing::Message() << name_of(dtype) << ' ' << rows << 'x' << outputs << 'x' << columns);
      const int64_t spare = columns % 4 == 1 || columns == 0 ? 3 : 0;
      const Weight w = random_matrix(random, dtype, outputs, round_up(columns + spare, 2));
      const Floats x = random_floats(random, rows * (columns + spare));
      MatrixView view = view_of(w);
      view.columns = columns;
      Floats y(rows * (outputs + 1), -7);
      multiply_transposed(threads, kernels(), {x.data(), columns + spare, rows, view, y.data(), outputs + 1});
      Floats expected = plain_product(x, rows, w, columns);
      for (int64_t row = rows; row > 0; --row) expected.insert(expected.begin() + row * outputs, -7);
      EXPECT_LT(distance(y, expected), 1e-5);
    }
  }
}

TEST_P(Kernel, Int16GemmAddsWhatThePlainOneGives) {
  std::mt19937 random(5);
  ThreadPool threads(2);
  for (const auto& [rows, outputs, columns] : {Size{1, 1, 1}, {13, 37, 31}, {5, 300, 40}, {200, 3, 1030}}) {
    SCOPED_TRACE(testing::Message() << rows << 'x' << outputs << 'x' << columns);
    const Weight x = random_matrix(random, DType::F32, rows, columns);
    const Weight w = random_matrix(random, DType::F32, outputs, columns);
    Floats y(rows * outputs, 1);
    add_int16_gemm(threads, view_of(x), view_of(w), y.data(), outputs, Entries::All, &kernels());
    for (float& value : y) value -= 1;
    EXPECT_LT(distance(y, plain_product(x.to_floats(), rows, w, columns)), 2e-3);
  }
}

TEST_P(Kernel, Int16SumsDoNotOverflow) {
  ThreadPool threads(1);
  for (const float value : {-1e15F, 1.F, 1e-9F}) {
    const Weight x{Tensor(DType::F32, {1, 1500}, Floats(1500, value))};
    float y = 0;
    add_int16_gemm(threads, view_of(x), view_of(x), &y, 1, Entries::LowerTriangle, &kernels());
    EXPECT_NEAR(y / value / value, 1500, 2);
  }
}

TEST(FloatOps, RefusesAMatrixOfAnotherType) {
  ThreadPool threads(1);
  const int32_t w = 1;
  float value = 1;
  EXPECT_THROW(multiply_transposed(threads, &value, 1, 1, {&w, DType::I32, 1, 1, 1}, &value, 1), Error);
}

TEST_P(Kernel, ElementwiseOpsMatchTheirFormulas) {
  std::mt19937 random(4);
  for (const int64_t count : {1, 3, 16, 37, 1100}) {
    const Floats x = random_floats(random, count, 6);
    const Floats other = random_floats(random, count);
    Floats normed(count);
    Floats gated = x;
    Floats shares = x;
    Floats sigmoids = x;
    kernels().rms_norm(x.data(), other.data(), 0.5F, count, normed.data());
    kernels().gate(gated.data(), other.data(), count);
    kernels().softmax(shares.data(), count);
    kernels().sigmoid(sigmoids.data(), count);
    const double root = std::sqrt(std::inner_product(x.begin(), x.end(), x.begin(), 0.0) / count + 0.5);
    double total = 0;
    for (const double value : x) total += std::exp(value);
    for (int64_t i = 0; i < count; ++i) {
      const double power = std::exp(double{x[i]});
      ASSERT_NEAR(normed[i], x[i] / root * other[i], 1e-5);
      ASSERT_NEAR(gated[i], x[i] * power / (1 + power) * other[i], 2e-5);
      ASSERT_NEAR(shares[i] / (power / total), 1, 5e-6);
      ASSERT_NEAR(sigmoids[i] / (power / (1 + power)), 1, 1e-6);
    }
  }
}

TEST_P(Kernel, ElementwiseOpsBearExtremeValues) {
  Floats shares{-INFINITY, 1e30F, -1e30F, 1e30F, 0};
  kernels().softmax(shares.data(), 5);
  EXPECT_EQ(shares, (Floats{0, 0.5F, 0, 0.5F, 0}));

  Floats sigmoids{-1e30F, -200, 0, 200, INFINITY};
  kernels().sigmoid(sigmoids.data(), 5);
  EXPECT_LT(distance(sigmoids, Floats{0, 0, 0.5F, 1, 1}), 1e-30);

  Floats grid{-INFINITY, -0.8F, 0.25F, 0.75F, 0.26F, 4194304.5F, 1e30F};
  kernels().round_to_grid(grid.data(), 7, 0.5F, -3, 1e7F);
  EXPECT_EQ(grid, (Floats{-1.5F, -1, 0, 1, 0.5F, 4194304.5F, 5e6F}));

  const Floats wide{1e9F, -INFINITY, NAN, 1.00049F, 1e-7F};
  std::vector<uint16_t> halves(5);
  kernels().narrow(wide.data(), 5, halves.data());
  EXPECT_EQ(halves, (std::vector<uint16_t>{0x7bff, 0xfbff, 0xfbff, 0x3c01, 2}));
}

}  // namespace
}  // namespace hexcast::cpu
