// The AVX-512 VNNI kernels' own source, run through SIMDe on any host.
#define SIMDE_ENABLE_NATIVE_ALIASES
#define SIMDE_NO_NATIVE
#include <simde/x86/avx512/setzero.h>
// insert.h needs the header above, and does not include it.
#include <simde/x86/avx512/cast.h>
#include <simde/x86/avx512/dpwssd.h>
#include <simde/x86/avx512/fmadd.h>
#include <simde/x86/avx512/insert.h>
#include <simde/x86/avx512/unpackhi.h>
#include <simde/x86/avx512/unpacklo.h>

#include <algorithm>
#include <array>
#include <bit>
#include <functional>

#include "graph/tensor.h"

namespace {

// Debian 12's SIMDe lacks these four conversions.
template <class Result, class To, class From, class Source, class Convert>
Result convert_lanes(Source source, Convert convert) {
  std::array<To, 16> lanes{};
  std::ranges::transform(std::bit_cast<std::array<From, 16>>(source), lanes.begin(), convert);
  return std::bit_cast<Result>(lanes);
}

}  // namespace

#define _mm512_cvtph_ps(x) convert_lanes<__m512, float, uint16_t>(x, hexcast::from_f16)
#define _mm512_cvtps_ph(x, rounding) convert_lanes<__m256i, uint16_t, float>(x, hexcast::to_f16)
#define _mm512_cvtepu16_epi32(x) convert_lanes<__m512i, int32_t, uint16_t>(x, std::identity())
#define _mm512_cvtepi8_epi32(x) convert_lanes<__m512i, int32_t, int8_t>(x, std::identity())

#define HEXCAST_EMULATED_KERNELS
#include "backend/cpu/kernels/avx512_vnni.cpp"  // NOLINT(bugprone-suspicious-include)

namespace hexcast::cpu {

extern const Kernels kEmulatedVnniKernels = kernels_for<Avx512Vnni>();

}  // namespace hexcast::cpu
