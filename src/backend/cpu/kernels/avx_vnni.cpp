// The tests also build this file over SIMDe's emulation, under another name.
#ifndef HEXCAST_EMULATED_KERNELS
#include <immintrin.h>
#endif

#include "backend/cpu/kernels/avx2_isa.h"
#include "backend/cpu/kernels/kernels_for.h"

namespace hexcast::cpu {
namespace {

struct AvxVnni : Avx2Base<AvxVnni> {
  static Words add_pair_products(Words sums, Shorts a, Shorts b) {
    return reinterpret_cast<Words>(_mm256_dpwssd_avx_epi32(reinterpret_cast<__m256i>(sums),
                                                           reinterpret_cast<__m256i>(a), reinterpret_cast<__m256i>(b)));
  }

  static constexpr int64_t kQuadRunColumns = kScaleColumns;
  static Words add_quad_products(Words sums, Words weights, Words inputs) {
    return reinterpret_cast<Words>(_mm256_dpbusd_avx_epi32(
        reinterpret_cast<__m256i>(sums), reinterpret_cast<__m256i>(weights), reinterpret_cast<__m256i>(inputs)));
  }
  static Ints quad_sums(Words sums) { return reinterpret_cast<Ints>(sums); }
};

}  // namespace

#ifndef HEXCAST_EMULATED_KERNELS
constinit const Kernels kAvxVnniKernels = kernels_for<AvxVnni>();
#endif

}  // namespace hexcast::cpu
