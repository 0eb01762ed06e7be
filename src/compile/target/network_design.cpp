#include "compile/target/network_design.h"

#include <fmt/format.h>

#include <algorithm>
#include <deque>
#include <set>

#include "backend/htp/lower/tensor/lower.h"
#include "backend/htp/lower/tensor/variant.h"
#include "backend/htp/qnn/qnn_executor.h"
#include "base/crash_note.h"
#include "compile/accuracy/node_probes.h"
#include "compile/calibration/range_ladder.h"
#include "graph/flow.h"
#include "runtime/tensor/bundled_network.h"
#include "runtime/tensor/guard.h"
#include "runtime/tensor/signal_to_noise.h"

namespace hexcast {
namespace {

namespace tensor = htp::tensor;

// Variants are tried on the start of a larger model, which must reach to its second layer's attention.
constexpr int64_t kTrialMultiplyAdds = 2'500'000'000;
constexpr int64_t kDeepTrial = 5;  // attentions
// About a minute of the emulator's time.
constexpr int64_t kEmulatedMultiplyAdds = 20'000'000'000;
// What the runs after the first may take.
constexpr int64_t kFurtherWork = 400'000'000;
constexpr int kMostBisections = 6, kMostMendings = 6;

// In multiply-adds: the emulator takes about as long over an element as over 25 of those.
int64_t emulated_work(const Graph& graph) {
  int64_t work = 1 + multiply_adds(graph);
  for (const Node& node : graph.nodes())
    work += node.op == Op::Reshape ? 0 : 25 * std::abs(element_count(graph.shape(node.output)));
  return work;
}

std::span<const ValueId> trial_nodes(const Graph& graph, std::span<const ValueId> part, int64_t least_attentions) {
  const auto attends = [&](ValueId id) { return graph.producer(id).op == Op::Attention; };
  const int64_t wanted = std::min<int64_t>(least_attentions, std::ranges::count_if(part, attends));
  int64_t work = 0, attentions = 0;
  return {part.begin(), std::ranges::find_if(part, [&](ValueId id) {
            attentions += attends(id) ? 1 : 0;
            const int64_t before = std::exchange(work, work + multiply_adds(graph, graph.producer(id)));
            return before > kTrialMultiplyAdds && attentions >= wanted;
          })};
}

std::string list_nodes(const std::vector<CpuNode>& nodes) {
  constexpr size_t kMostListed = 12;
  std::string text;
  for (const CpuNode& each : std::span(nodes).first(std::min(nodes.size(), kMostListed))) {
    text += fmt::format("\n  {} ({}): {}", each.node, each.op, each.reason);
  }
  return nodes.size() > kMostListed ? fmt::format("{}\n  and {} more", text, nodes.size() - kMostListed) : text;
}

class NetworkDesign {
 public:
  NetworkDesign(const Compilation& compilation, const Component& component, std::string prefix, ChipBuilder& chip)
      : chip_(chip),
        prefix_(std::move(prefix)),
        sizes_(chip.graphs),
        component_(component),
        soc_(chip.soc),
        qnn_(*compilation.qnn),
        options_(compilation.options),
        threads_(compilation.threads),
        reporter_(compilation.reporter),
        target_(chip.target) {}

  void build(const Examples& examples, const Tolerance& tolerance);

 private:
  // A variant is checked, by compiling its example for the chip itself, only once QNN has refused the model.
  enum class Tuning : uint8_t { kUnchecked, kChecked, kNone };

  [[nodiscard]] CompiledGraph outline(std::string name, size_t size, VariantChoices variant) const;
  [[nodiscard]] VariantChoices plain_variant(size_t size) const { return searches_[size].variant.choices(); }
  [[nodiscard]] Partition place(size_t size) const;
  void add_size(size_t size, const Partition& placed, const VariantChoices& variant);
  VariantChoices choose_variant(size_t size, const Partition& placed, Tuning tuning);
  void ask_qnn(size_t size, const Partition& placed);
  bool ask_qnn_about_prefixes(size_t size, const Partition& placed);
  void compile();
  [[nodiscard]] std::unique_ptr<htp::Executor> open_binaries() const;
  bool measure(bool may_mend);

  ChipBuilder& chip_;
  std::string prefix_;  // of its graphs' names
  std::span<const Graph> sizes_;
  const Component& component_;
  const Soc& soc_;
  const htp::Qnn& qnn_;
  const CompileOptions& options_;
  ThreadPool& threads_;
  Reporter& reporter_;
  std::deque<PrecisionSearch> searches_;  // this and the next by size
  std::deque<RangeLadder> ladders_;
  std::map<size_t, VariantChoices> tuned_;  // by size; a few nodes that are mended later do not change it
  Target& target_;
};

CompiledGraph NetworkDesign::outline(std::string name, size_t size, VariantChoices variant) const {
  return {.name = std::move(name), .variant = std::move(variant), .size = static_cast<int32_t>(size)};
}

Partition NetworkDesign::place(size_t size) const {
  Partition placed = partition(sizes_[size], searches_[size].obstacles);
  if (!options_.strict || placed.refused.empty()) return placed;
  throw Error(fmt::format("the {} cannot take these nodes:{}", soc_.name, list_nodes(placed.refused)),
              "leave out --strict to run them on the CPU");
}

void NetworkDesign::add_size(size_t size, const Partition& placed, const VariantChoices& variant) {
  const auto count = static_cast<int32_t>(placed.parts.size());
  for (int32_t index = 0; index < count; ++index) {
    CompiledGraph wanted =
        outline(fmt::format("{}size{}_{}_of_{}", prefix_, size + 1, index + 1, count), size, variant);
    wanted.shard = index;
    wanted.shards = count;
    target_.graphs.push_back(describe_part(sizes_[size], placed.parts[index], soc_, wanted));
  }
  std::set<std::string> listed;
  for (const CpuNode& each : target_.cpu_nodes) listed.insert(each.node);
  std::ranges::copy_if(placed.cpu_nodes, std::back_inserter(target_.cpu_nodes),
                       [&](const CpuNode& each) { return !listed.contains(each.node); });
}

// Compiles one node of each kind on its own, to find those that QNN refuses.
void NetworkDesign::ask_qnn(size_t size, const Partition& placed) {
  const Graph& graph = sizes_[size];
  Obstacles& obstacles = searches_[size].obstacles;
  std::map<std::string, Part> kinds;
  for (const Part& part : placed.parts) {
    for (const ValueId id : part) kinds[kind_of(graph, graph.producer(id), searches_[size].variant)].push_back(id);
  }
  std::vector<CompiledGraph> probes;
  std::vector<const Part*> probed;
  for (const auto& [kind, nodes] : kinds) {
    const CompiledGraph wanted = outline(fmt::format("node{}", probes.size()), size, plain_variant(size));
    probes.push_back(tensor::lower(tensor::node_alone(graph, graph.producer(nodes.front())), soc_, wanted).description);
    probed.push_back(&nodes);
  }
  Progress progress(reporter_, fmt::format("Finding what the {} refuses", soc_.name),
                    static_cast<double>(probes.size()));
  for (size_t next = 0; next < probes.size();) {
    try {
      compile_with_qnn(chip_.job({probes.begin() + static_cast<int64_t>(next), probes.end()}), reporter_,
                       [&](const CompiledGraph& /*done*/) {
                         ++next;
                         progress.advance();
                       });
    } catch (const Error& error) {
      if (next == probes.size() || error.cause().find(probes[next].name) == std::string::npos) throw;
      for (const ValueId id : *probed[next++]) obstacles[id] = error.cause();
    }
  }
}

// Some nodes fail only after their neighbours. The one that ends a part's shortest failing start takes the blame.
bool NetworkDesign::ask_qnn_about_prefixes(size_t size, const Partition& placed) {
  const Graph& graph = sizes_[size];
  Obstacles& obstacles = searches_[size].obstacles;
  const Progress progress(reporter_, fmt::format("Finding where the {} fails", soc_.name), 1);
  std::string cause;
  const auto compiles = [&](std::span<const ValueId> nodes) {
    const CompiledGraph probe = describe_part(graph, nodes, soc_, outline("a_part", size, plain_variant(size)));
    try {
      compile_with_qnn(chip_.job({probe}), reporter_);
      return true;
    } catch (const Error& error) {
      if (error.cause().find(probe.name) == std::string::npos) throw;
      cause = error.cause();
      return false;
    }
  };
  const size_t known = obstacles.size();
  for (const Part& part : placed.parts) {
    if (compiles(part)) continue;
    const auto culprit = std::partition_point(part.begin(), part.end() - 1,
                                              [&](const ValueId& last) { return compiles({part.data(), &last + 1}); });
    const std::string kind = kind_of(graph, graph.producer(*culprit), searches_[size].variant);
    for (const ValueId id : std::span(culprit, part.end())) {
      if (kind_of(graph, graph.producer(id), searches_[size].variant) == kind) obstacles[id] = cause;
    }
  }
  return obstacles.size() > known;
}

VariantChoices NetworkDesign::choose_variant(size_t size, const Partition& placed, Tuning tuning) {
  if (placed.parts.empty() || tuning == Tuning::kNone) return plain_variant(size);
  if (tuning == Tuning::kUnchecked && tuned_.contains(size)) {
    tensor::TensorVariant variant = tensor::TensorVariant::from(tuned_.at(size));
    variant.node_precisions = searches_[size].variant.node_precisions;
    return variant.choices();
  }
  const Graph& graph = sizes_[size];
  const std::span<const ValueId> part = *std::ranges::max_element(placed.parts, {}, &Part::size);
  const auto example_of = [&](int64_t attentions) {
    const std::span start = trial_nodes(graph, part, attentions);
    const std::string name = fmt::format("trial_{}size{}_{}", prefix_, size + 1, start.size());
    return describe_part(graph, start, soc_, outline(name, size, plain_variant(size)));
  };
  const CompiledGraph example = example_of(2);
  const std::vector<VariantChoices> variants = tensor::variants_to_try(graph, soc_, example);
  if (variants.size() == 1) return variants.front();
  const Progress progress(reporter_, fmt::format("Tuning for the {}", soc_.name), 1);
  std::vector<VariantChoices> ranked = chip_.tuner.rank(example, variants);
  // What rows save in spills shows only after several layers.
  if (const auto has_rows =
          [](const VariantChoices& each) { return tensor::TensorVariant::from(each).token_rows != 1; };
      std::ranges::any_of(ranked, has_rows) && !has_rows(ranked.front())) {
    tensor::TensorVariant in_rows = tensor::TensorVariant::from(ranked.front());
    in_rows.token_rows = tensor::TensorVariant::kManyRows;
    const std::vector<VariantChoices> deeper =
        chip_.tuner.rank(example_of(kDeepTrial), {ranked.front(), in_rows.choices()});
    ranked.insert(ranked.begin(), deeper.begin(), deeper.end());
  }
  ranked.push_back(plain_variant(size));
  if (tuning == Tuning::kUnchecked) return tuned_[size] = ranked.front();
  return tuned_[size] = chip_.tuner.first_accepted(example, ranked).value_or(plain_variant(size));
}

void NetworkDesign::compile() {
  std::vector<Partition> placed(sizes_.size());
  // QNN is asked about single nodes only once it has refused the whole.
  const auto attempt = [&](Tuning tuning) {
    target_.graphs.clear();
    target_.cpu_nodes.clear();
    for (size_t size = 0; size < sizes_.size(); ++size) placed[size] = place(size);
    try {
      for (size_t size = 0; size < sizes_.size(); ++size) {
        searches_[size].forget_plan();
        add_size(size, placed[size], searches_[size].adopt(choose_variant(size, placed[size], tuning)));
      }
      chip_.write_binaries([](const CompiledGraph& graph) { return fmt::format("part_{}", graph.shard + 1); });
      return std::optional<Error>();
    } catch (const Error& error) {
      return std::optional(error);
    }
  };
  std::optional<Error> failure = attempt(Tuning::kUnchecked);
  if (failure) {
    reporter_.detail(failure->cause());
    for (size_t size = 0; size < sizes_.size(); ++size) ask_qnn(size, placed[size]);
    failure = attempt(Tuning::kChecked);
  }
  if (failure) {
    reporter_.notice(fmt::format("trying again without tuning, after: {}", failure->cause()));
    failure = attempt(Tuning::kNone);
  }
  for (int round = 0; failure; ++round) {
    bool found = false;
    for (size_t size = 0; size < sizes_.size() && round < kMostBisections; ++size) {
      found = ask_qnn_about_prefixes(size, placed[size]) || found;
    }
    if (!found) throw Error(*failure);
    failure = attempt(Tuning::kNone);
  }
}

std::unique_ptr<htp::Executor> NetworkDesign::open_binaries() const {
  if (target_.measured_on == "emulator" && target_.shared_weights) return rebuild_binaries(chip_.folder(), soc_, qnn_);
  return htp::make_qnn_executor(qnn_, soc_, [this](const CompiledGraph& graph) {
    const std::string& file = target_.binaries[graph.binary];
    return htp::ContextBinary{file, std::make_shared<MappedFile>(chip_.folder() / file)};
  });
}

// On the chip or its emulator, since much of the error arises inside the NPU's ops. False if it had to mend something.
bool NetworkDesign::measure(bool may_mend) {
  const CrashNote note({fmt::format("QNN crashed while running the model for the {}", soc_.name),
                        "try another --quant, or another --qnn"});
  Noise worst{std::vector<double>(sizes_.front().outputs().size())};
  for (size_t size = 0; size < sizes_.size(); ++size) {
    PrecisionSearch& search = searches_[size];
    worst.take_worse(search.simulated_noise());
    if (target_.measured_on == "sim" || search.examples().empty()) continue;
    int64_t runs_left =
        target_.measured_on == "chip" ? INT64_MAX : 1 + kFurtherWork / std::ssize(sizes_) / emulated_work(sizes_[size]);
    std::unique_ptr<htp::Executor> executor = open_binaries();
    Trier trier(plan_of(search.judge.exposing(sizes_[size]), target_, size), soc_, executor.get(), search.judge,
                threads_);
    std::vector<Noise> noises;
    {
      const std::span examples = std::span(search.examples()).first(std::min(runs_left, std::ssize(search.examples())));
      Progress progress(reporter_, fmt::format("Measuring the error on the {}", soc_.name),
                        static_cast<double>(examples.size()));
      for (const Example& example : examples) {
        worst.take_worse(noises.emplace_back(trier.noise(example)));
        reporter_.detail(fmt::format("trial {} has {:.1f} dB on the {}", noises.size(),
                                     snr_db_of(noises.back().worst()), target_.measured_on));
        --runs_left;
        progress.advance();
      }
    }
    for (size_t i = 0; i < noises.size() && may_mend; ++i) {
      if (search.mend_by_emulator(i, noises[i], qnn_)) return false;
    }
    if (runs_left >= 2 && !ladders_.empty())
      ladders_[size].confirm([&](const Example& example) { return trier.noise(example); });
  }
  target_.npu.errors.clear();
  for (const Output& output : sizes_.front().outputs())
    target_.npu.errors.push_back({output.name, snr_db_of(worst.ratios[target_.npu.errors.size()])});
  return true;
}

void NetworkDesign::build(const Examples& examples, const Tolerance& tolerance) {
  int64_t work = 0;
  for (const Graph& graph : sizes_) work += multiply_adds(graph);
  target_.measured_on = local_soc() == &soc_ ? "chip" : work <= kEmulatedMultiplyAdds ? "emulator" : "sim";
  for (size_t size = 0; size < sizes_.size(); ++size)
    searches_.emplace_back(sizes_[size], soc_, component_.recipe, tolerance, examples.of(sizes_[size], size), threads_,
                           reporter_);

  const auto settle = [&](size_t size) {
    const Progress progress(reporter_, fmt::format("Choosing each node's precision for the {}", soc_.name), 1);
    searches_[size].settle();
  };
  for (int round = 0; round == 0 || !measure(round < kMostMendings); ++round) {
    ladders_.clear();
    for (size_t size = 0; size < sizes_.size(); ++size) {
      settle(size);
      for (int again = 0; target_.measured_on == "sim" && again < kMostMendings && searches_[size].check_nodes(qnn_);
           ++again)
        settle(size);
      if (examples.is_closed()) continue;
      const Progress progress(reporter_, fmt::format("Trying louder and quieter inputs for the {}", soc_.name), 1);
      ladders_.emplace_back(sizes_[size], examples, searches_[size]).climb(!options_.strict);
    }
    compile();
  }
  for (const RangeLadder& ladder : ladders_)
    target_.input_ranges = common_ranges(target_.input_ranges, ladder.ranges());
  if (const std::vector<CpuNode> refused = place(0).refused; !refused.empty()) {
    reporter_.notice(fmt::format("the {} leaves {} of the nodes to the CPU, such as {} ({})", soc_.name, refused.size(),
                                 refused.front().node, refused.front().op));
  }
}

}  // namespace

void design_network(const Compilation& compilation, const Component& component, const Examples& examples,
                    const Tolerance& tolerance, ChipBuilder& chip) {
  NetworkDesign(compilation, component, examples.is_closed() ? component.name + "_" : "", chip)
      .build(examples, tolerance);
}

}  // namespace hexcast
