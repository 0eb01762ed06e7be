#pragma once

#include <vector>

#include "backend/cpu/evaluator.h"
#include "backend/htp/executor.h"
#include "graph/graph.h"

namespace hexcast {

// A compiled graph in the place of some of a model's nodes.
struct NpuCall {
  CompiledGraph graph;
  std::vector<ValueId> inputs;  // the value at each port, which has as many elements as the port
  std::vector<ValueId> outputs;
};

// A model, and the calls that the NPU makes for it, in order. The CPU works out every other value that is needed.
// A call gives nodes' results or, where another tool compiled it, inputs that stand last in the graph's list.
struct Plan {
  Graph graph;
  std::vector<NpuCall> calls;
};

// What the CPU does before each call, and last of all for the graph's outputs.
struct CpuPart {
  Graph graph;
  std::vector<ValueId> inputs;  // as the plan's graph numbers them
  std::vector<ValueId> outputs;
};
std::vector<CpuPart> cpu_parts(const Plan& plan);

class PlanRunner {
 public:
  // `executor` may be null if there are no calls. It and `threads` must outlive the runner.
  PlanRunner(const Plan& plan, htp::Executor* executor, ThreadPool& threads);

  // A tensor for each input that no call gives, of its type and shape.
  std::vector<Tensor> run(const std::vector<Tensor>& inputs);

 private:
  void call(size_t step, std::vector<Tensor>& values);

  Plan plan_;
  htp::Executor* executor_;
  uint64_t runs_ = 0;
  std::vector<CpuPart> parts_;
  std::vector<cpu::Evaluator> evaluators_;
  std::vector<std::vector<htp::Buffer>> buffers_;  // by call: for its inputs, then its outputs
};

}  // namespace hexcast
