#include "backend/cpu/kernels/kernels_for.h"
#include "backend/cpu/kernels/neon_isa.h"

namespace hexcast::cpu {
namespace {

struct NeonDotprod : NeonBase<NeonDotprod> {
  static Words add_quad_products(Words sums, Words weights, Words inputs) {
    return words_of(vdotq_s32(ints_of(sums), bytes_of(weights), bytes_of(inputs)));
  }

  // One step of two lines, whose eight bytes each are in `inputs`, against both of its quads of signed weights.
  static void add_line_pair(Words& first, Words& second, Words low_quad, Words high_quad, Words inputs) {
    const int8x16_t low = bytes_of(low_quad);
    const int8x16_t high = bytes_of(high_quad);
    const int8x16_t x = bytes_of(inputs);
    first = words_of(vdotq_laneq_s32(vdotq_laneq_s32(ints_of(first), low, x, 0), high, x, 1));
    second = words_of(vdotq_laneq_s32(vdotq_laneq_s32(ints_of(second), low, x, 2), high, x, 3));
  }
  // Leaves each line's sums in its own vector, where they already are.
  static void part_line_pair(Words& /*first*/, Words& /*second*/) {}
};

}  // namespace

// Two products of bytes cost a quarter of one at 16 bits.
constinit const Kernels kNeonDotprodKernels = kernels_for<NeonDotprod, ByteKernels<NeonDotprod, 2>>();

}  // namespace hexcast::cpu
