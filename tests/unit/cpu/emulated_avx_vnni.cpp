// The AVX-VNNI kernels' own source, run through SIMDe on any x86 host.
#ifdef __x86_64__
#define SIMDE_ENABLE_NATIVE_ALIASES
#define SIMDE_NO_NATIVE
#include <simde/x86/avx2.h>
#include <simde/x86/avx512/dpbusd.h>
#include <simde/x86/avx512/dpwssd.h>
#include <simde/x86/f16c.h>
#include <simde/x86/fma.h>

#include "cpu/convert_lanes.h"

// AVX-512 has the same two instructions under another encoding.
#define _mm256_dpbusd_avx_epi32 simde_mm256_dpbusd_epi32
#define _mm256_dpwssd_avx_epi32 simde_mm256_dpwssd_epi32
#define __m128i_u simde__m128i
// SIMDe's own conversion rounds ties away from zero.
#undef _mm256_cvtps_ph
#define _mm256_cvtps_ph(x, rounding) convert_lanes<__m128i, uint16_t, float>(x, hexcast::to_f16)

#define HEXCAST_EMULATED_KERNELS
#include "backend/cpu/kernels/avx_vnni.cpp"  // NOLINT(bugprone-suspicious-include)

namespace hexcast::cpu {

extern const Kernels kEmulatedAvxVnniKernels = kernels_for<AvxVnni>();

}  // namespace hexcast::cpu
#endif
