// The AVX-512 VNNI kernels' own source, run through SIMDe on any x86 host.
#ifdef __x86_64__
#define SIMDE_ENABLE_NATIVE_ALIASES
#define SIMDE_NO_NATIVE
#include <simde/x86/avx512/setzero.h>
// insert.h needs the header above, and does not include it.
#include <simde/x86/avx512/cast.h>
#include <simde/x86/avx512/dpbusd.h>
#include <simde/x86/avx512/dpwssd.h>
#include <simde/x86/avx512/fmadd.h>
#include <simde/x86/avx512/insert.h>
#include <simde/x86/avx512/unpackhi.h>
#include <simde/x86/avx512/unpacklo.h>

#include "cpu/convert_lanes.h"

// Debian 12's SIMDe lacks these four conversions.
#define _mm512_cvtph_ps(x) convert_lanes<__m512, float, uint16_t>(x, hexcast::from_f16)
#define _mm512_cvtps_ph(x, rounding) convert_lanes<__m256i, uint16_t, float>(x, hexcast::to_f16)
#define _mm512_cvtepu16_epi32(x) convert_lanes<__m512i, int32_t, uint16_t>(x, std::identity())
#define _mm512_cvtepi8_epi32(x) convert_lanes<__m512i, int32_t, int8_t>(x, std::identity())

#define HEXCAST_EMULATED_KERNELS
#include "backend/cpu/kernels/avx512_vnni.cpp"  // NOLINT(bugprone-suspicious-include)

namespace hexcast::cpu {

extern const Kernels kEmulatedAvx512VnniKernels = kernels_for<Avx512Vnni>();

}  // namespace hexcast::cpu
#endif
