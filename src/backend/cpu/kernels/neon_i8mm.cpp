#include "backend/cpu/kernels/kernels_for.h"
#include "backend/cpu/kernels/neon_isa.h"

namespace hexcast::cpu {
namespace {

struct NeonI8mm : NeonBase<NeonI8mm> {
  static Words add_quad_products(Words sums, Words weights, Words inputs) {
    return words_of(vdotq_s32(ints_of(sums), bytes_of(weights), bytes_of(inputs)));
  }

  // Each vector of sums is two lines by two outputs.
  static void add_line_pair(Words& first, Words& second, Words low_quad, Words high_quad, Words inputs) {
    first = words_of(vmmlaq_s32(ints_of(first), bytes_of(inputs), bytes_of(vzip1q_u32(low_quad, high_quad))));
    second = words_of(vmmlaq_s32(ints_of(second), bytes_of(inputs), bytes_of(vzip2q_u32(low_quad, high_quad))));
  }
  static void part_line_pair(Words& first, Words& second) {
    const uint64x2_t left = vreinterpretq_u64_u32(first);
    const uint64x2_t right = vreinterpretq_u64_u32(second);
    first = vreinterpretq_u32_u64(vzip1q_u64(left, right));
    second = vreinterpretq_u32_u64(vzip2q_u64(left, right));
  }
};

}  // namespace

constinit const Kernels kNeonI8mmKernels = kernels_for<NeonI8mm, ByteKernels<NeonI8mm, 2>>();

}  // namespace hexcast::cpu
