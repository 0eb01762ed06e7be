#include "backend/cpu/kernels/kernels_for.h"
#include "backend/cpu/kernels/neon_isa.h"

namespace hexcast::cpu {
namespace {

struct Neon : NeonBase<Neon> {
  static Words add_quad_products(Words sums, Words weights, Words inputs) {
    const int8x16_t a = bytes_of(weights);
    const int8x16_t b = bytes_of(inputs);
    const Shorts pairs = vpaddq_s16(vmull_s8(vget_low_s8(a), vget_low_s8(b)), vmull_high_s8(a, b));
    return words_of(vpadalq_s16(ints_of(sums), pairs));
  }
};

}  // namespace

constinit const Kernels kNeonKernels = kernels_for<Neon>();

}  // namespace hexcast::cpu
