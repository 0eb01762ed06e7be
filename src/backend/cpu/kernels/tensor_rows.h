#pragma once

#include "backend/cpu/kernels/tensor_vectors.h"

namespace hexcast::cpu {

// Norms, softmaxes and reductions.
template <class Isa>
class RowKernels {
 public:
  [[gnu::flatten]] static void normalize(const Norm& norm, const float* x, int64_t rows, int64_t columns, float* y) {
    const float* const gain = norm.gain;
    const float* const bias = norm.bias;
    const double share = 1 / static_cast<double>(columns);
    for (int64_t row = 0; row < rows; ++row, x += columns, y += columns) {
      const auto load = [=](int64_t i, int64_t count) { return Isa::load_part(x + i, count); };
      const float mean = norm.centred ? static_cast<float>(sum(columns, load) * share) : 0;
      const double squares = sum(columns, [=](int64_t i, int64_t count) {
        const Floats gaps = V::padded(load(i, count) - mean, count, 0);
        return gaps * gaps;
      });
      const float factor = 1 / __builtin_sqrtf(static_cast<float>(squares * share) + norm.epsilon);
      V::for_each_vector(columns, [=](int64_t i, int64_t count) {
        const Floats gains = gain != nullptr ? Isa::load_part(gain + i, count) : V::splat(1);
        const Floats normed = (load(i, count) - mean) * factor;
        Isa::store_part(y + i, Isa::fma(normed, gains, V::load_optional(bias, i, count)), count);
      });
    }
  }

  [[gnu::flatten]] static void softmax(const float* x, float scale, Strided mask, int64_t rows, int64_t columns,
                                       float* y) {
    // Each pass takes several rows, so that one row's wait for its total overlaps the next row's work.
    constexpr int64_t kRows = 8;
    float found[kRows];
    for (int64_t first = 0; first < rows; first += kRows) {
      const int64_t end = V::fewer(rows, first + kRows);
      for (int64_t row = first; row < end; ++row) {
        Floats top = V::splat(-kInfinity);
        V::for_each_vector(columns, [&](int64_t i, int64_t count) {
          const Floats hiding = V::load_optional(mask.data, row * mask.row_stride + i, count);
          const Floats scores = Isa::fma(Isa::load_part(x + row * columns + i, count), V::splat(scale), hiding);
          Isa::store_part(y + row * columns + i, scores, count);
          top = V::max(V::padded(scores, count, -kInfinity), top);
        });
        found[row - first] = V::max_of(top);
      }
      for (int64_t row = first; row < end; ++row) {
        const double total = sum(columns, [at = y + row * columns, top = found[row - first]](int64_t i, int64_t count) {
          const Floats probabilities = V::exp(Isa::load_part(at + i, count) - top);
          Isa::store_part(at + i, probabilities, count);
          return V::padded(probabilities, count, 0);
        });
        found[row - first] = 1 / static_cast<float>(total);
      }
      for (int64_t row = first; row < end; ++row) {
        V::for_each_vector(columns, [at = y + row * columns, factor = found[row - first]](int64_t i, int64_t count) {
          Isa::store_part(at + i, Isa::load_part(at + i, count) * factor, count);
        });
      }
    }
  }

  [[gnu::flatten]] static void dot_rows(const float* x, Strided m, int64_t rows, int64_t columns, float* y) {
    for (int64_t row = 0; row < rows; ++row) {
      Floats total{};
      V::for_each_vector(columns, [&, at = m.data + row * m.row_stride](int64_t i, int64_t count) {
        __builtin_prefetch(at + i + kAhead);
        total = Isa::fma(Isa::load_part(x + i, count), Isa::load_part(at + i, count), total);
      });
      y[row] = V::sum_of(total);
    }
  }

  [[gnu::flatten]] static void mix_rows(const float* x, Strided m, int64_t rows, int64_t columns, float* y) {
    // So few rows stay in the nearest cache while each vector of columns goes down them.
    constexpr int64_t kRows = 8;
    for (int64_t first = 0; first < rows; first += kRows) {
      V::for_each_vector(columns, [&](int64_t i, int64_t count) {
        Floats total = first == 0 ? Floats{} : Isa::load_part(y + i, count);
        for (int64_t row = first; row < V::fewer(rows, first + kRows); ++row) {
          const float* at = m.data + row * m.row_stride + i;
          __builtin_prefetch(at + kAhead);
          total = Isa::fma(V::splat(x[row]), Isa::load_part(at, count), total);
        }
        Isa::store_part(y + i, total, count);
      });
    }
  }

  static void fold_rows(Fold fold, const float* x, int64_t rows, int64_t columns, float factor, float* y) {
    for (int64_t row = 0; row < rows; ++row, x += columns) {
      const auto load = [=](int64_t i, int64_t count) { return Isa::load_part(x + i, count); };
      y[row] = fold == Fold::Sum   ? static_cast<float>(sum(columns, load) * factor)
               : fold == Fold::Max ? extreme(x, columns, 1) * factor
                                   : extreme(x, columns, -1) * factor;
    }
  }

  static void fold_columns(Fold fold, Strided x, int64_t rows, int64_t columns, float factor, float* y) {
    fold == Fold::Sum   ? fold_columns_as<Fold::Sum>(x, rows, columns, factor, y)
    : fold == Fold::Max ? fold_columns_as<Fold::Max>(x, rows, columns, factor, y)
                        : fold_columns_as<Fold::Min>(x, rows, columns, factor, y);
  }

 private:
  using V = TensorVectors<Isa>;
  using Floats = typename Isa::Floats;
  static constexpr int64_t kLanes = Isa::kLanes;
  // Long sums are taken in runs of this many terms, or the last ones would be lost against the total.
  static constexpr int64_t kRun = 128;
  static constexpr int64_t kAhead = 1024;  // of a prefetch, in floats

  // Of terms(first, count), which gives zeros past `count`.
  template <class Terms>
  static double sum(int64_t columns, const Terms& terms) {
    double total = 0;
    for (int64_t first = 0; first < columns; first += kRun * kLanes) {
      Floats run{};
      V::for_each_vector(V::fewer(kRun * kLanes, columns - first),
                         [&](int64_t i, int64_t count) { run += terms(first + i, count); });
      total += V::sum_of(run);
    }
    return total;
  }

  // The greatest, or with a sign of -1 the least.
  static float extreme(const float* x, int64_t columns, float sign) {
    Floats top = V::splat(-kInfinity);
    V::for_each_vector(columns, [&](int64_t i, int64_t count) {
      top = V::greater(top, V::padded(Isa::load_part(x + i, count) * sign, count, -kInfinity));
    });
    for (int lane = 0; lane < kLanes; ++lane) {
      if (__builtin_isnan(top[lane])) return top[lane];
    }
    return V::max_of(top) * sign;
  }

  template <Fold How>
  static void fold_columns_as(Strided x, int64_t rows, int64_t columns, float factor, float* y) {
    const Floats start = V::splat(V::template kStart<How>);
    for (int64_t first = 0; first < rows; first += kRun) {
      const int64_t end = V::fewer(rows, first + kRun);
      for (int64_t i = 0; i < columns; i += kLanes) {
        Floats run = start;
        for (int64_t row = first; row < end; ++row) {
          run = V::template fold<How>(run, Isa::load_part(x.data + row * x.row_stride + i, columns - i));
        }
        if (first > 0) run = V::template fold<How>(run, Isa::load_part(y + i, columns - i));
        Isa::store_part(y + i, end == rows ? run * factor : run, columns - i);
      }
    }
  }
};

}  // namespace hexcast::cpu
