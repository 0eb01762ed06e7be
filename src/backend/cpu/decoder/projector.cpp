#include "backend/cpu/decoder/projector.h"

#include <algorithm>

#include "graph/adapters.h"

namespace hexcast::cpu {

std::vector<ValueId> multiplied_matrices(const Graph& graph) {
  std::vector<ValueId> matrices;
  std::vector<bool> listed(graph.values().size());
  for (const Node& node : graph.nodes()) {
    if (node.op == Op::Embedding) continue;
    for (const ValueId id : node.inputs) {
      if (id == kAbsent || listed[id] || graph.value(id).constant.values.shape().size() != 2) continue;
      listed[id] = true;
      matrices.push_back(id);
    }
  }
  for (const auto& [matrix, factors] : Adapters(graph).factors) {
    for (const LowRank& each : factors) {
      if (each.a != kAbsent) matrices.insert(matrices.end(), {each.a, each.b});
    }
  }
  return matrices;
}

Projector::Projector(const Graph& graph, ThreadPool& threads, const Kernels& kernels, Arithmetic arithmetic,
                     int64_t resident_bytes)
    : graph_(graph),
      threads_(threads),
      kernels_(kernels),
      packed_(graph.values().size()),
      resident_(graph.values().size()),
      passing_blocks_(threads.threads()) {
  // They lie in the order of their use, so that a prefetch past one matrix fetches the next.
  std::vector<ValueId> matrices;
  int64_t bytes = 0;
  for (const ValueId id : multiplied_matrices(graph)) {
    const Weight& weight = graph.value(id).constant;
    resident_bytes -= stored_bytes(weight);
    resident_[id] = resident_bytes >= 0;
    if (arithmetic == Arithmetic::Float || !weight.scales.present()) continue;
    Packed& layout = packed_[static_cast<size_t>(id)];
    layout.dtype = weight.values.dtype();
    const bool is_coarse = arithmetic == Arithmetic::Quick && (layout.dtype == DType::I4 || kernels.coarse_takes_i8);
    layout.kernels = is_coarse ? &kernels.coarse : &kernels.fine;
    layout.blocks = blocks_in(weight.values.rows(), kOutputBlock);
    layout.block_bytes =
        kOutputBlock * round_up(weight.values.columns(), kColumnBlock) * bits_of(layout.dtype) / 8 / kPlanes;
    layout.scales = weight.scales.to_floats();
    weight.scales.release_pages();
    layout.scales.resize(static_cast<size_t>(layout.blocks * kOutputBlock));
    if (!resident_[id]) continue;
    layout.offset = bytes;
    bytes += layout.blocks * layout.block_bytes;
    matrices.push_back(id);
  }
  if (matrices.empty()) return;
  // Staggered, so that the planes do not compete for the same sets of the cache.
  plane_stride_ = round_up(bytes + kPrefetchBytes, 4096) + 4096 / kPlanes;
  weights_ = Pages(kPlanes * plane_stride_, Pages::Use::Whole, "weights");
  // The head goes first: it is the largest, and is held twice while it is packed.
  std::ranges::reverse(matrices);
  threads.for_each(std::ssize(matrices), [&](int64_t index, int) {
    const ValueId id = matrices[static_cast<size_t>(index)];
    for (int64_t block = 0; block < packed(id).blocks; ++block) pack_block(id, block, block_of(packed(id), block));
    graph.value(id).constant.values.release_pages();
  });
}

void Projector::pack_block(ValueId matrix, int64_t block, PackedBlock into) const {
  const MatrixView view = view_of(graph_.value(matrix).constant);
  packed(matrix).kernels->pack(rows_of(view, block * kOutputBlock, kOutputBlock), round_up(view.columns, kColumnBlock),
                               into);
}

PackedBlock Projector::packed_block(ValueId matrix, int64_t block, int worker) {
  const Packed& layout = packed(matrix);
  if (resident_[matrix]) return block_of(layout, block);
  const int64_t plane_stride = layout.block_bytes + 4096 / kPlanes;
  const PackedBlock passing{passing_blocks_[worker].reserve(kPlanes * plane_stride), plane_stride};
  pack_block(matrix, block, passing);
  return passing;
}

void Projector::project_packed(const IntegerKernels& kernels, const float* x, int64_t rows,
                               std::span<const Target> targets, const RowMaker& make_row) {
  const auto blocks_of = [&](const Target& target) {
    return packed(target.matrix).kernels == &kernels ? blocks_in(outputs_of(target), kOutputBlock) : 0;
  };
  int64_t blocks = 0;
  for (const Target& target : targets) blocks += blocks_of(target);
  if (blocks == 0) return;

  const int64_t columns = graph_.width(targets.begin()->matrix);
  const int64_t padded_columns = round_up(columns, kColumnBlock);
  const int64_t room = round_up(rows, kRowBlock);
  const int64_t scales_per_row = 1 + 2 * blocks_in(columns, kScaleColumns);
  const QuantizedRows quantized{quantized_.reserve(2 * room * padded_columns),
                                row_scales_.reserve(room * scales_per_row), rows, padded_columns, scales_per_row};
  for_each_row(threads_, rows, [&](int64_t row) {
    if (make_row) make_row(row);
    kernels.quantize(x + row * columns, columns, quantized, row);
  });

  threads_.for_each(blocks, [&](int64_t block, int worker) {
    const Target* target = targets.data();
    while (block >= blocks_of(*target)) block -= blocks_of(*target++);
    const Packed& layout = packed(target->matrix);
    const int64_t first = block * kOutputBlock, outputs = outputs_of(*target);
    kernels.multiply({quantized, packed_block(target->matrix, target->first / kOutputBlock + block, worker),
                      layout.dtype, layout.scales.data() + target->first + first,
                      std::min(kOutputBlock, outputs - first), target->y + first, outputs});
  });
}

void Projector::project_floats(const float* x, int64_t rows, const Target& target) {
  const Weight& weight = graph_.value(target.matrix).constant;
  const int64_t outputs = outputs_of(target);
  float* y = target.y;
  const int64_t columns = weight.values.columns();
  if (!weight.values.is_derived()) {
    const int64_t slice = resident_[target.matrix] ? outputs : 256 * kOutputBlock;
    for (int64_t first = 0; first < outputs; first += slice) {
      if (first > 0) weight.values.release_pages();
      const MatrixView w = rows_of(view_of(weight), target.first + first, std::min(slice, outputs - first));
      multiply_transposed(threads_, kernels_, {x, columns, rows, w, y + first, outputs});
    }
    return;
  }
  constexpr int64_t kOutputsPerPass = 16 * kOutputBlock;
  float* part = derived_rows_.reserve(kOutputsPerPass * columns);
  for (int64_t first = 0; first < outputs; first += kOutputsPerPass) {
    const int64_t count = std::min(kOutputsPerPass, outputs - first);
    threads_.for_each(count,
                      [&](int64_t row, int) { weight.read_row(target.first + first + row, part + row * columns); });
    const MatrixView w{part, DType::F32, count, columns, columns};
    multiply_transposed(threads_, kernels_, {x, columns, rows, w, y + first, outputs});
  }
}

void Projector::project(const float* x, int64_t rows, std::span<const Target> targets, const RowMaker& make_row) {
  const IntegerKernels* first = packed(targets.begin()->matrix).kernels;
  if (first != nullptr) {
    project_packed(*first, x, rows, targets, make_row);
  } else if (make_row) {
    for_each_row(threads_, rows, make_row);
  }
  for (const IntegerKernels* other : {&kernels_.fine, &kernels_.coarse}) {
    if (other != first) project_packed(*other, x, rows, targets, {});
  }
  for (const Target& target : targets) {
    if (packed(target.matrix).blocks == 0) project_floats(x, rows, target);
    if (!resident_[target.matrix]) graph_.value(target.matrix).constant.values.release_pages();
    if (target.bias == nullptr) continue;
    const int64_t outputs = outputs_of(target);
    for_each_row(threads_, rows, [&](int64_t row) {
      for (int64_t i = 0; i < outputs; ++i) target.y[row * outputs + i] += target.bias[i];
    });
  }
}

}  // namespace hexcast::cpu
