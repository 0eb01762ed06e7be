#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>

// The kernels are written once, over an `Isa`: a struct of vector types, tile sizes and the few operations that need
// intrinsics (portable.cpp describes each). Every Isa is private to its file, and so is every template made from it.
// Kernels call no other inline function, std::min included: the linker could give its AVX-512 copy to everyone.
namespace hexcast::cpu {

template <class Isa>
struct Vectors {
  using Floats = typename Isa::Floats;
  using Ints = typename Isa::Ints;
  using Words = typename Isa::Words;
  using Halves = typename Isa::Halves;
  static constexpr int64_t kLanes = Isa::kLanes;
  static constexpr float kHuge = 3e38F;
  // Adding this to a float of under 2^22 rounds it, and leaves the integer in the low bits.
  static constexpr float kRounder = 0x1.8p23F;

  static int64_t fewer(int64_t a, int64_t b) { return a < b ? a : b; }

  template <class Vector = Floats>
  static Vector load(const void* from) {
    Vector vector;
    std::memcpy(&vector, from, sizeof vector);
    return vector;
  }
  template <class Vector>
  static void store(void* to, Vector vector) {
    std::memcpy(to, &vector, sizeof vector);
  }

  // These touch `count` floats at most, and none if it is not positive.
  static Floats load_some(const float* from, int64_t count, float padding = 0) {
    return count >= kLanes ? load(from) : load_few(from, count, padding);
  }
  static void store_some(float* to, Floats vector, int64_t count) {
    count >= kLanes ? store(to, vector) : store_few(to, vector, count);
  }

  static Floats splat(float value) { return value - Floats{}; }
  static Ints lane_numbers() {
    static constexpr int32_t kNumbers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    return load<Ints>(kNumbers);
  }

  // Where either is NaN, these give b.
  static Floats max(Floats a, Floats b) { return a > b ? a : b; }
  static Floats min(Floats a, Floats b) { return a < b ? a : b; }
  static Floats abs(Floats x) { return reinterpret_cast<Floats>(reinterpret_cast<Words>(x) & 0x7fffffffU); }

  static float sum_of(Floats x) {
    return reduce(x, [](auto a, auto b) { return a + b; });
  }
  static float max_of(Floats x) {
    return reduce(x, [](auto a, auto b) { return a > b ? a : b; });
  }
  static float min_of(Floats x) { return -max_of(-x); }

  // Within 3e-7 of e^x, relatively; exactly 1 at 0, and 0 below -80.
  static Floats exp(Floats x) {
    const Floats bounded = min(splat(88), max(splat(-80), x));
    const Floats rounded = Isa::fma(bounded, splat(1.44269504F), splat(kRounder));
    const Floats twos = rounded - kRounder;
    const Floats rest = Isa::fma(twos, splat(-1.42860682e-6F), Isa::fma(twos, splat(-0.693145752F), bounded));
    constexpr float kTaylor[] = {1.F / 120, 1.F / 24, 1.F / 6, 1.F / 2, 1, 1};
    Floats series = splat(1.F / 720);
    for (const float coefficient : kTaylor) series = Isa::fma(series, rest, splat(coefficient));
    const auto power = reinterpret_cast<Floats>((reinterpret_cast<Words>(rounded) + 127) << 23);
    return x < -80 ? Floats{} : series * power;
  }

  // Isa::transpose for a block that may run past a matrix's last row or column; what lies outside reads as zero.
  static void transpose_some(const std::byte* from, int64_t stride, int64_t rows, int64_t bytes, Words (&words)[4]) {
    if (rows >= kLanes && bytes >= 16) return Isa::transpose(from, stride, words);
    std::byte block[kLanes * 16] = {};
    for (int64_t row = 0; row < fewer(rows, kLanes) && bytes > 0; ++row) {
      std::memcpy(block + row * 16, from + row * stride, static_cast<size_t>(fewer(bytes, 16)));
    }
    Isa::transpose(block, 16, words);
  }

 private:
  [[gnu::noinline]] static Floats load_few(const float* from, int64_t count, float padding) {
    Floats vector = splat(padding);
    if (count > 0) std::memcpy(&vector, from, static_cast<size_t>(count) * sizeof(float));
    return vector;
  }
  [[gnu::noinline]] static void store_few(float* to, Floats vector, int64_t count) {
    if (count > 0) std::memcpy(to, &vector, static_cast<size_t>(count) * sizeof(float));
  }

  template <class Combine>
  static float reduce(Floats x, Combine combine) {
    using Quad [[gnu::vector_size(16)]] = float;
    Quad quads[kLanes / 4];
    std::memcpy(quads, &x, sizeof x);
    Quad all = quads[0];
    for (int i = 1; i < kLanes / 4; ++i) all = combine(all, quads[i]);
    return combine(combine(all[0], all[2]), combine(all[1], all[3]));
  }
};

}  // namespace hexcast::cpu
