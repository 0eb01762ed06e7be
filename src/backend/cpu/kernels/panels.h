#pragma once

#include "backend/cpu/kernels/table.h"
#include "backend/cpu/kernels/vectors.h"

namespace hexcast::cpu {

// The layout and the tiling that the integer products share.
//
// A step is eight columns, and steps go to the planes in turn. A panel holds two vectors of outputs, as
// [step][word][output], where a 32-bit word has 4 or 8 neighbouring columns in an order of the product's choosing.
template <class Isa>
struct Panels {
  using V = Vectors<Isa>;
  using Words = typename Isa::Words;
  static constexpr int64_t kLanes = Isa::kLanes;
  static constexpr int64_t kOutputs = 2 * kLanes;
  static constexpr int64_t kStep = 8;
  template <int Bits>
  static constexpr int64_t kStepBytes = kOutputs * kStep * Bits / 8;
  static_assert(kOutputBlock % kOutputs == 0 && kColumnBlock == kPlanes * kStep);

  // Exchanges the bits under `mask` with those `distance` above them.
  static Words swap_bits(Words words, uint32_t mask, int distance) {
    const Words differing = (words ^ (words >> distance)) & mask;
    return words ^ differing ^ (differing << distance);
  }
  static Words swap_middle_bytes(Words words) { return swap_bits(words, 0xff00, 8); }
  static Words swap_middle_nibbles(Words words) { return swap_bits(words, 0x00f000f0, 4); }

  template <int Bits, class Arrange>
  static void pack(const MatrixView& w, int64_t padded_columns, PackedBlock packed, Arrange arrange) {
    const int64_t stride = w.stride * Bits / 8;
    const int64_t bytes = w.columns * Bits / 8;
    const int64_t padded_bytes = padded_columns * Bits / 8;
    for (int64_t first = 0; first < kOutputBlock; first += kLanes) {
      const std::byte* from = static_cast<const std::byte*>(w.data) + V::fewer(first, w.rows - 1) * stride;
      std::byte* panel = packed.data + first / kOutputs * kOutputs * padded_bytes / kPlanes + first % kOutputs * 4;
      for (int64_t byte = 0; byte < padded_bytes; byte += 16) {
        // Rows that are read side by side defeat the hardware's prefetcher, so the next ones are fetched in order.
        for (int64_t line = 0; line < 16 * kLanes; line += 64) {
          __builtin_prefetch(from + (stride + byte) * kLanes + line, 0, 2);
        }
        Words words[4];
        V::transpose_some(from + V::fewer(byte, bytes), stride, w.rows - first, bytes - byte, words);
        for (int i = 0; i < 4; ++i) {
          constexpr int kStepWords = Bits / 4;
          const int64_t step = (byte / 4 + i) / kStepWords;
          const int64_t word = step / kPlanes * kStepWords + i % kStepWords;
          V::store(panel + step % kPlanes * packed.plane_stride + word * kOutputs * 4, arrange(words[i]));
        }
      }
    }
  }

  template <int Bits>
  static const std::byte* start_of(const IntegerProduct& product, int64_t output) {
    return product.weights.data + output * product.x.padded_columns * Bits / 8 / kPlanes;
  }

  // Calls add(weights) for the steps of so many columns. Where a step is short, a loop's own work would show, so one
  // round then takes a step from every plane.
  template <int Bits, bool Short, class Add>
  [[gnu::always_inline]] static void for_each_step(const std::byte*& panel, int64_t plane_stride, int64_t columns,
                                                   Add add) {
    const auto take = [&](const std::byte* w) __attribute__((always_inline)) {
      for (int64_t line = 0; line < kStepBytes<Bits>; line += 64) {
        __builtin_prefetch(w + kPrefetchBytes + line, 0, 2);
        // With a few rows, the arithmetic still waits for weights unless they are also brought into the first level.
        if constexpr (requires { Isa::kNearPrefetchBytes; }) __builtin_prefetch(w + Isa::kNearPrefetchBytes + line);
      }
      add(w);
    };
    if constexpr (Short) {
#pragma GCC unroll 1
      for (int64_t column = 0; column < columns; column += kColumnBlock, panel += kStepBytes<Bits>) {
#pragma GCC unroll 4
        for (int64_t plane = 0; plane < kPlanes; ++plane) take(panel + plane * plane_stride);
      }
    } else {
      const size_t steps = static_cast<size_t>(columns) / kStep;
#pragma GCC unroll 1
      for (size_t step = 0; step < steps; ++step) {
        take(panel + step % kPlanes * plane_stride + step / kPlanes * kStepBytes<Bits>);
      }
      panel += steps / kPlanes * kStepBytes<Bits>;
    }
  }

  static void prefetch_results(const IntegerProduct& product, int64_t row, int64_t rows, int64_t output) {
    for (int64_t r = 0; r < rows; ++r) {
      const float* y = product.y + (row + r) * product.y_stride + output;
      for (int64_t i = 0; i < kOutputs; i += 16) __builtin_prefetch(y + i, 1);
    }
  }

  // A tile has one row, or one to three thirds of `Rows`.
  template <int Rows>
  static int64_t tile_height(int64_t rows_left) {
    static_assert(kRowBlock % Rows == 0 && Rows % 3 == 0);
    constexpr int64_t kThird = Rows / 3;
    return rows_left == 1 ? 1 : V::fewer(Rows, (rows_left + kThird - 1) / kThird * kThird);
  }

  // Calls tile<Height>(row, output).
  template <int Rows, class Tile>
  static void for_each_tile(const IntegerProduct& product, Tile tile) {
    for (int64_t row = 0; row < product.x.rows; row += Rows) {
      const int64_t height = tile_height<Rows>(product.x.rows - row);
      for (int64_t output = 0; output < product.outputs; output += kOutputs) {
        if (height == 1) {
          tile.template operator()<1>(row, output);
        } else if (height == Rows / 3) {
          tile.template operator()<Rows / 3>(row, output);
        } else if (height == 2 * Rows / 3) {
          tile.template operator()<2 * Rows / 3>(row, output);
        } else {
          tile.template operator()<Rows>(row, output);
        }
      }
    }
  }
};

}  // namespace hexcast::cpu
