// Runs one product between two calls of mark(), for arm_loops.py to trace. No branch depends on the values, so they
// are zeros. KERNELS names our table, and PEER_GEMM and PEER_GEMV llama.cpp's functions.
//
// usage: arm_products ours|peer BITS ROWS OUTPUTS COLUMNS

#include <string>

#include "backend/cpu/kernels/table.h"

extern "C" {
using PeerProduct = void(int columns, float* y, size_t y_stride, const void* w, const void* x, int rows, int outputs);
PeerProduct PEER_GEMM, PEER_GEMV;

[[gnu::noinline]] void mark() { asm volatile("" ::: "memory"); }
}

int main(int count, char** words) {
  using namespace hexcast;
  if (count != 6) return 2;
  const bool is_peer = std::string(words[1]) == "peer";
  const DType dtype = std::stoi(words[2]) == 8 ? DType::I8 : DType::I4;
  const int rows = std::stoi(words[3]);
  const int outputs = std::stoi(words[4]);
  const int columns = std::stoi(words[5]);

  static std::byte x[1 << 20];
  static std::byte w[1 << 20];
  static float scales[1 << 16];
  static float y[1 << 16];
  const cpu::IntegerProduct product{{x, scales, rows, columns, 1 + 2 * columns / cpu::kScaleColumns},
                                    {w, sizeof w / cpu::kPlanes},
                                    dtype,
                                    scales,
                                    outputs,
                                    y,
                                    outputs};

  const auto theirs = rows == 1 ? PEER_GEMV : PEER_GEMM;
  mark();
  is_peer ? theirs(columns, y, outputs, w, x, rows, outputs) : cpu::KERNELS.coarse.multiply(product);
  mark();
}
