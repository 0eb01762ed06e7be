#pragma once

#include <functional>
#include <map>
#include <vector>

#include "backend/cpu/tensor/evaluator.h"
#include "backend/htp/run/executor.h"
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

// The nodes that a call stands in for, between its ports' values.
Graph nodes_of(const Graph& graph, const NpuCall& call);
// The share of the multiply-adds that the calls do. Without any, it is 1 if there is a call.
double npu_share(const Plan& plan);

// Sees each value on its way into a call or out of one. It may change the value, or throw.
using PortWatcher = std::function<void(size_t call, const Port& port, ValueId id, bool enters, Tensor& value)>;

class PlanRunner {
 public:
  // `executor` may be null if there are no calls. It and `threads` must outlive the runner.
  PlanRunner(const Plan& plan, htp::Executor* executor, ThreadPool& threads, PortWatcher watcher = {});

  // A tensor for each input that no call gives, of its type and shape.
  // See Network::keeps_inputs.
  std::vector<Tensor> run(const std::vector<Tensor>& inputs, bool keeps_inputs = false);

 private:
  void call(size_t step, std::vector<Tensor>& values, bool keeps_inputs);

  Plan plan_;
  htp::Executor* executor_;
  PortWatcher watcher_;
  uint64_t runs_ = 0;
  std::vector<CpuPart> parts_;
  std::vector<cpu::Evaluator> evaluators_;
  std::vector<std::vector<htp::Buffer>> buffers_;  // by call: for its inputs, then its outputs
  std::map<const std::byte*, Tensor> written_;     // what an input's buffer holds
};

}  // namespace hexcast
