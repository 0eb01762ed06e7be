#include "backend/cpu/kernels/kernels_for.h"
#include "backend/cpu/kernels/neon_isa.h"

namespace hexcast::cpu {
namespace {

struct NeonDotprod : NeonBase<NeonDotprod> {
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

  // The earlier or later of the two steps of a lone line that are in `inputs`, into two vectors of partial sums.
  static void add_lone_line(Words& first, Words& second, Words low_quad, Words high_quad, Words inputs, bool is_later) {
    const int8x16_t low = bytes_of(low_quad);
    const int8x16_t high = bytes_of(high_quad);
    const int8x16_t x = bytes_of(inputs);
    if (is_later) {
      first = words_of(vdotq_laneq_s32(ints_of(first), low, x, 2));
      second = words_of(vdotq_laneq_s32(ints_of(second), high, x, 3));
    } else {
      first = words_of(vdotq_laneq_s32(ints_of(first), low, x, 0));
      second = words_of(vdotq_laneq_s32(ints_of(second), high, x, 1));
    }
  }
  // Leaves each output's two partial sums in its own lane of each vector, where they already are.
  static void part_lone_line(Words& /*first*/, Words& /*second*/) {}
};

}  // namespace

// Two products of bytes cost a quarter of one at 16 bits.
constinit const Kernels kNeonDotprodKernels = kernels_for<NeonDotprod, ByteKernels<NeonDotprod, 2>>();

}  // namespace hexcast::cpu
