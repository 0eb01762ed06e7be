#include "compile/precision/sensitive_filters.h"

#include <fmt/format.h>

#include <algorithm>

#include "backend/htp/lower/tensor/lower.h"
#include "compile/accuracy/blame.h"
#include "graph/checks.h"
#include "graph/indexing.h"
#include "runtime/tensor/signal_to_noise.h"

namespace hexcast {
namespace {

// Once filters are chosen by the examples, those flatter the rest. So they must do better than is wanted, and what is
// reported is no better than the limit.
constexpr double kMarginOfFitted = 2, kSlack = 1.1, kNoRounding = 1e-10;

bool is_narrower(const Graph& graph, const Graph& wider, ValueId id) {
  const Weight& own = graph.value(id).constant;
  return own.scales.present() && own.values.dtype() != wider.value(id).constant.values.dtype();
}

bool has_narrower_filter(const Graph& graph, const Graph& wider, const Node& node) {
  const auto is_fixed = [&](ValueId id) { return id == kAbsent || is_filled(graph.shape(id)); };
  return node.inputs.size() > 1 && node.inputs[1] != kAbsent && graph.value(node.inputs[1]).constant.scales.present() &&
         is_narrower(graph, wider, node.inputs[1]) && std::ranges::all_of(node.inputs, is_fixed);
}

void restore(const Weight& better, const std::vector<Graph>& wider, std::vector<Graph>& rounded) {
  for (size_t size = 0; size < wider.size(); ++size) {
    for (ValueId id = 0; id < std::ssize(wider[size].values()); ++id) {
      const Weight& own = wider[size].value(id).constant;
      if (!is_narrower(rounded[size], wider[size], id) || own.values.shape() != better.values.shape()) continue;
      if (std::ranges::equal(own.values.bytes(), better.values.bytes())) rounded[size].replace_constant(id, own);
    }
  }
}

}  // namespace

Noise restore_sensitive_filters(const std::vector<Graph>& exact, const std::vector<Graph>& wider,
                                std::vector<Graph>& rounded, const Examples& examples,
                                const std::vector<std::vector<Example>>& calibrated, const Tolerance& usual,
                                ThreadPool& threads, Reporter& reporter) {
  Noise left{std::vector<double>(exact.front().outputs().size())};
  for (size_t size = 0; size < exact.size(); ++size) {
    const Graph& graph = rounded[size];
    Judge judge(exact[size], threads);
    std::vector<Example> own = examples.of(exact[size], size);
    own.insert(own.end(), calibrated[size].begin(), calibrated[size].end());
    own = judge.prepared(std::move(own));
    const Tolerance tolerance = usual.for_model(exact[size], judge, own, threads);
    std::optional<cpu::Evaluator> evaluator;
    const auto noise_in = [&](const Example& example) {
      if (!evaluator) evaluator.emplace(judge.exposing(graph), threads);
      try {
        return judge.noise(example, evaluator->run(example.inputs));
      } catch (const InvalidInput&) {
        return Noise::ruined(judge.outputs());
      }
    };
    const auto mend = [&](const Example& example, double noise) {
      reporter.detail(fmt::format("a trial has {:.1f} dB with the rounded weights", snr_db_of(noise)));
      std::vector<ValueId> suspects;
      for (const Node& node : graph.nodes()) {
        if (has_narrower_filter(graph, wider[size], node)) suspects.push_back(node.output);
      }
      Blame blame(exact[size], judge, example, suspects, threads);
      for (const ValueId id : suspects) {
        cpu::Evaluator alone(htp::tensor::node_alone(graph, graph.producer(id)), threads);
        blame.set_result(id, alone.run(blame.operands(id)).front());
      }
      evaluator.reset();
      return blame.mend_worst(noise, {tolerance.wanted / kMarginOfFitted / 2}, [&](ValueId id, double /*noise*/) {
        const Weight& better = *wider[size].weight(graph.producer(id), 1);
        reporter.detail(fmt::format("the weights of {} stay {}", graph.value(id).name,
                                    better.scales.present() ? "at 8 bits" : "floats"));
        restore(better, wider, rounded);
        blame.clear(id);
        return true;
      });
    };
    // The worst example first, since mending it may mend the others.
    std::vector<Noise> noises(own.size());
    bool is_fitted = false;
    while (!own.empty()) {
      std::ranges::transform(own, noises.begin(), noise_in);
      const auto worst = std::ranges::max_element(noises, {}, &Noise::worst);
      const double limit = is_fitted ? tolerance.wanted / kMarginOfFitted : tolerance.most;
      if (worst->worst() <= limit || !mend(own[worst - noises.begin()], worst->worst())) break;
      is_fitted = true;
    }
    for (const Noise& noise : noises) left.take_worse(noise);
    for (double& ratio : left.ratios) {
      if (is_fitted && ratio > kNoRounding) ratio = std::max(ratio, tolerance.most / kSlack);
    }
  }
  return left;
}

}  // namespace hexcast
