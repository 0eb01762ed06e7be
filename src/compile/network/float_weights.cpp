#include "compile/network/float_weights.h"

#include <fmt/format.h>

#include <algorithm>

#include "backend/htp/network/lower.h"
#include "compile/network/blame.h"
#include "graph/checks.h"
#include "graph/indexing.h"
#include "runtime/signal_to_noise.h"

namespace hexcast {
namespace {

bool has_rounded_filter(const Graph& graph, const Node& node) {
  const auto is_fixed = [&](ValueId id) { return id == kAbsent || is_filled(graph.shape(id)); };
  return node.inputs.size() > 1 && node.inputs[1] != kAbsent && graph.value(node.inputs[1]).constant.scales.present() &&
         std::ranges::all_of(node.inputs, is_fixed);
}

void restore(const Weight& floats, const std::vector<Graph>& exact, std::vector<Graph>& rounded) {
  for (size_t size = 0; size < exact.size(); ++size) {
    for (ValueId id = 0; id < std::ssize(exact[size].values()); ++id) {
      const Tensor& own = exact[size].value(id).constant.values;
      if (!rounded[size].value(id).constant.scales.present() || own.shape() != floats.values.shape()) continue;
      if (std::ranges::equal(own.bytes(), floats.values.bytes())) rounded[size].replace_constant(id, floats);
    }
  }
}

}  // namespace

Noise restore_sensitive_filters(const std::vector<Graph>& exact, std::vector<Graph>& rounded, const Trials& trials,
                                const Tolerance& usual, ThreadPool& threads, Reporter& reporter) {
  Noise left{std::vector<double>(exact.front().outputs().size())};
  for (size_t size = 0; size < exact.size(); ++size) {
    const Graph& graph = rounded[size];
    Judge judge(exact[size], threads);
    const std::vector<Trial> own = judge.prepared(trials.of(exact[size], size));
    const Tolerance tolerance = usual.for_model(exact[size], judge, own, threads);
    std::optional<cpu::Evaluator> evaluator;
    const auto noise_in = [&](const Trial& trial) {
      if (!evaluator) evaluator.emplace(judge.exposing(graph), threads);
      try {
        return judge.noise(trial, evaluator->run(trial.inputs));
      } catch (const InvalidInput&) {
        return Noise::ruined(judge.outputs());
      }
    };
    const auto mend = [&](const Trial& trial, double noise) {
      reporter.detail(fmt::format("a trial has {:.1f} dB with the rounded weights", snr_db_of(noise)));
      std::vector<ValueId> suspects;
      for (const Node& node : graph.nodes()) {
        if (has_rounded_filter(graph, node)) suspects.push_back(node.output);
      }
      Blame blame(exact[size], judge, trial, suspects, threads);
      for (const ValueId id : suspects) {
        cpu::Evaluator alone(htp::network::node_alone(graph, graph.producer(id)), threads);
        blame.set_result(id, alone.run(blame.operands(id)).front());
      }
      evaluator.reset();
      return blame.mend_worst(noise, {tolerance.wanted}, [&](ValueId id, double /*noise*/) {
        reporter.detail(fmt::format("the weights of {} stay floats", graph.value(id).name));
        restore(*exact[size].weight(graph.producer(id), 1), exact, rounded);
        blame.clear(id);
        return true;
      });
    };
    for (const Trial& trial : own) {
      for (double noise = noise_in(trial).worst(); noise > tolerance.most && mend(trial, noise);)
        noise = noise_in(trial).worst();
    }
    for (const Trial& trial : own) left.take_worse(noise_in(trial));
  }
  return left;
}

}  // namespace hexcast
