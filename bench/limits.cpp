// limits THREADS: prints the bytes a second that this machine reads from memory, and the 8-bit multiply-adds a second
// that its best instruction gives. Build it with -march=native.
#include <sys/mman.h>

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <cstdio>
#include <cstring>
#include <string>
#include <thread>
#include <vector>

namespace {

#if defined(__AVX512VNNI__)
using Vector [[gnu::vector_size(64)]] = int32_t;
void multiply_add(Vector& sum, Vector x) { asm volatile("vpdpbusd %1, %1, %0" : "+v"(sum) : "v"(x)); }
#elif defined(__AVXVNNI__)
using Vector [[gnu::vector_size(32)]] = int32_t;
void multiply_add(Vector& sum, Vector x) { asm volatile("%{vex%} vpdpbusd %1, %1, %0" : "+x"(sum) : "x"(x)); }
#elif defined(__AVX2__)
using Vector [[gnu::vector_size(32)]] = int32_t;
// With sums of 16 bits, which only 4-bit weights allow.
void multiply_add(Vector& sum, Vector x) {
  Vector products;
  asm volatile("vpmaddubsw %2, %2, %1\n\tvpaddw %1, %0, %0" : "+x"(sum), "=&x"(products) : "x"(x));
}
#elif defined(__ARM_FEATURE_DOTPROD)
using Vector [[gnu::vector_size(16)]] = int32_t;
void multiply_add(Vector& sum, Vector x) { asm volatile("sdot %0.4s, %1.16b, %1.16b" : "+w"(sum) : "w"(x)); }
#else
#error "this benchmark needs AVX2, or ARM's dot products"
#endif

template <class Work>
double best_seconds(int threads, const Work& work) {
  double best = 1e9;
  for (int round = 0; round < 5; ++round) {
    const auto start = std::chrono::steady_clock::now();
    {
      std::vector<std::jthread> workers;
      for (int worker = 0; worker < threads; ++worker) workers.emplace_back(work, worker);
    }
    best = std::min(best, std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
  }
  return best;
}

double bytes_per_second(int threads) {
  constexpr size_t kStreams = 4, kStreamBytes = (size_t{128} << 20) + 1024, kAhead = 2048;
  const size_t bytes = threads * kStreams * kStreamBytes;
  auto* memory = static_cast<char*>(mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  madvise(memory, bytes, MADV_HUGEPAGE);
  std::memset(memory, 1, bytes);
  const auto read = [=](int worker) {
    for (size_t offset = 0; offset < kStreamBytes; offset += 64) {
      for (size_t stream = 0; stream < kStreams; ++stream) {
        const char* line = memory + (worker * kStreams + stream) * kStreamBytes + offset;
        __builtin_prefetch(line + kAhead, 0, 2);
        asm volatile("" : : "r"(*line));
      }
    }
  };
  return static_cast<double>(bytes) / best_seconds(threads, read);
}

double multiply_adds_per_second(int threads) {
  constexpr int kSums = 12, kRounds = 10'000'000;
  const auto compute = [](int /*worker*/) {
    Vector sums[kSums] = {};
    for (int round = 0; round < kRounds; ++round) {
#pragma GCC unroll 12
      for (Vector& sum : sums) multiply_add(sum, Vector{} + 0x01020304);
    }
  };
  return 1.0 * threads * kRounds * kSums * sizeof(Vector) / best_seconds(threads, compute);
}

}  // namespace

int main(int argc, char** argv) {
  const int threads = argc > 1 ? std::stoi(argv[1]) : 1;
  std::printf("%.0f %.0f\n", bytes_per_second(threads), multiply_adds_per_second(threads));
}
