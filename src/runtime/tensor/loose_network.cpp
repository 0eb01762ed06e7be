#include "runtime/tensor/loose_network.h"

#include <algorithm>

#include "graph/generated_inputs.h"
#include "runtime/tensor/bundled_network.h"
#include "runtime/tensor/cpu_sizes.h"
#include "runtime/tensor/guard.h"
#include "runtime/tensor/simulated_plan.h"

namespace hexcast {
namespace {

class LooseNetwork final : public Network {
 public:
  LooseNetwork(std::vector<Graph> sizes, CpuPrecision precision, std::optional<Target> target, ThreadPool& threads)
      : sizes_(std::move(sizes)), target_(std::move(target)), threads_(threads), cpu_(sizes_, precision, threads) {
    if (target_) device = Device::Sim;
  }

  [[nodiscard]] std::vector<Signature> signatures() const override {
    std::vector<Signature> all(sizes_.size());
    std::ranges::transform(sizes_, all.begin(), signature_of);
    return all;
  }

  std::vector<Tensor> generate_inputs(size_t size, uint64_t seed) override {
    return hexcast::generate_inputs(sizes_.at(size), seed);
  }

 private:
  std::vector<Tensor> compute(size_t size, const std::vector<Tensor>& inputs) override {
    if (!target_) return cpu_.run(size, inputs);
    if (!runners_.contains(size)) {
      const Plan plan = plan_of(sizes_.at(size), *target_, size);
      simulators_.push_back(make_simulator(plan, find_soc(target_->soc), threads_));
      runners_.try_emplace(size, plan, simulators_.back().get(), threads_, guard_ports(plan));
    }
    return runners_.at(size).run(inputs, keeps_inputs);
  }

  std::vector<Graph> sizes_;
  std::optional<Target> target_;
  ThreadPool& threads_;
  CpuSizes cpu_;
  std::vector<std::unique_ptr<htp::Executor>> simulators_;
  std::map<size_t, PlanRunner> runners_;
};

}  // namespace

std::unique_ptr<Network> network_on_cpu(std::vector<Graph> sizes, CpuPrecision precision, ThreadPool& threads) {
  return std::make_unique<LooseNetwork>(std::move(sizes), precision, std::nullopt, threads);
}

std::unique_ptr<Network> network_on_simulator(std::vector<Graph> sizes, Target target, ThreadPool& threads) {
  return std::make_unique<LooseNetwork>(std::move(sizes), CpuPrecision::Float, std::move(target), threads);
}

}  // namespace hexcast
