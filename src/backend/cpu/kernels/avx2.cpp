#include <immintrin.h>

#include "backend/cpu/kernels/avx2_isa.h"
#include "backend/cpu/kernels/kernels_for.h"

namespace hexcast::cpu {
namespace {

struct Avx2 : Avx2Base<Avx2> {
  // The tile needs all 16 registers. Given intrinsics, GCC puts off the additions and spills the products.
  static Words add_pair_products(Words sums, Shorts a, Shorts b) {
    Words products;
    asm("vpmaddwd %3, %2, %1\n\tvpaddd %1, %0, %0" : "+x"(sums), "=&x"(products) : "x"(a), "x"(b));
    return sums;
  }

  // Quads are summed in 16 bits, which hold sixteen products of up to 15 * 127.
  static constexpr int64_t kQuadRunColumns = 32;
  static Words add_quad_products(Words sums, Words weights, Words inputs) {
    Words products;
    asm("vpmaddubsw %3, %2, %1\n\tvpaddw %1, %0, %0" : "+x"(sums), "=&x"(products) : "x"(weights), "x"(inputs));
    return sums;
  }
  static Ints quad_sums(Words sums) {
    return reinterpret_cast<Ints>(_mm256_madd_epi16(reinterpret_cast<__m256i>(sums), _mm256_set1_epi16(1)));
  }
};

}  // namespace

constinit const Kernels kAvx2Kernels = kernels_for<Avx2>();

}  // namespace hexcast::cpu
