#pragma once

#include "backend/cpu/kernels/table.h"
#include "backend/cpu/kernels/vectors.h"

namespace hexcast::cpu {

// Float activations against weights of any type, read where they lie. One or two rows take dot products along the
// weights' rows. More rows pay for widening and transposing a small panel of the weights at a time.
template <class Isa>
class FloatKernels {
 public:
  static void multiply(const FloatProduct& product) {
    switch (product.w.dtype) {
      case DType::F16:
        return multiply_as<DType::F16>(product);
      case DType::BF16:
        return multiply_as<DType::BF16>(product);
      case DType::I8:
        return multiply_as<DType::I8>(product);
      case DType::I4:
        return multiply_as<DType::I4>(product);
      default:
        return multiply_as<DType::F32>(product);
    }
  }

 private:
  using V = Vectors<Isa>;
  using Floats = typename Isa::Floats;
  using Ints = typename Isa::Ints;
  using Words = typename Isa::Words;
  using Halves = typename Isa::Halves;
  static constexpr int64_t kLanes = Isa::kLanes;
  static constexpr int64_t kPanel = 2 * kLanes;
  static constexpr int64_t kPanelColumns = 256;
  static constexpr int kRows = Isa::kFloatRows;
  static constexpr int kDots = 4;

  template <DType Type>
  static constexpr int kBits = Type == DType::F32  ? 32
                               : Type == DType::I8 ? 8
                               : Type == DType::I4 ? 4
                                                   : 16;

  template <DType Type>
  static int64_t bytes_of(int64_t elements) {
    return (elements * kBits<Type> + 7) >> 3;
  }

  template <DType Type>
  static const std::byte* row_of(const MatrixView& w, int64_t row) {
    return static_cast<const std::byte*>(w.data) + V::fewer(row, w.rows - 1) * bytes_of<Type>(w.stride);
  }

  // A vector of neighbouring weights.
  template <DType Type>
  static Floats widen(const std::byte* from) {
    if constexpr (Type == DType::F32) {
      return V::load(from);
    } else if constexpr (Type == DType::F16) {
      return Isa::from_f16(V::template load<Halves>(from));
    } else if constexpr (Type == DType::BF16) {
      return reinterpret_cast<Floats>(Isa::extend_halves(V::template load<Halves>(from)) << 16);
    } else if constexpr (Type == DType::I8) {
      return __builtin_convertvector(Isa::extend_bytes(from), Floats);
    } else {
      uint32_t words[2] = {};
      std::memcpy(words, from, kLanes / 2);
      const auto lanes = reinterpret_cast<Words>(V::lane_numbers());
      const Words spread = lanes < 8 ? Words{} + words[0] : Words{} + words[1];
      return __builtin_convertvector(reinterpret_cast<Ints>(spread << (28 - lanes % 8 * 4)) >> 28, Floats);
    }
  }

  // One of the weights that each word holds.
  template <DType Type>
  static Floats widen_part(Words words, int part) {
    if constexpr (Type == DType::F32) {
      return reinterpret_cast<Floats>(words);
    } else if constexpr (Type == DType::F16) {
      return Isa::from_f16(__builtin_convertvector(words >> (16 * part), Halves));
    } else if constexpr (Type == DType::BF16) {
      return reinterpret_cast<Floats>(part == 0 ? words << 16 : words & 0xffff0000U);
    } else {
      constexpr int kSpare = 32 - kBits<Type>;
      return __builtin_convertvector(reinterpret_cast<Ints>(words << (kSpare - part * kBits<Type>)) >> kSpare, Floats);
    }
  }

  // Outputs `first`, `first + gap` and so on: rows far apart make long streams.
  template <DType Type>
  static void multiply_dots(const MatrixView& w, int64_t first, int64_t gap, const float* x, float* y) {
    const std::byte* rows[kDots];
    for (int i = 0; i < kDots; ++i) rows[i] = row_of<Type>(w, first + i * gap);
    constexpr int64_t kVectorBytes = kLanes * kBits<Type> / 8;
    Floats sums[2][kDots] = {};
    int64_t k = 0;
    int64_t byte = 0;
    for (; k + kPanel <= w.columns; k += kPanel, byte += 2 * kVectorBytes) {
#pragma GCC unroll 4
      for (int i = 0; i < kDots; ++i) {
        __builtin_prefetch(rows[i] + byte + kPrefetchBytes);
        sums[0][i] = Isa::fma(widen<Type>(rows[i] + byte), V::load(x + k), sums[0][i]);
        sums[1][i] = Isa::fma(widen<Type>(rows[i] + byte + kVectorBytes), V::load(x + k + kLanes), sums[1][i]);
      }
    }
    Floats totals[kDots];
    for (int i = 0; i < kDots; ++i) totals[i] = sums[0][i] + sums[1][i];
    for (int i = 0; i < kDots && first + i * gap < w.rows; ++i) {
      for (int64_t rest = k; rest < w.columns; rest += kLanes) {
        const int64_t count = V::fewer(kLanes, w.columns - rest);
        std::byte padded[sizeof(Floats)] = {};
        std::memcpy(padded, rows[i] + bytes_of<Type>(rest), static_cast<size_t>(bytes_of<Type>(count)));
        totals[i] = Isa::fma(widen<Type>(padded), V::load_some(x + rest, count), totals[i]);
      }
      y[first + i * gap] = V::sum_of(totals[i]) * (w.scales != nullptr ? w.scales[first + i * gap] : 1);
    }
  }

  template <DType Type>
  static void fill_panel(const MatrixView& w, int64_t output, int64_t column, int64_t columns, Floats (*panel)[2]) {
    constexpr int kParts = 32 / kBits<Type>;
    const int64_t stride = bytes_of<Type>(w.stride);
    const int64_t bytes = bytes_of<Type>(columns);
    for (int half = 0; half < 2; ++half, output += kLanes) {
      const std::byte* from = row_of<Type>(w, output) + bytes_of<Type>(column);
      const int64_t rows = w.rows - output;
      const bool scaled = w.scales != nullptr && rows > 0;
      const Floats scales = scaled ? V::load_some(w.scales + output, rows) : V::splat(1);
      for (int64_t byte = 0; byte < bytes; byte += 16) {
        Words words[4];
        V::transpose_some(from + byte, stride, rows, bytes - byte, words);
#pragma GCC unroll 32
        for (int i = 0; i < 4 * kParts; ++i) {
          panel[byte / 4 * kParts + i][half] = widen_part<Type>(words[i / kParts], i % kParts) * scales;
        }
      }
    }
  }

  struct Block {
    const Floats (*panel)[2];
    int64_t column;
    int64_t columns;
    int64_t output;
    // The next outputs' weights are fetched meanwhile, this many bytes for every four columns of a tile.
    const std::byte* ahead;
    int64_t pace;
  };

  template <int Rows>
  [[gnu::noinline]] static void multiply_tile(const FloatProduct& product, const Block& block, int64_t row) {
    if constexpr (Rows > 2) {
      if (product.rows - row <= Rows - 2) return multiply_tile<Rows - 2>(product, block, row);
    }
    const int64_t rows = V::fewer(Rows, product.rows - row);
    const int64_t y_stride = product.y_stride;
    float* y = product.y + row * y_stride + block.output;
    const float* x[Rows];
    for (int r = 0; r < Rows; ++r) {
      x[r] = product.x + (row + V::fewer(r, rows - 1)) * product.x_stride + block.column;
      __builtin_prefetch(y + V::fewer(r, rows - 1) * y_stride);
    }
    Floats sums[Rows][2] = {};
    const auto add_column = [&](int64_t k) __attribute__((always_inline)) {
#pragma GCC unroll 8
      for (int r = 0; r < Rows; ++r) {
        const Floats input = V::splat(x[r][k]);
        sums[r][0] = Isa::fma(block.panel[k][0], input, sums[r][0]);
        sums[r][1] = Isa::fma(block.panel[k][1], input, sums[r][1]);
      }
    };
    int64_t k = 0;
    for (const std::byte* ahead = block.ahead; k + 4 <= block.columns; k += 4, ahead += block.pace) {
      __builtin_prefetch(ahead, 0, 2);
#pragma GCC unroll 4
      for (int i = 0; i < 4; ++i) add_column(k + i);
    }
    for (; k < block.columns; ++k) add_column(k);
    const int64_t outputs = product.w.rows - block.output;
    const bool adding = block.column > 0;
    if (rows == Rows && outputs >= kPanel) {
#pragma GCC unroll 16
      for (int i = 0; i < 2 * Rows; ++i) {
        float* to = y + i / 2 * y_stride + i % 2 * kLanes;
        V::store(to, adding ? sums[i / 2][i % 2] + V::load(to) : sums[i / 2][i % 2]);
      }
      return;
    }
    float ragged[Rows][kPanel];
#pragma GCC unroll 16
    for (int i = 0; i < 2 * Rows; ++i) V::store(&ragged[i / 2][i % 2 * kLanes], sums[i / 2][i % 2]);
    store_ragged(ragged, rows, V::fewer(outputs, kPanel), adding, y, y_stride);
  }

  [[gnu::noinline]] static void store_ragged(const float (*sums)[kPanel], int64_t rows, int64_t outputs, bool adding,
                                             float* y, int64_t y_stride) {
    for (int64_t r = 0; r < rows; ++r, y += y_stride) {
      for (int64_t i = 0; i < outputs; ++i) y[i] = adding ? sums[r][i] + y[i] : sums[r][i];
    }
  }

  template <DType Type>
  static void multiply_as(const FloatProduct& product) {
    const MatrixView& w = product.w;
    if (product.rows <= 2 || w.columns == 0) {
      const int64_t gap = (w.rows + kDots - 1) / kDots;
      for (int64_t output = 0; output < gap; ++output) {
        for (int64_t row = 0; row < product.rows; ++row) {
          multiply_dots<Type>(w, output, gap, product.x + row * product.x_stride, product.y + row * product.y_stride);
        }
      }
      return;
    }
    Floats panel[kPanelColumns][2];
    const int64_t panel_bytes = kPanel * bytes_of<Type>(w.stride);
    const int64_t tiles = (product.rows + kRows - 1) / kRows;
    const int64_t pace = w.stride == w.columns ? V::fewer(64, 4 * panel_bytes / (tiles * w.columns) + 1) : 0;
    for (int64_t output = 0; output < w.rows; output += kPanel) {
      const std::byte* ahead = row_of<Type>(w, output) + panel_bytes;
      for (int64_t column = 0; column < w.columns; column += kPanelColumns) {
        const int64_t columns = V::fewer(kPanelColumns, w.columns - column);
        fill_panel<Type>(w, output, column, columns, panel);
        for (int64_t row = 0; row < product.rows; row += kRows, ahead += columns / 4 * pace) {
          multiply_tile<kRows>(product, {panel, column, columns, output, ahead, pace}, row);
        }
      }
    }
  }
};

}  // namespace hexcast::cpu
