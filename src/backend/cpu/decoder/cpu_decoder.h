#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "backend/decoder.h"
#include "base/thread_pool.h"
#include "graph/graph.h"

namespace hexcast::cpu {

struct Kernels;

enum class Arithmetic : uint8_t {
  Float,    // float activations and cache, over weights of any type read where they lie
  Integer,  // for speed: integer weights against activations quantized to 16 bits as they come; an F16 cache
  Quick,    // the same, but 4-bit weights meet activations of 8 bits, and on ARM so do 8-bit ones
};

// Sees values as they are computed, on the thread that called forward.
class Observer {
 public:
  virtual ~Observer() = default;
  // `values` is dense, [rows, columns]. For inner::kScores its two rows are each head's least and greatest score.
  virtual void see(size_t node, std::string_view inner_name, std::span<const float> values, int64_t columns) = 0;
};

// What a compile holds of a model while it runs one.
inline constexpr int64_t kModestResidentBytes = 640'000'000;

struct Options {
  Arithmetic arithmetic = Arithmetic::Integer;
  int32_t cells = 0;  // the cache's capacity
  Observer* observer = nullptr;
  const Kernels* kernels = nullptr;  // null for the best that this processor runs
  // Matrices past this many bytes are read from their file again for each pass. That changes no result.
  int64_t resident_bytes = INT64_MAX;
  std::optional<Caches> caches;  // to use in place of the decoder's own
};

class CpuDecoder : public Decoder {
 public:
  // The reverse of write_cell.
  virtual void read_cell(int32_t cell, std::span<float> states) const = 0;
};

// `graph` and `threads` must outlive the decoder.
std::unique_ptr<CpuDecoder> make_decoder(const Graph& graph, ThreadPool& threads, const Options& options);

// The memory that the matrices take under Arithmetic::Quick.
int64_t matrix_bytes(const Graph& graph);

// The instruction set that this processor's kernels use: "avx2", for example.
std::string_view kernel_name();

}  // namespace hexcast::cpu
