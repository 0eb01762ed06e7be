#include <gtest/gtest.h>

#include <Eigen/Core>
#include <algorithm>

#include "base/error.h"
#include "graph/rotation.h"
#include "quantize/support.h"
#include "quantize/weights/gptq.h"

namespace hexcast {
namespace {

using Dense = Eigen::Matrix<float, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;

Dense dense(const Matrix& matrix) { return Eigen::Map<const Dense>(matrix.values.data(), matrix.rows, matrix.columns); }

float distance(const Dense& actual, const Dense& expected) { return (actual - expected).norm() / expected.norm(); }

class Rounding : public testing::Test {
 protected:
  // A few loud directions, over a little noise.
  Matrix correlated_inputs(int64_t tokens, int64_t columns) {
    Matrix x = project(noise(random, tokens, 12), noise(random, columns, 12), threads);
    add_scaled(x, noise(random, tokens, columns), 0.5F);
    return x;
  }

  Weight gptq(const Matrix& x, const Matrix& weights, DType dtype = DType::I4, const Matrix* pull = nullptr) {
    return Gptq(correlate(x, x, threads), x.rows, threads).round(weights, dtype, pull);
  }

  double output_error(const Matrix& x, const Matrix& rounded, const Matrix& weights) {
    return relative_error(project(x, rounded, threads).values, project(x, weights, threads).values);
  }

  std::mt19937 random{1};
  ThreadPool threads{2};
};

Matrix round_to_nearest(Matrix weights) {
  for (int64_t r = 0; r < weights.rows; ++r) {
    const auto [least, greatest] = std::ranges::minmax(weights.row(r));
    const float step = std::max(least / -8, greatest / 7);
    for (float& value : weights.row(r)) value = std::round(value / step) * step;
  }
  return weights;
}

TEST(Rotation, IsOrthogonalAndSpreadsEveryValue) {
  for (const int64_t size : {1, 2, 7, 64, 96, 150}) {
    Matrix matrix(size, size);
    for (int64_t i = 0; i < size; ++i) matrix.row(i)[i] = 1;
    Rotation(size, 1).apply(matrix.values);
    const Dense rotation = dense(matrix);
    EXPECT_LT(distance(rotation.lazyProduct(rotation.transpose()), Dense::Identity(size, size)), 1e-5) << size;
    EXPECT_LT(rotation.cwiseAbs().maxCoeff(), 1.42 / std::sqrt(size)) << size;
  }
}

TEST_F(Rounding, BlockedAlgebraAgreesWithEigen) {
  for (const int64_t size : {1, 63, 64, 201}) {
    const Matrix x = noise(random, 1100, size);
    const Matrix y = noise(random, 1100, 5);
    EXPECT_LT(distance(dense(correlate(y, x, threads)), dense(y).transpose().lazyProduct(dense(x))), 5e-4) << size;
    Matrix factor = correlate(x, x, threads);
    const Dense hessian = dense(factor);
    EXPECT_LT(distance(hessian, dense(x).transpose().lazyProduct(dense(x))), 2e-4) << size;

    ASSERT_TRUE(factorize(factor, threads));
    const Dense lower = dense(factor).triangularView<Eigen::Lower>();
    const Dense upper = dense(factor).triangularView<Eigen::Upper>();
    EXPECT_LT(distance(lower.lazyProduct(upper), hessian), 1e-5) << size;
    const Matrix wanted = noise(random, 70, size);
    Matrix solved = wanted;
    solve_rows(solved, factor, threads);
    EXPECT_LT(distance(dense(solved).lazyProduct(upper), dense(wanted)), 1e-5) << size;
  }
}

TEST_F(Rounding, AnIndefiniteMatrixHasNoFactor) {
  Matrix matrix(2, 2);
  matrix.values = {1, 2, 2, 1};
  EXPECT_FALSE(factorize(matrix, threads));
}

TEST_F(Rounding, GptqBeatsRoundingToNearestOnCorrelatedInputs) {
  for (const int64_t columns : {62, 128, 202}) {
    const Matrix x = correlated_inputs(900, columns);
    const Matrix weights = noise(random, 37, columns);
    const Weight rounded = gptq(x, weights);
    EXPECT_EQ(rounded.values.dtype(), DType::I4);
    EXPECT_LT(output_error(x, to_matrix(rounded), weights), 0.5 * output_error(x, round_to_nearest(weights), weights))
        << columns;
  }
}

TEST_F(Rounding, LongRowsShareAStretchThatStillBeatsRoundingToNearest) {
  const Matrix x = correlated_inputs(300, 2048);
  const Matrix weights = noise(random, 5, 2048);
  EXPECT_LT(output_error(x, to_matrix(gptq(x, weights)), weights),
            0.5 * output_error(x, round_to_nearest(weights), weights));
}

TEST_F(Rounding, ClippingHelpsEvenWhereInputsAreUnrelated) {
  const Matrix x = noise(random, 2000, 256);
  const Matrix weights = noise(random, 32, 256);
  EXPECT_LT(output_error(x, to_matrix(gptq(x, weights)), weights),
            0.93 * output_error(x, round_to_nearest(weights), weights));
}

TEST_F(Rounding, APullMovesTheOutputs) {
  const Matrix x = noise(random, 1000, 131);
  const Matrix weights = noise(random, 20, 131);
  const Matrix change = noise(random, 20, 131, 0.1F);
  const Matrix pull = correlate(project(x, change, threads), x, threads);
  Matrix wanted = weights;
  add_scaled(wanted, change, 1);
  EXPECT_LT(output_error(x, to_matrix(gptq(x, weights, DType::I8, &pull)), wanted), 0.015);
  EXPECT_GT(output_error(x, to_matrix(gptq(x, weights, DType::I8)), wanted), 0.08);
}

TEST_F(Rounding, DegenerateSamplesStillGiveWeightsNearTheOriginal) {
  Matrix dead_channels = noise(random, 300, 96);
  std::vector<float> alive(96, 1);
  std::fill_n(alive.begin() + 10, 40, 0.0F);
  scale_columns(dead_channels, alive);
  Matrix weights = noise(random, 9, 96);
  std::ranges::fill(weights.row(3), 0.0F);
  for (const Matrix& x :
       {dead_channels, noise(random, 2, 96), Matrix(5, 96), Matrix(0, 96), noise(random, 50, 96, 1e-3F, 1e4F)}) {
    const Weight rounded = gptq(x, weights);
    EXPECT_LT(relative_error(rounded.to_floats(), weights.values), 0.2) << x.rows;
    EXPECT_GT(std::ranges::min(rounded.scales.as<float>()), 0);
    for (const float factor : column_factors(weights, correlate(x, x, threads))) EXPECT_TRUE(std::isnormal(factor));
  }
}

TEST_F(Rounding, AnOverflowInTheSampleIsAnError) {
  Matrix x = noise(random, 10, 8);
  x.values[5] = INFINITY;
  EXPECT_THROW(gptq(x, noise(random, 2, 8)), Error);
}

TEST_F(Rounding, TheResultDoesNotDependOnTheThreads) {
  const Matrix x = correlated_inputs(500, 150);
  const Matrix weights = noise(random, 50, 150);
  ThreadPool alone(1);
  EXPECT_EQ(Gptq(correlate(x, x, alone), x.rows, alone).round(weights, DType::I4).to_floats(),
            gptq(x, weights).to_floats());
}

}  // namespace
}  // namespace hexcast
