#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "backend/htp/lower/tensor/variant.h"
#include "backend/htp/qnn/qnn.h"
#include "compile/accuracy/blame.h"
#include "compile/accuracy/node_probes.h"
#include "compile/accuracy/tolerance.h"
#include "compile/target/partition.h"
#include "runtime/tensor/plan.h"

namespace hexcast {

// A plan on the simulator, the emulator or a chip, under the guard, before a judge.
class Trier {
 public:
  // The executor must outlive it. Without one it simulates.
  Trier(const Plan& plan, const Soc& soc, htp::Executor* executor, Judge& judge, ThreadPool& threads);

  Noise noise(const Example& example);

 private:
  Judge& judge_;
  std::unique_ptr<htp::Executor> simulator_;
  PlanRunner runner_;
};

// Decides in what type each node of one size works on one chip, or whether on the CPU, so that the outputs hold.
class PrecisionSearch {
 public:
  // All but `examples` must outlive it.
  PrecisionSearch(const Graph& graph, const Soc& soc, const Recipe& recipe, const Tolerance& tolerance,
                  std::vector<Example> examples, ThreadPool& threads, Reporter& reporter);

  Obstacles obstacles;
  htp::tensor::TensorVariant variant;  // the plain one, with the nodes' own precisions
  Judge judge;

  [[nodiscard]] const std::vector<Example>& examples() const { return examples_; }
  // Whether the example's noise is no reason to change anything.
  [[nodiscard]] bool holds(const Example& example, const Noise& noise) const;
  // The tuned variant, unless it undoes a node's own precision, and then the plain one.
  VariantChoices adopt(const VariantChoices& tuned);
  // In the worst example, which is the first.
  [[nodiscard]] const Noise& simulated_noise() const { return simulated_noise_; }

  Noise simulate(const Example& example);
  // Widens or moves nodes until every example holds on the simulator.
  void settle();
  // For an example that is no ordinary one: moves only light nodes at the model's ends, and only if it then holds.
  bool mend_cheaply(const Example& example, const Noise& noise);
  // For one of examples(), with its noise on the emulator. Says whether anything changed.
  bool mend_by_emulator(size_t index, const Noise& noise, const htp::Qnn& qnn);
  // Tries one node of each kind on the emulator, and mends the kinds that differ from the simulator's.
  bool check_nodes(const htp::Qnn& qnn);

  // Call it after changing `obstacles`.
  void forget_plan() { trier_.reset(); }
  [[nodiscard]] std::vector<ValueId> npu_nodes() const;

 private:
  [[nodiscard]] Plan plan(const VariantChoices& choices) const;
  void rank_examples(const std::vector<Noise>& noises);
  [[nodiscard]] VariantChoices variant_for(const Node& node) const;
  [[nodiscard]] std::vector<Precision> wider_types(const Node& node) const;
  bool widen(const Node& node);
  bool mend(const Node& node, double noise, const Example& example, bool at_any_cost);
  [[nodiscard]] Blame::Aim aim(const Example& example, bool at_any_cost) const;
  bool mend_by_simulator(const Example& example, const Noise& noise, bool at_any_cost);
  bool mend_by(const Example& example, const Noise& noise, const std::function<bool(bool at_any_cost)>& mend_worst);
  [[nodiscard]] double departure(const Probe& probe) const;
  bool mend_after_neighbours(const Example& example, const htp::Qnn& qnn);
  bool keep_off_npu(ValueId value);
  void simulate_node(Blame& blame, ValueId node) const;

  const Graph& graph_;
  const Soc& soc_;
  ThreadPool& threads_;
  Reporter& reporter_;
  std::vector<bool> follows_heavy_, precedes_heavy_;
  std::vector<Example> examples_;
  Tolerance tolerance_;
  Noise simulated_noise_;
  std::optional<Trier> trier_;
};

}  // namespace hexcast
