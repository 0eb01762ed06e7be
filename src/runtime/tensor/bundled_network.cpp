#include "runtime/tensor/bundled_network.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <set>

#include "backend/htp/lower/tensor/lower.h"
#include "backend/htp/npu_error.h"
#include "graph/draws.h"
#include "graph/generated_inputs.h"
#include "runtime/tensor/cpu_sizes.h"
#include "runtime/tensor/guard.h"
#include "runtime/tensor/simulated_plan.h"

namespace hexcast {
namespace {

class BundledNetwork : public Network {
 public:
  BundledNetwork(Bundle bundle, const ModelOptions& options, ThreadPool& threads, Reporter& reporter)
      : bundle_(std::move(bundle)), sizes_(bundle_.sizes()), threads_(threads), reporter_(reporter) {
    if (options.device == Device::Hybrid) {
      throw UsageError("--device hybrid is for language models",
                       "use --device htp, which leaves to the CPU what it must");
    }
    const FirstDevice first = first_device(bundle_, options, reporter);
    device = first.device;
    may_fall_back_ = first.may_fall_back;
    if (device == Device::Cpu) return;
    try {
      OpenNpu npu = open_npu(bundle_, options, reporter);
      target_ = npu.target;
      emulated = npu.emulated;
      executor_ = metered(std::move(npu.executor), usage, std::move(npu.estimator));
    } catch (const Error& error) {
      if (!may_fall_back_) throw;
      fall_back(error);
    }
  }

  [[nodiscard]] std::vector<Signature> signatures() const override {
    std::vector<Signature> all(sizes_.size());
    std::ranges::transform(sizes_, all.begin(), signature_of);
    const auto& names = bundle_.component().dimension_names;
    for (Signature& size : all) {
      for (TensorSpec& input : size.inputs) {
        if (names.contains(input.name)) input.dim_names = names.at(input.name);
      }
    }
    return all;
  }

  std::vector<Tensor> generate_inputs(size_t size, uint64_t seed) override {
    const Graph& graph = sizes_.at(size);
    std::vector<Tensor> inputs = hexcast::generate_inputs(graph, seed);
    for (size_t i = 0; i < inputs.size() && target_ != nullptr; ++i) {
      const auto range = target_->input_ranges.find(graph.value(graph.inputs()[i]).name);
      if (range != target_->input_ranges.end()) inputs[i] = fitted_to(range->second, inputs[i]);
    }
    return inputs;
  }

 private:
  std::vector<Tensor> compute(size_t size, const std::vector<Tensor>& inputs) override {
    bundle_.check_unchanged();
    std::vector<Tensor> outputs = on_device(size, inputs);
    bundle_.check_unchanged();
    return outputs;
  }

  std::vector<Tensor> on_device(size_t size, const std::vector<Tensor>& inputs) {
    const DrawScope draws(runs_++);
    if (target_ == nullptr) return cpu_.run(size, inputs);
    if (may_fall_back_) device = Device::Htp;
    try {
      return on_npu(size, inputs);
    } catch (const htp::NpuError& error) {
      if (!may_fall_back_) throw;
      fall_back(error);
    } catch (const Untrusted& error) {
      if (!may_fall_back_ && bundle_.manifest().components.size() > 1) {
        throw Error(fmt::format("in the {} component, {}", bundle_.component().name, error.cause()),
                    "compile the model again with this file among those of --calib, or use --device cpu");
      }
      if (!may_fall_back_) throw;
      // Once for each input or value, since a stream may bring thousands like it.
      if (!bundle_.has_cpu_weights() || mentioned_.insert(error.value).second) give_up_npu(bundle_, error, reporter_);
      device = Device::Cpu;
      ++cpu_fallbacks;
    }
    return cpu_.run(size, inputs);
  }

  std::vector<Tensor> on_npu(size_t size, const std::vector<Tensor>& inputs) {
    const Graph& graph = sizes_.at(size);
    check_ranges(graph, target_->input_ranges, inputs);
    std::vector<Tensor> outputs = runner_of(size).run(inputs, keeps_inputs);
    if (const auto guard = cancellations_.find(size); guard != cancellations_.end())
      guard->second.check(graph, outputs);
    if (std::ranges::all_of(outputs, is_all_finite)) return outputs;
    // An infinity may be the model's own answer, as in the logarithm of a share of 0.
    check_finite_outputs(graph, outputs, bundle_.has_cpu_weights() ? cpu_.run(size, inputs) : std::vector<Tensor>());
    return outputs;
  }

  void fall_back(const Error& cause) {
    give_up_npu(bundle_, cause, reporter_);
    runners_.clear();
    executor_.reset();
    target_ = nullptr;
    device = Device::Cpu;
  }

  PlanRunner& runner_of(size_t size) {
    if (!runners_.contains(size)) {
      Graph graph = sizes_.at(size);
      // With samples, the compile has seen for itself what cancels.
      if (bundle_.component().measured_with == "generated")
        cancellations_.insert_or_assign(size, CancellationGuard(graph, *target_));
      const Plan plan = plan_of(graph, *target_, size);
      if (device == Device::Sim) simulators_.push_back(make_simulator(plan, find_soc(target_->soc), threads_));
      htp::Executor* executor = device == Device::Sim ? simulators_.back().get() : executor_.get();
      runners_.try_emplace(size, plan, executor, threads_, guard_ports(plan));
    }
    return runners_.at(size);
  }

  Bundle bundle_;
  const std::vector<Graph>& sizes_;
  ThreadPool& threads_;
  Reporter& reporter_;
  uint64_t runs_ = 0;
  bool may_fall_back_ = false;
  const Target* target_ = nullptr;
  std::unique_ptr<htp::Executor> executor_;
  std::vector<std::unique_ptr<htp::Executor>> simulators_;
  std::map<size_t, PlanRunner> runners_;
  CpuSizes cpu_{sizes_, bundle_.component().cpu_precision, threads_};
  std::map<size_t, CancellationGuard> cancellations_;
  std::set<ValueId> mentioned_;
};

}  // namespace

Plan plan_of(const Graph& graph, const Target& target, size_t size) {
  Plan plan{graph};
  for (const CompiledGraph& part : target.graphs) {
    if (static_cast<size_t>(part.size) != size) continue;
    NpuCall& call = plan.calls.emplace_back(NpuCall{part});
    call.inputs = htp::tensor::values_at(graph, part.inputs);
    call.outputs = htp::tensor::values_at(graph, part.outputs);
  }
  return plan;
}

std::unique_ptr<Network> open_network(const Bundle& bundle, const ModelOptions& options, ThreadPool& threads,
                                      Reporter& reporter) {
  return std::make_unique<BundledNetwork>(bundle, options, threads, reporter);
}

}  // namespace hexcast
