#include "backend/cpu/kernels/kernels_for.h"

namespace hexcast::cpu {
namespace {

struct Portable {
  static constexpr int kLanes = 4;
  // The rows of a register tile, which is two vectors wide.
  static constexpr int kIntegerRows = 3;
  static constexpr int kFloatRows = 4;

  using Floats [[gnu::vector_size(16)]] = float;
  using Ints [[gnu::vector_size(16)]] = int32_t;
  using Words [[gnu::vector_size(16)]] = uint32_t;
  using Shorts [[gnu::vector_size(16)]] = int16_t;
  using UnsignedShorts [[gnu::vector_size(16)]] = uint16_t;
  using Halves [[gnu::vector_size(8)]] = uint16_t;

  static Floats fma(Floats a, Floats b, Floats c) { return a * b + c; }

  // Adds to each 32-bit lane the products of its two 16-bit halves.
  static Words add_pair_products(Words sums, Shorts a, Shorts b) {
    const auto low = [](Shorts x) { return reinterpret_cast<Ints>(reinterpret_cast<Words>(x) << 16) >> 16; };
    const auto high = [](Shorts x) { return reinterpret_cast<Ints>(x) >> 16; };
    return sums + reinterpret_cast<Words>(low(a) * low(b) + high(a) * high(b));
  }

  // Adds to each 32-bit lane the products of its four bytes. Inputs are signed, and weights from 0 to 15. The sums may
  // be in any form that lasts for this many columns, and that quad_sums turns into numbers.
  static constexpr int64_t kQuadRunColumns = kScaleColumns;
  static Words add_quad_products(Words sums, Words weights, Words inputs) {
    const auto odd = [](Words x) { return reinterpret_cast<Shorts>(x) >> 8; };
    const auto even = [&](Words x) { return odd(x << 8); };
    return add_pair_products(add_pair_products(sums, even(weights), even(inputs)), odd(weights), odd(inputs));
  }
  static Ints quad_sums(Words sums) { return reinterpret_cast<Ints>(sums); }

  static Floats from_f16(Halves x) {
    return Floats{hexcast::from_f16(x[0]), hexcast::from_f16(x[1]), hexcast::from_f16(x[2]), hexcast::from_f16(x[3])};
  }
  static Halves to_f16(Floats x) {
    return Halves{hexcast::to_f16(x[0]), hexcast::to_f16(x[1]), hexcast::to_f16(x[2]), hexcast::to_f16(x[3])};
  }

  static Words extend_halves(Halves x) { return __builtin_convertvector(x, Words); }
  static Ints extend_bytes(const std::byte* from) {
    const auto* bytes = reinterpret_cast<const int8_t*>(from);
    return Ints{bytes[0], bytes[1], bytes[2], bytes[3]};
  }

  // Reads four words from each of kLanes rows. Lane r of words[i] is word i of row r.
  static void transpose(const std::byte* from, int64_t stride, Words (&words)[4]) {
    Words rows[kLanes];
    for (int row = 0; row < kLanes; ++row) std::memcpy(&rows[row], from + row * stride, sizeof(Words));
    for (int i = 0; i < 4; ++i) words[i] = Words{rows[0][i], rows[1][i], rows[2][i], rows[3][i]};
  }
};

}  // namespace

constinit const Kernels kPortableKernels = kernels_for<Portable>();

}  // namespace hexcast::cpu
