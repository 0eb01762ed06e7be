#include "runtime/tensor/plan.h"

#include <algorithm>
#include <set>

#include "backend/htp/run/port_data.h"
#include "base/error.h"
#include "graph/builder.h"
#include "graph/draws.h"
#include "graph/flow.h"

namespace hexcast {
namespace {

// The known values nearest to `wanted` on the way back to the inputs.
std::vector<ValueId> sources_of(const Graph& graph, std::vector<ValueId> wanted, const std::set<ValueId>& known) {
  std::set<ValueId> seen{kAbsent};
  std::vector<ValueId> sources;
  while (!wanted.empty()) {
    const ValueId id = wanted.back();
    wanted.pop_back();
    if (!seen.insert(id).second || graph.value(id).is_constant()) continue;
    if (known.contains(id)) {
      sources.push_back(id);
    } else {
      const std::vector<ValueId>& inputs = graph.producer(id).inputs;
      wanted.insert(wanted.end(), inputs.begin(), inputs.end());
    }
  }
  return sources;
}

}  // namespace

std::vector<CpuPart> cpu_parts(const Plan& plan) {
  std::set<ValueId> known(plan.graph.inputs().begin(), plan.graph.inputs().end());
  for (const NpuCall& call : plan.calls) {
    for (const ValueId id : call.outputs) known.erase(id);
  }
  std::vector<CpuPart> parts;
  const auto add_part = [&](const std::vector<ValueId>& wanted) {
    CpuPart& part = parts.emplace_back();
    for (const ValueId id : wanted) {
      if (!known.contains(id) && std::ranges::count(part.outputs, id) == 0) part.outputs.push_back(id);
    }
    part.inputs = sources_of(plan.graph, part.outputs, known);
    part.graph = subgraph(plan.graph, part.inputs, part.outputs);
    known.insert(part.outputs.begin(), part.outputs.end());
  };
  for (const NpuCall& call : plan.calls) {
    add_part(call.inputs);
    known.insert(call.outputs.begin(), call.outputs.end());
  }
  add_part(output_ids(plan.graph));
  return parts;
}

Graph nodes_of(const Graph& graph, const NpuCall& call) { return subgraph(graph, call.inputs, call.outputs); }

double npu_share(const Plan& plan) {
  const int64_t all = multiply_adds(plan.graph);
  if (all == 0) return plan.calls.empty() ? 0 : 1;
  int64_t done = 0;
  for (const NpuCall& call : plan.calls) done += multiply_adds(nodes_of(plan.graph, call));
  return static_cast<double>(done) / static_cast<double>(all);
}

PlanRunner::PlanRunner(const Plan& plan, htp::Executor* executor, ThreadPool& threads, PortWatcher watcher)
    : plan_(plan),
      executor_(executor),
      watcher_(std::move(watcher)),
      parts_(cpu_parts(plan)),
      buffers_(plan.calls.size()) {
  for (CpuPart& part : parts_) evaluators_.emplace_back(std::move(part.graph), threads);
}

void PlanRunner::call(size_t step, std::vector<Tensor>& values, bool keeps_inputs) {
  const NpuCall& call = plan_.calls[step];
  std::vector<htp::Buffer>& kept = buffers_[step];
  std::vector<std::byte*> buffers;
  for (const std::vector<Port>* ports : {&call.graph.inputs, &call.graph.outputs}) {
    for (const Port& port : *ports) {
      if (kept.size() == buffers.size()) kept.push_back(executor_->allocate(htp::bytes_of(port)));
      buffers.push_back(kept[buffers.size()].get());
    }
  }
  const std::span inputs = std::span(buffers).first(call.graph.inputs.size());
  const std::span outputs = std::span(buffers).subspan(inputs.size());
  for (size_t i = 0; i < call.inputs.size(); ++i) {
    Tensor given = values[call.inputs[i]];
    if (written_[inputs[i]].is_same(given)) continue;
    if (watcher_) watcher_(step, call.graph.inputs[i], call.inputs[i], true, given);
    const Tensor stored = htp::to_port(given, call.graph.inputs[i]);
    if (stored.bytes().size() != htp::bytes_of(call.graph.inputs[i])) {
      throw Error(call.graph.inputs[i].name + " has another size in the compiled graph", "compile the model again");
    }
    std::ranges::copy(stored.bytes(), inputs[i]);
    written_[inputs[i]] = keeps_inputs ? values[call.inputs[i]] : Tensor();
  }
  executor_->execute(call.graph, inputs, outputs);
  for (size_t i = 0; i < call.outputs.size(); ++i) {
    const Port& port = call.graph.outputs[i];
    const Value& value = plan_.graph.value(call.outputs[i]);
    std::vector<std::byte> result(outputs[i], outputs[i] + htp::bytes_of(port));
    values[call.outputs[i]] =
        htp::from_port(Tensor(htp::stored_type(port), value.shape, std::move(result)), port, value.dtype);
    if (watcher_) watcher_(step, port, call.outputs[i], false, values[call.outputs[i]]);
  }
}

std::vector<Tensor> PlanRunner::run(const std::vector<Tensor>& inputs, bool keeps_inputs) {
  const DrawScope draws(runs_++);
  std::vector<Tensor> values(plan_.graph.values().size());
  const auto take = [&](const std::vector<ValueId>& ids) {
    std::vector<Tensor> taken;
    taken.reserve(ids.size());
    for (const ValueId id : ids) taken.push_back(values[id]);
    return taken;
  };
  for (size_t i = 0; i < inputs.size(); ++i) values[plan_.graph.inputs().at(i)] = inputs[i];
  for (size_t step = 0; step < parts_.size(); ++step) {
    std::vector<Tensor> results = evaluators_[step].run(take(parts_[step].inputs));
    for (size_t i = 0; i < results.size(); ++i) values[parts_[step].outputs[i]] = std::move(results[i]);
    if (step < plan_.calls.size()) call(step, values, keeps_inputs);
  }
  return take(output_ids(plan_.graph));
}

}  // namespace hexcast
