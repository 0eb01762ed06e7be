#include "backend/cpu/evaluator.h"

#include <variant>

#include "backend/cpu/steps/planner.h"
#include "backend/cpu/steps/staged_plan.h"
#include "graph/draws.h"

namespace hexcast::cpu {

struct Evaluator::State {
  std::variant<Plan, StagedPlan> plan;
  uint64_t runs = 0;
};

Evaluator::Evaluator(Graph graph, ThreadPool& threads, ValueObserver observer) {
  const TensorKernels& kernels = *best_tensor_kernels().kernels;
  state_.reset(StagedPlan::is_needed(graph)
                   ? new State{StagedPlan(std::move(graph), threads, kernels, std::move(observer))}
                   : new State{make_plan(std::move(graph), threads, kernels, std::move(observer))});
}

Evaluator::Evaluator(Evaluator&&) noexcept = default;
Evaluator::~Evaluator() = default;

std::vector<Tensor> Evaluator::run(const std::vector<Tensor>& inputs) {
  const DrawScope draws(state_->runs++);
  return std::visit([&](auto& plan) { return plan.run(inputs); }, state_->plan);
}

}  // namespace hexcast::cpu
