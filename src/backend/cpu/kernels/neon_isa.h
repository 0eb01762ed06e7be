#pragma once

#include <arm_neon.h>

#include "backend/cpu/kernels/table.h"

namespace hexcast::cpu {

// What every aarch64 core has. `Isa` is private to the including file, which makes this private too.
template <class Isa>
struct NeonBase {
  static constexpr int kLanes = 4;
  static constexpr int kIntegerRows = 12;
  static constexpr int kFloatRows = 8;
  static constexpr int64_t kQuadRunColumns = kScaleColumns;
  static constexpr bool kSignedWeights = true;

  using Floats = float32x4_t;
  using Ints = int32x4_t;
  using Words = uint32x4_t;
  using Shorts = int16x8_t;
  using UnsignedShorts = uint16x8_t;
  using Halves = uint16x4_t;

  static Floats fma(Floats a, Floats b, Floats c) { return vfmaq_f32(c, a, b); }

  static Words add_pair_products(Words sums, Shorts a, Shorts b) {
    return sums + words_of(vpaddq_s32(vmull_s16(vget_low_s16(a), vget_low_s16(b)), vmull_high_s16(a, b)));
  }
  static Ints quad_sums(Words sums) { return ints_of(sums); }
  static Words high_nibbles(Words words) { return vreinterpretq_u32_u8(vshrq_n_u8(vreinterpretq_u8_u32(words), 4)); }

  static Floats from_f16(Halves x) { return vcvt_f32_f16(vreinterpret_f16_u16(x)); }
  static Halves to_f16(Floats x) { return vreinterpret_u16_f16(vcvt_f16_f32(x)); }

  static Words extend_halves(Halves x) { return vmovl_u16(x); }
  static Ints extend_bytes(const std::byte* from) {
    uint32_t four = 0;
    __builtin_memcpy(&four, from, sizeof four);
    return vmovl_s16(vget_low_s16(vmovl_s8(vcreate_s8(four))));
  }

  static void transpose(const std::byte* from, int64_t stride, Words (&words)[4]) {
    const auto row = [&](int index) {
      return vreinterpretq_u32_u8(vld1q_u8(reinterpret_cast<const uint8_t*>(from + index * stride)));
    };
    const uint32x4x2_t even = vzipq_u32(row(0), row(2));
    const uint32x4x2_t odd = vzipq_u32(row(1), row(3));
    for (int i = 0; i < 4; i += 2) {
      words[i] = vzip1q_u32(even.val[i / 2], odd.val[i / 2]);
      words[i + 1] = vzip2q_u32(even.val[i / 2], odd.val[i / 2]);
    }
  }

 protected:
  static Ints ints_of(Words words) { return vreinterpretq_s32_u32(words); }
  static Words words_of(Ints ints) { return vreinterpretq_u32_s32(ints); }
  static int8x16_t bytes_of(Words words) { return vreinterpretq_s8_u32(words); }
};

}  // namespace hexcast::cpu
