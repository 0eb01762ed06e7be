#pragma once

#include "backend/cpu/kernels/panels.h"

namespace hexcast::cpu {

// 8-bit activations, with a scale for every kScaleColumns of them, against 8-bit or 4-bit weights.
//
// A row becomes `Limbs` lines of bytes, of which the second holds what the first rounded away. Lines lie as
// [tile][step][line][column]. A row's scales are its sum, and then [stretch][limb].
// A word of 4-bit weights has a quad of columns in its low nibbles and the next in its high ones. They are stored
// plus 8, because x86 multiplies only unsigned by signed bytes, and the row's sum takes that out again. 8-bit weights
// need an Isa with kSignedWeights.
template <class Isa, int Limbs>
class ByteKernels {
 public:
  static constexpr bool kTakesI8 = requires { Isa::kSignedWeights; };

  static void pack(const MatrixView& w, int64_t padded_columns, PackedBlock packed) {
    if (w.dtype == DType::I8) {
      P::template pack<8>(w, padded_columns, packed, [](Words words) { return words; });
      return order_steps<8>(padded_columns, packed);
    }
    P::template pack<4>(w, padded_columns, packed,
                        [](Words words) { return P::swap_middle_nibbles(P::swap_middle_bytes(words)) ^ 0x88888888U; });
    order_steps<4>(padded_columns, packed);
  }

  static void quantize(const float* x, int64_t columns, const QuantizedRows& into, int64_t row) {
    const int64_t tile = row / kRows * kRows;
    const int64_t step_stride = P::template tile_height<kRows>(into.rows - tile) * Limbs * kStep;
    std::byte* lines = into.values + (tile * into.padded_columns + row % kRows * kStep) * Limbs;
    float* scale = into.scales + row * into.scales_per_row + 1;
    Floats total{};
    for (int64_t first = 0; first < into.padded_columns; first += kScaleColumns) {
      Stretch rest;
      for (int64_t i = 0, column = first; i < kStretchVectors; ++i, column += kLanes) {
        rest[i] = column < columns ? V::load_some(x + column, columns - column) : Floats{};
      }
      const int64_t steps = V::fewer(kScaleColumns, into.padded_columns - first) / kStep;
      for (int limb = 0; limb < Limbs; ++limb) {
        uint8_t bytes[kScaleColumns];
        *scale++ = take_bytes(rest, bytes, total);
        std::byte* out = lines + first / kStep * step_stride + limb * kStep;
        for (int64_t step = 0; step < steps; ++step) std::memcpy(out + step * step_stride, bytes + step * kStep, kStep);
      }
    }
    into.scales[row * into.scales_per_row] = V::sum_of(total);
  }

  static void multiply(const IntegerProduct& product) {
    if constexpr (kTakesI8) {
      if (product.dtype == DType::I8) return multiply_block<8>(product);
    }
    multiply_block<4>(product);
  }

 private:
  using V = Vectors<Isa>;
  using P = Panels<Isa>;
  using Floats = typename Isa::Floats;
  using Words = typename Isa::Words;
  static constexpr int64_t kLanes = Isa::kLanes;
  static constexpr int64_t kStep = P::kStep;
  static constexpr int kRows = Isa::kIntegerRows / Limbs;
  static constexpr int64_t kStretchVectors = kScaleColumns / kLanes;
  using Stretch = Floats[kStretchVectors];
  static_assert(kScaleColumns % Isa::kQuadRunColumns == 0 && Isa::kQuadRunColumns % kColumnBlock == 0);

  template <int Lines>
  static constexpr bool kInLinePairs = Lines % 2 == 0 && requires { &Isa::add_line_pair; };
  template <int Lines>
  static constexpr bool kAsLoneLine = Lines == 1 && requires { &Isa::add_lone_line; };

  // Moves what bytes can hold from `rest` to `total`, and gives their scale. A NaN spoils the total, and so the row.
  static float take_bytes(Stretch& rest, uint8_t* bytes, Floats& total) {
    Floats peak{};
    for (const Floats& values : rest) peak = V::max(peak, V::abs(values));
    const float scale = V::max_of(peak) / 127 + 1e-30F;
    const Floats inverse = V::splat(1 / scale);
    uint32_t words[kScaleColumns];
    for (int64_t i = 0; i < kStretchVectors; ++i) {
      const Floats rounded = rest[i] * inverse + V::kRounder;
      V::store(words + i * kLanes, rounded);
      const Floats taken = (rounded - V::kRounder) * scale;
      total += taken;
      rest[i] -= taken;
    }
    for (int64_t i = 0; i < kScaleColumns; ++i) bytes[i] = static_cast<uint8_t>(words[i]);
    return scale;
  }

  template <int Bits>
  static Words weights_of(const std::byte* step, int quad, int half) {
    if constexpr (Bits == 8) {
      return V::template load<Words>(step + (quad * 2 + half) * sizeof(Words));
    } else {
      const auto words = V::template load<Words>(step + half * sizeof(Words));
      if constexpr (requires { &Isa::high_nibbles; }) {
        if (quad == 1) return Isa::high_nibbles(words);
      }
      return (words >> (4 * quad)) & 0x0f0f0f0fU;
    }
  }

  // Lets an Isa exchange words between the two quads of a step, once and not in every product.
  template <int Bits>
  static void order_steps(int64_t padded_columns, PackedBlock packed) {
    if constexpr (requires { &Isa::order_quads; }) {
      for (int64_t i = 0; i < kOutputBlock / P::kOutputs * padded_columns / kStep; ++i) {
        std::byte* step = packed.data + i % kPlanes * packed.plane_stride + i / kPlanes * P::template kStepBytes<Bits>;
        for (int half = 0; half < 2; ++half) {
          Words low = weights_of<Bits>(step, 0, half);
          Words high = weights_of<Bits>(step, 1, half);
          Isa::order_quads(low, high);
          V::store(step + half * sizeof(Words), Bits == 8 ? low : low | high << 4);
          if (Bits == 8) V::store(step + (2 + half) * sizeof(Words), high);
        }
      }
    }
  }

  template <int Bits, int Lines, int Chains>
  [[gnu::always_inline]] static void add_step(Words (&sums)[Chains * Lines][2], const std::byte* w,
                                              const std::byte* x) {
    if constexpr (kInLinePairs<Lines>) {
      const Words quads[2][2] = {{weights_of<Bits>(w, 0, 0), weights_of<Bits>(w, 1, 0)},
                                 {weights_of<Bits>(w, 0, 1), weights_of<Bits>(w, 1, 1)}};
#pragma GCC unroll 6
      for (int line = 0; line < Lines; line += 2) {
        const auto inputs = V::template load<Words>(x + line * kStep);
        Isa::add_line_pair(sums[line][0], sums[line + 1][0], quads[0][0], quads[0][1], inputs);
        Isa::add_line_pair(sums[line][1], sums[line + 1][1], quads[1][0], quads[1][1], inputs);
      }
    } else {
#pragma GCC unroll 2
      for (int quad = 0; quad < 2; ++quad) {
        // Has the words read again: to keep them for the next quad, the compiler would spill sums.
        if (Lines > 1) asm("" : "+r"(w));
        const Words left = weights_of<Bits>(w, quad, 0);
        const Words right = weights_of<Bits>(w, quad, 1);
#pragma GCC unroll 12
        for (int line = 0; line < Lines; ++line) {
          const Words inputs = Words{} + V::template load<uint32_t>(x + line * kStep + 4 * quad);
          Words(&sum)[2] = sums[quad % Chains * Lines + line];
          sum[0] = Isa::add_quad_products(sum[0], left, inputs);
          sum[1] = Isa::add_quad_products(sum[1], right, inputs);
        }
      }
    }
  }

  // Loads are what a lone line waits for, so each load of its inputs serves two steps.
  template <int Bits>
  [[gnu::always_inline]] static void add_lone_block(Words (&sums)[2][2], const std::byte*& panel, int64_t plane_stride,
                                                    const std::byte* x) {
    const Words inputs[] = {V::template load<Words>(x), V::template load<Words>(x + 2 * kStep)};
    int step = 0;
    const auto add = [&](const std::byte* w) __attribute__((always_inline)) {
      for (int half = 0; half < 2; ++half) {
        Isa::add_lone_line(sums[0][half], sums[1][half], weights_of<Bits>(w, 0, half), weights_of<Bits>(w, 1, half),
                           inputs[step / 2], step % 2 == 1);
      }
      ++step;
    };
    P::template for_each_step<Bits, true>(panel, plane_stride, kColumnBlock, add);
  }

  template <int Bits, int Rows>
  [[gnu::noinline]] static void multiply_tile(const IntegerProduct& product, int64_t row, int64_t output) {
    constexpr int kLines = Rows * Limbs;
    // A lone line has too few sums to hide the latency of adding to them.
    constexpr int kChains = kLines == 1 ? 2 : 1;
    const int64_t columns = product.x.padded_columns;
    const int64_t plane_stride = product.weights.plane_stride;
    const int64_t scales_per_row = product.x.scales_per_row;
    const float* scales = product.x.scales + row * scales_per_row;
    const std::byte* panel = P::template start_of<Bits>(product, output);
    const std::byte* x = product.x.values + row * columns * Limbs;
    const int64_t rows = V::fewer(Rows, product.x.rows - row);
    P::prefetch_results(product, row, rows, output);

    Floats totals[Rows][2];
    for (int r = 0; r < Rows; ++r) {
      totals[r][0] = totals[r][1] = V::splat(scales[r * scales_per_row] * (Bits == 4 ? -8.F : 0.F));
    }
    for (int64_t first = 0; first < columns; first += Isa::kQuadRunColumns) {
      constexpr bool kOneBlock = Isa::kQuadRunColumns == kColumnBlock;
      const int64_t run = kOneBlock ? kColumnBlock : V::fewer(Isa::kQuadRunColumns, columns - first);
      Words sums[kChains * kLines][2] = {};
      if constexpr (kAsLoneLine<kLines>) {
#pragma GCC unroll 1
        for (const std::byte* end = x + run; x < end; x += kColumnBlock)
          add_lone_block<Bits>(sums, panel, plane_stride, x);
      } else {
        const auto add = [&](const std::byte* w) __attribute__((always_inline)) {
          add_step<Bits, kLines, kChains>(sums, w, x);
          x += kLines * kStep;
        };
        P::template for_each_step<Bits, (Rows == 1 || kOneBlock)>(panel, plane_stride, run, add);
      }
      // Keeps the totals in memory, which leaves the registers to the sums.
      if (Rows > 1) asm("" : "+m"(totals));
      add_run<kLines, kChains>(sums, scales + 1 + first / kScaleColumns * Limbs, scales_per_row, totals);
    }
    store_tile(product, totals, row, rows, output);
  }

  template <int Lines, int Chains>
  [[gnu::always_inline]] static void add_run(Words (&sums)[Chains * Lines][2], const float* scales,
                                             int64_t scales_per_row, Floats (*totals)[2]) {
#pragma GCC unroll 24
    for (int i = 0; i < 2 * Lines; ++i) {
      const int line = i / 2;
      const int half = i % 2;
      if constexpr (kInLinePairs<Lines>) {
        if (line % 2 == 0) Isa::part_line_pair(sums[line][half], sums[line + 1][half]);
      } else if constexpr (kAsLoneLine<Lines>) {
        Isa::part_lone_line(sums[0][half], sums[1][half]);
      }
      auto sum = Isa::quad_sums(sums[line][half]);
      if constexpr (Chains == 2) sum += Isa::quad_sums(sums[1][half]);
      const Floats scale = V::splat(scales[line / Limbs * scales_per_row + line % Limbs]);
      Floats& total = totals[line / Limbs][half];
      total = Isa::fma(__builtin_convertvector(sum, Floats), scale, total);
    }
  }

  [[gnu::noinline]] static void store_tile(const IntegerProduct& product, const Floats (*totals)[2], int64_t row,
                                           int64_t rows, int64_t output) {
    for (int half = 0; half < 2 && output < product.outputs; ++half, output += kLanes) {
      const Floats scales = V::load(product.scales + output);
      const int64_t count = product.outputs - output;
      const int64_t stride = product.y_stride;
      float* y = product.y + row * stride + output;
      for (int64_t r = 0; r < rows; ++r) V::store_some(y + r * stride, totals[r][half] * scales, count);
    }
  }

  template <int Bits>
  static void multiply_block(const IntegerProduct& product) {
    P::template for_each_tile<kRows>(
        product, [&]<int Rows>(int64_t row, int64_t output) { multiply_tile<Bits, Rows>(product, row, output); });
  }
};

}  // namespace hexcast::cpu
