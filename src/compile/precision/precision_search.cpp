#include "compile/precision/precision_search.h"

#include <fmt/format.h>

#include <algorithm>

#include "backend/htp/lower/tensor/lower.h"
#include "graph/builder.h"
#include "graph/checks.h"
#include "graph/flow.h"
#include "runtime/tensor/guard.h"
#include "runtime/tensor/signal_to_noise.h"
#include "runtime/tensor/simulated_plan.h"

namespace hexcast {
namespace {

constexpr int kMostRounds = 16;
constexpr double kPlainlyWrong = 0.03;  // of noise over signal

}  // namespace

Trier::Trier(const Plan& plan, const Soc& soc, htp::Executor* executor, Judge& judge, ThreadPool& threads)
    : judge_(judge),
      simulator_(executor == nullptr ? make_simulator(plan, soc, threads) : nullptr),
      runner_(plan, executor == nullptr ? simulator_.get() : executor, threads, guard_ports(plan)) {}

Noise Trier::noise(const Example& example) {
  Noise ruined = Noise::ruined(judge_.outputs());
  try {
    return judge_.noise(example, runner_.run(example.inputs));
  } catch (const Untrusted& error) {
    ruined.untrusted = error.value;
  } catch (const InvalidInput&) {
    return ruined;  // the reference took these inputs, so a rounding has spoilt an index
  }
  return ruined;
}

PrecisionSearch::PrecisionSearch(const Graph& graph, const Soc& soc, const Recipe& recipe, const Tolerance& tolerance,
                                 std::vector<Example> examples, ThreadPool& threads, Reporter& reporter)
    : variant{.precision = recipe.activations},
      judge(graph, threads),
      graph_(graph),
      soc_(soc),
      threads_(threads),
      reporter_(reporter),
      follows_heavy_(follows_heavy(graph)),
      precedes_heavy_(precedes_heavy(graph)),
      examples_(judge.prepared(std::move(examples))),
      tolerance_(tolerance.for_model(graph, judge, examples_, threads)) {
  for (const auto& [id, reason] : known_obstacles(graph, soc, variant.choices())) {
    // A chip without fp16 takes a float filter in 16 bits.
    if (soc.has_fp16() || !is_heavy(graph, graph.producer(id)) || !widen(graph.producer(id))) obstacles[id] = reason;
  }
}

Plan PrecisionSearch::plan(const VariantChoices& choices) const {
  Plan made{judge.exposing(graph_)};
  for (const Part& part : partition(graph_, obstacles).parts) {
    const CompiledGraph wanted{.name = fmt::format("part{}", made.calls.size()), .variant = choices};
    const CompiledGraph described = describe_part(made.graph, part, soc_, wanted);
    made.calls.push_back({described, htp::tensor::values_at(made.graph, described.inputs),
                          htp::tensor::values_at(made.graph, described.outputs)});
  }
  return made;
}

std::vector<ValueId> PrecisionSearch::npu_nodes() const {
  std::vector<ValueId> nodes;
  for (const Part& part : partition(graph_, obstacles).parts) nodes.insert(nodes.end(), part.begin(), part.end());
  return nodes;
}

Noise PrecisionSearch::simulate(const Example& example) {
  reporter_.stop_if_asked();
  if (!trier_) trier_.emplace(plan(variant.choices()), soc_, nullptr, judge, threads_);
  return trier_->noise(example);
}

void PrecisionSearch::rank_examples(const std::vector<Noise>& noises) {
  std::multimap<double, Example, std::greater<>> ranked;
  simulated_noise_ = {std::vector<double>(judge.outputs())};
  for (size_t i = 0; i < examples_.size(); ++i) {
    simulated_noise_.take_worse(noises[i]);
    examples_[i].settled = noises[i].worst();
    ranked.emplace(noises[i].worst(), std::move(examples_[i]));
  }
  examples_.clear();
  for (auto& [noise, example] : ranked) examples_.push_back(std::move(example));
}

bool PrecisionSearch::holds(const Example& example, const Noise& noise) const {
  return noise.worst() <= std::max(tolerance_.most, std::min(2 * example.settled, tolerance_.of_many));
}

VariantChoices PrecisionSearch::adopt(const VariantChoices& tuned) {
  if (variant.node_precisions.empty() || tuned == variant.choices()) return tuned;
  Trier trier(plan(tuned), soc_, nullptr, judge, threads_);
  return std::ranges::all_of(examples_, [&](const Example& example) { return holds(example, trier.noise(example)); })
             ? tuned
             : variant.choices();
}

// Without the other nodes' precisions, which may be thousands.
VariantChoices PrecisionSearch::variant_for(const Node& node) const {
  htp::tensor::TensorVariant own{.precision = variant.precision};
  const auto precision = variant.node_precisions.find(htp::tensor::name_in_model(node.name));
  if (precision != variant.node_precisions.end()) own.node_precisions.insert(*precision);
  return own.choices();
}

// In the order to try them, from the node's present one on.
std::vector<Precision> PrecisionSearch::wider_types(const Node& node) const {
  const bool has_float_filter = (node.op == Op::Linear || node.op == Op::Conv || node.op == Op::ConvTranspose) &&
                                !graph_.value(node.inputs[1]).constant.scales.present();
  std::vector<Precision> types;
  if (variant.precision == Precision::Fixed8 && !has_float_filter) types.push_back(Precision::Fixed16);
  if (variant.precision != Precision::Half && soc_.has_fp16()) types.push_back(Precision::Half);
  if (variant.precision != Precision::Half && has_float_filter) types.push_back(Precision::Fixed16);
  const auto own = variant.node_precisions.find(htp::tensor::name_in_model(node.name));
  if (own == variant.node_precisions.end()) return types;
  const auto tried = std::ranges::find(types, own->second);
  return {tried == types.end() ? tried : tried + 1, types.end()};
}

// One of the model's nodes may have become several, and the type is for them all.
bool PrecisionSearch::widen(const Node& node) {
  const std::string name(htp::tensor::name_in_model(node.name));
  for (const Precision precision : wider_types(node)) {
    const htp::tensor::TensorVariant wider{variant.precision, {{name, precision}}};
    const auto obstacle = [&](const Node& each) {
      return htp::tensor::obstacle(htp::tensor::node_alone(graph_, each), soc_, wider.choices());
    };
    if (obstacle(node)) continue;
    for (const Node& other : graph_.nodes()) {
      if (&other == &node || htp::tensor::name_in_model(other.name) != name || obstacles.contains(other.output))
        continue;
      if (const auto why = obstacle(other)) obstacles[other.output] = *why;
    }
    variant.node_precisions[name] = precision;
    reporter_.detail(fmt::format("{} works in {}", name, precision == Precision::Half ? "fp16" : "16 bits"));
    return true;
  }
  return false;
}

// A node in the middle that goes to the CPU costs a call, and a heavy one its work too, so it must matter by itself.
bool PrecisionSearch::mend(const Node& node, double noise, const Example& example, bool at_any_cost) {
  forget_plan();
  if (widen(node)) return true;
  const bool is_inner = follows_heavy_[node.output] && precedes_heavy_[node.output];
  const double worth = !is_inner && !is_heavy(graph_, node) ? tolerance_.most / 2
                       : example.is_sample                  ? tolerance_.most
                       : is_heavy(graph_, node)             ? tolerance_.for_heavy
                                                            : 2 * tolerance_.most;
  if (noise < worth && !at_any_cost) return false;
  obstacles[node.output] = noise >= 1
                               ? "its numbers leave the range that the NPU gets right"
                               : fmt::format("on the NPU it alone would leave an output {:.0f} dB", snr_db_of(noise));
  reporter_.detail(fmt::format("{} goes to the CPU: {}", node.name, obstacles[node.output]));
  return true;
}

Blame::Aim PrecisionSearch::aim(const Example& example, bool at_any_cost) const {
  if (at_any_cost) return {(example.is_sample ? tolerance_.most : tolerance_.of_many) / 2};
  // In fp16 nothing can be widened, and mend() would move no node that adds less.
  return {tolerance_.wanted, variant.precision == Precision::Half ? tolerance_.most / 2 : tolerance_.wanted / 8};
}

void PrecisionSearch::simulate_node(Blame& blame, ValueId node) const {
  if (obstacles.contains(node)) return blame.clear(node);
  const Node& made = graph_.producer(node);
  const Graph alone = htp::tensor::node_alone(graph_, made);
  blame.set_result(node, hexcast::simulate(alone, soc_, variant_for(made), threads_).run(blame.operands(node)).front());
}

bool PrecisionSearch::mend_by_simulator(const Example& example, const Noise& noise, bool at_any_cost) {
  Blame blame(graph_, judge, example, npu_nodes(), threads_);
  std::map<ValueId, VariantChoices> simulated_as;
  const auto simulate_afresh = [&](ValueId id) {
    simulate_node(blame, id);
    simulated_as[id] = variant_for(graph_.producer(id));
  };
  std::ranges::for_each(blame.suspects(), simulate_afresh);
  return blame.mend_worst(noise.worst(), aim(example, at_any_cost), [&](ValueId id, double own) {
    const Node& node = graph_.producer(id);
    // It may have been widened with a sibling.
    if (simulated_as[id] == variant_for(node) && !obstacles.contains(id) && !mend(node, own, example, at_any_cost))
      return false;
    simulate_afresh(id);
    return true;
  });
}

// For a value that the guard stops, though it does no harm.
bool PrecisionSearch::keep_off_npu(ValueId value) {
  forget_plan();
  const size_t known = obstacles.size();
  for (const ValueId id : npu_nodes()) {
    if (id == value || std::ranges::count(graph_.producer(id).inputs, value) != 0)
      obstacles[id] = "its numbers leave the range that the NPU gets right";
  }
  return obstacles.size() > known;
}

void PrecisionSearch::settle() {
  std::vector<bool> is_settled(examples_.size());  // as good as it can afford to be
  std::vector<Noise> noises(examples_.size());
  bool changed = true;
  for (int round = 0; round <= kMostRounds * std::ssize(examples_); ++round) {
    std::optional<size_t> worst;
    for (size_t i = 0; i < examples_.size(); ++i) {
      if (changed) noises[i] = simulate(examples_[i]);
      if (!is_settled[i] && noises[i].worst() > tolerance_.most &&
          (!worst || noises[i].worst() > noises[*worst].worst()))
        worst = i;
    }
    if (!worst || round == kMostRounds * std::ssize(examples_)) break;
    const Noise& noise = noises[*worst];
    const Example& example = examples_[*worst];
    reporter_.detail(fmt::format("trial {} has {:.1f} dB on the simulator", *worst + 1, snr_db_of(noise.worst())));
    changed = mend_by(example, noise, [&](bool at_any_cost) { return mend_by_simulator(example, noise, at_any_cost); });
    is_settled[*worst] = !changed;
  }
  rank_examples(noises);
}

// What is worth its cost comes first.
bool PrecisionSearch::mend_by(const Example& example, const Noise& noise, const std::function<bool(bool)>& mend_worst) {
  if (mend_worst(false) || (noise.untrusted && keep_off_npu(*noise.untrusted))) return true;
  return noise.worst() > (example.is_sample ? tolerance_.most : tolerance_.of_many) && mend_worst(true);
}

bool PrecisionSearch::mend_cheaply(const Example& example, const Noise& noise) {
  std::vector<ValueId> at_the_ends = npu_nodes();
  std::erase_if(at_the_ends, [&](ValueId id) {
    return multiply_adds(graph_, graph_.producer(id)) > 0 || (follows_heavy_[id] && precedes_heavy_[id]);
  });
  if (at_the_ends.empty() || multiply_adds(graph_) == 0) return false;
  Blame blame(graph_, judge, example, at_the_ends, threads_);
  for (const ValueId id : blame.suspects()) simulate_node(blame, id);
  std::vector<ValueId> culprits;
  blame.mend_worst(noise.worst(), {tolerance_.wanted, tolerance_.wanted / 2}, [&](ValueId id, double /*noise*/) {
    culprits.push_back(id);
    blame.clear(id);
    return true;
  });
  // With all that lies between them and the model's ends, so that no call is added.
  std::vector<bool> is_moved = downstream_of(
      graph_, culprits, [&](const Node& node, size_t input) { return follows_heavy_[node.inputs[input]]; });
  for (auto node = graph_.nodes().rbegin(); node != graph_.nodes().rend(); ++node) {
    for (const ValueId id : node->inputs) {
      if (id != kAbsent && is_moved[node->output] && !follows_heavy_[id]) is_moved[id] = true;
    }
  }
  std::erase_if(at_the_ends, [&](ValueId id) { return !is_moved[id]; });
  if (at_the_ends.empty() || !takes_less_than_a_call(graph_, at_the_ends)) return false;

  const Obstacles before = obstacles;
  for (const ValueId id : at_the_ends) obstacles[id] = "on the CPU it takes inputs of more scales";
  forget_plan();
  if (holds(example, simulate(example))) return true;
  obstacles = before;
  forget_plan();
  return false;
}

bool PrecisionSearch::mend_by_emulator(size_t index, const Noise& noise, const htp::Qnn& qnn) {
  Example& example = examples_[index];
  // The emulator's small errors add to the simulator's, and finding them takes long.
  const double usual = example.is_sample ? 1.5 * tolerance_.most
                                         : std::clamp(4 * example.settled, 2 * tolerance_.most,
                                                      std::max(2 * tolerance_.most, tolerance_.of_many));
  example.settled = noise.worst();
  if (noise.worst() <= usual) return false;
  Blame blame(graph_, judge, example, npu_nodes(), threads_);
  std::vector<Probe> probes;
  std::vector<ValueId> probed;
  for (const ValueId id : blame.suspects()) {
    const Node& node = graph_.producer(id);
    if (node.op == Op::Reshape || graph_.value(id).dtype != DType::F32) continue;
    probes.push_back({htp::tensor::node_alone(graph_, node), variant_for(node), {blame.operands(id)}});
    probed.push_back(id);
  }
  run_probes(probes, soc_, qnn, threads_, reporter_);
  std::map<ValueId, VariantChoices> probed_as;
  for (size_t i = 0; i < probes.size(); ++i) {
    if (!probes[i].results.empty()) blame.set_result(probed[i], probes[i].results[0][0]);
    probed_as[probed[i]] = probes[i].variant;
  }
  const auto mend_all = [&](bool at_any_cost) {
    return blame.mend_worst(noise.worst(), aim(example, at_any_cost), [&](ValueId id, double own) {
      const Node& node = graph_.producer(id);
      if (probed_as[id] == variant_for(node) && !mend(node, own, example, at_any_cost)) return false;
      blame.clear(id);
      return true;
    });
  };
  // What single nodes do not explain is no reason to move them.
  if (noise.worst() > kPlainlyWrong && blame.noise_of(blame.suspects()) < noise.worst() / 10 &&
      mend_after_neighbours(example, qnn))
    return true;
  return mend_by(example, noise, mend_all);
}

// Of what the emulator gives, against the simulator.
double PrecisionSearch::departure(const Probe& probe) const {
  if (probe.results.empty()) return 0;
  const std::vector<Tensor> simulated =
      hexcast::simulate(probe.graph, soc_, probe.variant, threads_).run(probe.inputs.front());
  double worst = 0;
  for (size_t i = 0; i < simulated.size(); ++i) {
    Energies energies;
    if (is_float(simulated[i].dtype())) energies.add(simulated[i].to_floats(), probe.results.front()[i].to_floats());
    worst = std::max(worst, energies.ratio());
  }
  return worst;
}

// QNN gets some nodes wrong only when it fuses them. The one that ends a part's shortest wrong start takes the blame.
bool PrecisionSearch::mend_after_neighbours(const Example& example, const htp::Qnn& qnn) {
  for (const Part& part : partition(graph_, obstacles).parts) {
    const auto is_right = [&](const ValueId& last) {
      const Border border = border_of(graph_, {part.data(), &last + 1});
      const std::vector<Tensor> given =
          cpu::Evaluator(subgraph(graph_, graph_.inputs(), border.inputs), threads_).run(example.inputs);
      std::vector<Probe> probes;
      probes.push_back({subgraph(graph_, border.inputs, border.outputs), variant.choices(), {given}});
      run_probes(probes, soc_, qnn, threads_, reporter_);
      return departure(probes.front()) < kPlainlyWrong;
    };
    const auto culprit = std::ranges::partition_point(part, is_right);
    if (culprit == part.end()) continue;
    forget_plan();
    if (!widen(graph_.producer(*culprit))) obstacles[*culprit] = "the emulator gets it wrong after its neighbours";
    return true;
  }
  return false;
}

bool PrecisionSearch::check_nodes(const htp::Qnn& qnn) {
  if (examples_.empty()) return false;
  std::map<std::string, std::vector<ValueId>> kinds;
  for (const ValueId id : npu_nodes()) {
    const Node& node = graph_.producer(id);
    if (node.op != Op::Reshape) kinds[kind_of(graph_, node, variant)].push_back(id);
  }
  std::vector<ValueId> firsts;
  for (const auto& [kind, nodes] : kinds) firsts.push_back(nodes.front());
  const Blame values(graph_, judge, examples_.front(), firsts, threads_);
  std::vector<Probe> probes;
  for (const ValueId id : firsts) {
    const Node& node = graph_.producer(id);
    shorten(
        probes.emplace_back(Probe{htp::tensor::node_alone(graph_, node), variant_for(node), {values.operands(id)}}));
  }
  run_probes(probes, soc_, qnn, threads_, reporter_);

  bool changed = false;
  auto kind = kinds.begin();
  for (const Probe& probe : probes) {
    const std::vector<ValueId>& nodes = kind++->second;
    const double ratio = departure(probe);
    if (ratio <= tolerance_.for_heavy) continue;
    const std::map before = variant.node_precisions;
    for (const ValueId id : nodes) {
      const Node& node = graph_.producer(id);
      const auto name = htp::tensor::name_in_model(node.name);
      const bool is_widened = variant.node_precisions.contains(name) &&
                              (!before.contains(name) || before.find(name)->second != variant.precision_of(name));
      if (!is_widened && !widen(node))
        obstacles[id] = fmt::format("the emulator gets it wrong: {:.0f} dB", snr_db_of(ratio));
    }
    forget_plan();
    changed = true;
  }
  return changed;
}

}  // namespace hexcast
