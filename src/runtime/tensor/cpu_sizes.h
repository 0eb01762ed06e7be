#pragma once

#include <map>

#include "backend/cpu/tensor/evaluator.h"
#include "backend/cpu/tensor/packed_weights.h"

namespace hexcast {

// A network's sizes on the CPU, each planned when it is first run. They share their packed weights.
class CpuSizes {
 public:
  // `sizes` and `threads` must outlive it.
  CpuSizes(std::span<const Graph> sizes, CpuPrecision precision, ThreadPool& threads)
      : sizes_(sizes), threads_(threads), weights_(std::make_shared<cpu::PackedWeights>(precision)) {}

  std::vector<Tensor> run(size_t size, const std::vector<Tensor>& inputs) {
    return evaluators_.try_emplace(size, sizes_[size], threads_, nullptr, weights_).first->second.run(inputs);
  }

 private:
  std::span<const Graph> sizes_;
  ThreadPool& threads_;
  std::shared_ptr<cpu::PackedWeights> weights_;
  std::map<size_t, cpu::Evaluator> evaluators_;
};

}  // namespace hexcast
