#include "backend/cpu/kernels/kernels_for.h"
#include "backend/cpu/kernels/neon_isa.h"

namespace hexcast::cpu {
namespace {

struct NeonI8mm : NeonBase<NeonI8mm> {
  // Each vector of weights becomes eight columns of two outputs.
  static void order_quads(Words& low, Words& high) {
    const uint32x4x2_t pairs = vzipq_u32(low, high);
    low = pairs.val[0];
    high = pairs.val[1];
  }

  // Each vector of sums is two lines by two outputs.
  static void add_line_pair(Words& first, Words& second, Words low_pair, Words high_pair, Words inputs) {
    first = words_of(vmmlaq_s32(ints_of(first), bytes_of(inputs), bytes_of(low_pair)));
    second = words_of(vmmlaq_s32(ints_of(second), bytes_of(inputs), bytes_of(high_pair)));
  }
  static void part_line_pair(Words& first, Words& second) {
    const uint64x2_t left = vreinterpretq_u64_u32(first);
    const uint64x2_t right = vreinterpretq_u64_u32(second);
    first = vreinterpretq_u32_u64(vzip1q_u64(left, right));
    second = vreinterpretq_u32_u64(vzip2q_u64(left, right));
  }

  // Each vector of sums is two outputs by two quads.
  static void add_lone_line(Words& first, Words& second, Words low_pair, Words high_pair, Words inputs, bool is_later) {
    const uint64x2_t steps = vreinterpretq_u64_u32(inputs);
    const int8x16_t twice = vreinterpretq_s8_u64(is_later ? vdupq_laneq_u64(steps, 1) : vdupq_laneq_u64(steps, 0));
    first = words_of(vdotq_s32(ints_of(first), bytes_of(low_pair), twice));
    second = words_of(vdotq_s32(ints_of(second), bytes_of(high_pair), twice));
  }
  static void part_lone_line(Words& first, Words& second) {
    const uint32x4x2_t quads = vuzpq_u32(first, second);
    first = quads.val[0];
    second = quads.val[1];
  }
};

}  // namespace

constinit const Kernels kNeonI8mmKernels = kernels_for<NeonI8mm, ByteKernels<NeonI8mm, 2>>();

}  // namespace hexcast::cpu
