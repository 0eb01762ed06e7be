#pragma once

#include "backend/cpu/kernels/panels.h"

namespace hexcast::cpu {

// 16-bit activations against 8-bit or 4-bit weights, summed exactly in 32 bits.
//
// A word of weights has its even columns in its low half and the odd ones in its high half, so that two shifts bring
// out a pair as 16-bit numbers. Activations lie as [tile][step][row][column], with one scale a row.
template <class Isa>
class PairKernels {
 public:
  static void pack(const MatrixView& w, int64_t padded_columns, PackedBlock packed) {
    if (w.dtype == DType::I8) {
      return P::template pack<8>(w, padded_columns, packed, [](Words words) { return P::swap_middle_bytes(words); });
    }
    P::template pack<4>(w, padded_columns, packed,
                        [](Words words) { return P::swap_middle_bytes(P::swap_middle_nibbles(words)); });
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
    int16_t* out =
        reinterpret_cast<int16_t*>(into.values) + row / kRows * kRows * into.padded_columns + row % kRows * kStep;
    const int64_t height = P::template tile_height<kRows>(into.rows - row / kRows * kRows);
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
  using P = Panels<Isa>;
  using Floats = typename Isa::Floats;
  using Words = typename Isa::Words;
  using Shorts = typename Isa::Shorts;
  static constexpr int64_t kLanes = Isa::kLanes;
  static constexpr int kRows = Isa::kIntegerRows;
  static constexpr int64_t kStep = P::kStep;

  template <int Bits>
  static Shorts column_pair(const std::byte* words, int pair) {
    const auto raised = V::template load<typename Isa::UnsignedShorts>(words) << (16 - Bits - pair * Bits);
    return reinterpret_cast<Shorts>(raised) >> (16 - Bits);
  }

  template <int Bits, int Rows>
  [[gnu::noinline]] static void multiply_tile(const IntegerProduct& product, int64_t row, int64_t output) {
    constexpr int kPairsPerWord = 16 / Bits;
    // A lone row has too few sums to hide the latency of adding to them.
    constexpr int kChains = Rows == 1 ? 2 : 1;
    const int64_t columns = product.x.padded_columns;
    const int64_t plane_stride = product.weights.plane_stride;
    const std::byte* panel = P::template start_of<Bits>(product, output);
    const int16_t* x = reinterpret_cast<const int16_t*>(product.x.values) + row * columns;
    const int64_t rows = V::fewer(Rows, product.x.rows - row);
    P::prefetch_results(product, row, rows, output);

    Words sums[kChains * Rows][2] = {};
    const auto add = [&](const std::byte* w) __attribute__((always_inline)) {
#pragma GCC unroll 4
      for (int pair = 0; pair < kStep / 2; ++pair) {
        // Has the words read again: to keep them for the next pair, the compiler would spill sums.
        asm("" : "+r"(w));
        const std::byte* words = w + pair / kPairsPerWord * P::kOutputs * 4;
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
      x += Rows * kStep;
    };
    P::template for_each_step<Bits, Rows == 1>(panel, plane_stride, columns, add);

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
    P::template for_each_tile<kRows>(
        product, [&]<int Rows>(int64_t row, int64_t output) { multiply_tile<Bits, Rows>(product, row, output); });
  }
};

}  // namespace hexcast::cpu
