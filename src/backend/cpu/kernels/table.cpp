#include "backend/cpu/kernels/table.h"

#include <algorithm>
#include <array>

namespace hexcast::cpu {
namespace {

#if defined(__x86_64__)
// These also ask whether the system saves the wide registers.
bool has_avx2() {
  return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && __builtin_cpu_supports("f16c");
}

bool has_avx512_vnni() {
  return has_avx2() && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
         __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl") &&
         __builtin_cpu_supports("avx512vnni");
}
#endif

constexpr std::array kTable{
#if defined(__x86_64__)
    KernelChoice{"avx512_vnni", has_avx512_vnni, &kAvx512VnniKernels},
    KernelChoice{"avx2", has_avx2, &kAvx2Kernels},
#endif
    KernelChoice{"portable", [] { return true; }, &kPortableKernels},
};

}  // namespace

std::span<const KernelChoice> kernel_table() { return kTable; }

const KernelChoice& best_kernels() {
  static const KernelChoice& best = *std::ranges::find_if(kTable, [](const auto& row) { return row.supported(); });
  return best;
}

}  // namespace hexcast::cpu
