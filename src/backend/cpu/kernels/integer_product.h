#pragma once

#include "backend/cpu/kernels/table.h"
#include "backend/cpu/kernels/vectors.h"

namespace hexcast::cpu {

// 16-bit activations against 8-bit or 4-bit weights, summed exactly in 32 bits.
//
// A step is eight columns, and steps go to the planes in turn. A panel holds two vectors of outputs, as
// [step][word][output]. A 32-bit word has 4 or 8 neighbouring columns: the even ones in its low half and the odd ones
// in its high half, so that two shifts bring out a pair as 16-bit numbers. Activations lie as
// [tile][step][row][column].
template <class Isa>
class IntegerKernels {
 public:
  static void pack(const MatrixView& w, int64_t padded_columns, PackedBlock packed) {
    w.dtype == DType::I8 ? pack_block<8>(w, padded_columns, packed) : pack_block<4>(w, padded_columns, packed);
  }

  static void quantize(const float* x, int64_t columns, const QuantizedRows& into, int64_t row) {
    Floats peak{};
    Floats total{};
    for (int64_t i = 0; i < columns; i += kLanes) {
      const Floats size = V::abs(V::load_some(x + i, columns - i));
      peak = V::max(peak, size);
      total += size;
    }
    // Rounding at most doubles a value and a weight is at most 2^7, so a total of under 2^23 cannot overflow a sum.
    const float fits_values = V::max_of(peak) / 32767 + 1e-30F;
    const float fits_sums = V::sum_of(total) / 8e6F;
    const float scale = fits_values > fits_sums ? fits_values : fits_sums;
    into.scales[row] = scale;

    const Floats inverse = V::splat(1 / scale);
    int16_t* out = into.values + row / kRows * kRows * into.padded_columns + row % kRows * kStep;
    const int64_t height = tile_height(into.rows - row / kRows * kRows);
    constexpr int64_t kAtOnce = kLanes < kStep ? kLanes : kStep;
    for (int64_t i = 0, end = into.padded_columns; i < end; i += kLanes) {
      const Floats rounded = (i < columns ? V::load_some(x + i, columns - i) : Floats{}) * inverse + V::kRounder;
      int16_t whole[kLanes];
      V::store(whole, __builtin_convertvector(reinterpret_cast<Words>(rounded), typename Isa::Halves));
      for (int64_t lane = 0; lane < kLanes; lane += kAtOnce) {
        const int64_t column = i + lane;
        std::memcpy(out + column / kStep * kStep * height + column % kStep, whole + lane, kAtOnce * sizeof(int16_t));
      }
    }
  }

  static void multiply(const IntegerProduct& product) {
    product.dtype == DType::I8 ? multiply_block<8>(product) : multiply_block<4>(product);
  }

 private:
  using V = Vectors<Isa>;
  using Floats = typename Isa::Floats;
  using Words = typename Isa::Words;
  using Shorts = typename Isa::Shorts;
  static constexpr int64_t kLanes = Isa::kLanes;
  static constexpr int64_t kPanel = 2 * kLanes;
  static constexpr int kRows = Isa::kIntegerRows;
  static constexpr int64_t kStep = 8;
  static_assert(kOutputBlock % kPanel == 0 && kRowBlock % kRows == 0 && kColumnBlock == kPlanes * kStep);

  static int64_t tile_height(int64_t rows_left) {
    constexpr int64_t kThird = kRows / 3;
    return rows_left == 1 ? 1 : V::fewer(kRows, (rows_left + kThird - 1) / kThird * kThird);
  }

  // Exchanges the bits under `mask` with those `distance` above them.
  static Words swap_bits(Words words, uint32_t mask, int distance) {
    const Words differing = (words ^ (words >> distance)) & mask;
    return words ^ differing ^ (differing << distance);
  }

  template <int Bits>
  static void pack_block(const MatrixView& w, int64_t padded_columns, PackedBlock packed) {
    const int64_t stride = w.stride * Bits / 8;
    const int64_t bytes = w.columns * Bits / 8;
    const int64_t padded_bytes = padded_columns * Bits / 8;
    for (int64_t first = 0; first < kOutputBlock; first += kLanes) {
      const std::byte* from = static_cast<const std::byte*>(w.data) + V::fewer(first, w.rows - 1) * stride;
      std::byte* panel = packed.data + first / kPanel * kPanel * padded_bytes / kPlanes + first % kPanel * 4;
      for (int64_t byte = 0; byte < padded_bytes; byte += 16) {
        Words words[4];
        V::transpose_some(from + V::fewer(byte, bytes), stride, w.rows - first, bytes - byte, words);
        for (int i = 0; i < 4; ++i) {
          constexpr int kStepWords = Bits / 4;
          const int64_t step = (byte / 4 + i) / kStepWords;
          const int64_t word = step / kPlanes * kStepWords + i % kStepWords;
          const Words nibbles = Bits == 4 ? swap_bits(words[i], 0x00f000f0, 4) : words[i];
          V::store(panel + step % kPlanes * packed.plane_stride + word * kPanel * 4, swap_bits(nibbles, 0xff00, 8));
        }
      }
    }
  }

  template <int Bits>
  static Shorts column_pair(const std::byte* words, int pair) {
    const auto raised = V::template load<typename Isa::UnsignedShorts>(words) << (16 - Bits - pair * Bits);
    return reinterpret_cast<Shorts>(raised) >> (16 - Bits);
  }

  template <int Bits, int Rows>
  [[gnu::noinline]] static void multiply_tile(const IntegerProduct& product, int64_t row, int64_t output) {
    constexpr int kPairsPerWord = 16 / Bits;
    constexpr int64_t kStepBytes = kPanel * kStep * Bits / 8;
    // A lone row has too few sums to hide the latency of adding to them.
    constexpr int kChains = Rows == 1 ? 2 : 1;
    const int64_t columns = product.x.padded_columns;
    const int64_t plane_stride = product.weights.plane_stride;
    const std::byte* panel = product.weights.data + output * columns * Bits / 8 / kPlanes;
    const int16_t* x = product.x.values + row * columns;
    const int64_t rows = V::fewer(Rows, product.x.rows - row);
    for (int64_t r = 0; r < rows; ++r) {
      const float* y = product.y + (row + r) * product.y_stride + output;
      for (int64_t i = 0; i < kPanel; i += 16) __builtin_prefetch(y + i, 1);
    }

    Words sums[kChains * Rows][2] = {};
#pragma GCC unroll 1
    for (size_t step = 0; step < static_cast<size_t>(columns / kStep); ++step, x += Rows * kStep) {
      const std::byte* w = panel + step % kPlanes * plane_stride + step / kPlanes * kStepBytes;
      for (int64_t line = 0; line < kStepBytes; line += 64) __builtin_prefetch(w + kPrefetchBytes + line);
#pragma GCC unroll 4
      for (int pair = 0; pair < kStep / 2; ++pair) {
        // Has the words read again: to keep them for the next pair, the compiler would spill sums.
        asm("" : "+r"(w));
        const std::byte* words = w + pair / kPairsPerWord * kPanel * 4;
        const Shorts left = column_pair<Bits>(words, pair % kPairsPerWord);
        const Shorts right = column_pair<Bits>(words + kLanes * 4, pair % kPairsPerWord);
#pragma GCC unroll 12
        for (int r = 0; r < Rows; ++r) {
          const auto inputs = reinterpret_cast<Shorts>(Words{} + V::template load<uint32_t>(x + r * kStep + 2 * pair));
          Words(&sum)[2] = sums[pair % kChains * Rows + r];
          sum[0] = Isa::add_pair_products(sum[0], left, inputs);
          sum[1] = Isa::add_pair_products(sum[1], right, inputs);
        }
      }
    }

    Words totals[Rows][2];
#pragma GCC unroll 24
    for (int i = 0; i < 2 * Rows; ++i) {
      totals[i / 2][i % 2] = sums[i / 2][i % 2] + (kChains == 2 ? sums[kChains - 1][i % 2] : Words{});
    }
    store_tile(product, totals, row, rows, output);
  }

  [[gnu::noinline]] static void store_tile(const IntegerProduct& product, const Words (*totals)[2], int64_t row,
                                           int64_t rows, int64_t output) {
    for (int half = 0; half < 2 && output < product.outputs; ++half, output += kLanes) {
      const Floats scales = V::load(product.scales + output);
      const int64_t count = product.outputs - output;
      const int64_t stride = product.y_stride;
      const float* row_scales = product.x.scales + row;
      float* y = product.y + row * stride + output;
      for (int64_t r = 0; r < rows; ++r) {
        const auto total = __builtin_convertvector(reinterpret_cast<typename Isa::Ints>(totals[r][half]), Floats);
        V::store_some(y + r * stride, total * row_scales[r] * scales, count);
      }
    }
  }

  template <int Bits>
  static void multiply_block(const IntegerProduct& product) {
    for (int64_t row = 0; row < product.x.rows; row += kRows) {
      const int64_t height = tile_height(product.x.rows - row);
      for (int64_t output = 0; output < product.outputs; output += kPanel) {
        if (height == 1) {
          multiply_tile<Bits, 1>(product, row, output);
        } else if (height == kRows / 3) {
          multiply_tile<Bits, kRows / 3>(product, row, output);
        } else if (height == 2 * kRows / 3) {
          multiply_tile<Bits, 2 * kRows / 3>(product, row, output);
        } else {
          multiply_tile<Bits, kRows>(product, row, output);
        }
      }
    }
  }
};

}  // namespace hexcast::cpu
