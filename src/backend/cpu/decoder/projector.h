#pragma once

#include <functional>
#include <initializer_list>
#include <vector>

#include "backend/cpu/decoder/cpu_decoder.h"
#include "backend/cpu/kernels/table.h"
#include "backend/cpu/memory.h"

namespace hexcast::cpu {

// Calls body(row) for each row, a block of rows to a task.
template <class Body>
void for_each_row(ThreadPool& threads, int64_t rows, const Body& body) {
  threads.for_each(blocks_in(rows, kRowBlock), [&](int64_t block, int) {
    for (int64_t row = block * kRowBlock; row < rows && row < (block + 1) * kRowBlock; ++row) body(row);
  });
}

// In the order of their first use, and then the adapters'.
std::vector<ValueId> multiplied_matrices(const Graph& graph);
inline int64_t stored_bytes(const Weight& weight) { return weight.values.size() * bits_of(weight.values.dtype()) / 8; }

// Multiplies rows by a graph's matrices. Unless under Arithmetic::Float it packs each I8 or I4 one: once if it is
// among the first `resident_bytes`, and otherwise a block at a time whenever it is used.
class Projector {
 public:
  struct Target {
    ValueId matrix;
    float* y;  // dense, [rows, outputs]
    const float* bias = nullptr;
    int64_t first = 0;  // of the matrix's rows; a multiple of kOutputBlock
    int64_t count = 0;  // 0 for all
  };

  Projector(const Graph& graph, ThreadPool& threads, const Kernels& kernels, Arithmetic arithmetic,
            int64_t resident_bytes = INT64_MAX);

  // Writes a row of x, just before it is quantized.
  using RowMaker = std::function<void(int64_t row)>;
  // Targets that read the same dense x share its quantization, and one parallel loop.
  void project(const float* x, int64_t rows, std::span<const Target> targets, const RowMaker& make_row = {});
  void project(const float* x, int64_t rows, std::initializer_list<Target> targets, const RowMaker& make_row = {}) {
    project(x, rows, std::span(targets), make_row);
  }

 private:
  struct Packed {
    int64_t blocks = 0;       // none if the matrix is not packed
    int64_t block_bytes = 0;  // in each plane
    int64_t offset = 0;
    DType dtype = DType::I8;
    const IntegerKernels* kernels = nullptr;
    std::vector<float> scales;  // padded to whole blocks
  };

  [[nodiscard]] PackedBlock block_of(const Packed& layout, int64_t block) const {
    return {weights_.data() + layout.offset + block * layout.block_bytes, plane_stride_};
  }
  void pack_block(ValueId matrix, int64_t block, PackedBlock into) const;
  PackedBlock packed_block(ValueId matrix, int64_t block, int worker);
  void project_packed(const IntegerKernels& kernels, const float* x, int64_t rows, std::span<const Target> targets,
                      const RowMaker& make_row);
  void project_floats(const float* x, int64_t rows, const Target& target);
  [[nodiscard]] int64_t outputs_of(const Target& target) const {
    return target.count != 0 ? target.count : graph_.shape(target.matrix).front();
  }
  [[nodiscard]] const Packed& packed(ValueId matrix) const { return packed_[static_cast<size_t>(matrix)]; }

  const Graph& graph_;
  ThreadPool& threads_;
  const Kernels& kernels_;
  std::vector<Packed> packed_;                      // by value
  std::vector<bool> resident_;                      // by value
  std::vector<Scratch<std::byte>> passing_blocks_;  // by worker
  Pages weights_;
  int64_t plane_stride_ = 0;
  Scratch<std::byte> quantized_;
  Scratch<float> row_scales_;
  Scratch<float> derived_rows_;
};

}  // namespace hexcast::cpu
