#include "models/switched_adapters.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <cmath>
#include <set>

#include "graph/adapters.h"
#include "graph/layers.h"
#include "hub/hub.h"

namespace hexcast {
namespace {

constexpr int64_t kHighestRank = 256;
constexpr size_t kMostAdapters = 32;
constexpr const char* kMergeIt = "compile the adapter by itself, which merges it into its base";

bool are_same_name(std::string_view one, std::string_view other) {
  const auto lower = [](unsigned char letter) { return std::tolower(letter); };
  return std::ranges::equal(one, other, {}, lower, lower);
}

// Models of one shape cannot be told apart by their tensors, and a folder may have any name.
void check_base(const Settings& config, const ModelFiles::Identity& base, Reporter& reporter) {
  const std::string wanted = config.text(kAdapterBase, "");
  std::error_code ignored;
  if (wanted.empty() || are_same_name(wanted, base.hub_id) || fs::equivalent(wanted, base.location, ignored)) return;
  const std::string cause = fmt::format("{} names {:.200} as its base, not {}", config.source(), wanted,
                                        base.hub_id.empty() ? base.location : base.hub_id);
  if (base.hub_id.empty() ? fs::is_directory(wanted, ignored) : is_hub_id(wanted))
    throw Error(cause, fmt::format("compile that base; or if the two are the same, change {} in a copy of the adapter",
                                   kAdapterBase));
  reporter.notice(fmt::format("warning: {}; check that the two are the same model", cause));
}

// The saved matrix whose rows a constant has, under its own name or that of a part.
std::string origin_of(const std::string& constant, const TensorMap& saved) {
  const size_t end = constant.rfind('.');
  return saved.contains(constant) ? constant : constant.substr(0, constant.rfind('.', end - 1)) + constant.substr(end);
}

void check_factors(const std::string& adapter, const std::string& matrix, const LoraAdapter::Factors& factors) {
  if (factors.a.rows() > std::min(kHighestRank, factors.a.columns())) {
    throw Error(fmt::format("the adapter {} has a rank of {} for {}, and at most {} can be switched", adapter,
                            factors.a.rows(), matrix, std::min(kHighestRank, factors.a.columns())),
                kMergeIt);
  }
  for (const Tensor* factor : {&factors.a, &factors.b}) {
    if (!std::ranges::all_of(factor->as<float>(), [](float value) { return std::isfinite(value); }))
      throw Error(fmt::format("the adapter {} has a NaN or an infinity for {}", adapter, matrix),
                  "train or download it again");
  }
}

}  // namespace

SwitchedAdapters::SwitchedAdapters(const ModelSource& source, const ModelFiles& base, Reporter& reporter) {
  if (source.adapters.size() > kMostAdapters)
    throw UsageError(fmt::format("a bundle holds at most {} adapters", kMostAdapters), "give fewer --lora");
  for (const auto& [name, place] : source.adapters) {
    const std::unique_ptr<ModelFiles> files = open_model_files(place, reporter);
    check_base(files->settings(kAdapterConfig), base.identity(), reporter);
    adapters_.emplace(name, LoraAdapter(*files));
    files->finish(ModelFiles::Fetched::Everything);
  }
}

// The builder moves and scales a matrix's rows, and b's must follow. So it builds the graph once more, with each b in
// the first columns of its matrix.
void SwitchedAdapters::add_to(Graph& graph, const DecoderConfig& config, const TensorNames& names,
                              const WeightSet& weights) const {
  for (const auto& [name, adapter] : adapters_) {
    const std::map<std::string, LoraAdapter::Factors> all = adapter.factors_for(weights.taken());
    TensorMap tensors = weights.taken();
    std::set<std::string> left;
    for (const auto& [matrix, factors] : all) {
      check_factors(name, matrix, factors);
      left.insert(matrix);
      tensors[matrix] = Tensor::derived(tensors[matrix].shape(), factors.b,
                                        [columns = factors.a.columns()](const Tensor& b, int64_t row, float* out) {
                                          std::fill_n(out, columns, 0.F);
                                          b.read_row(row, out);
                                        });
    }
    WeightSet stand_ins(weights.source(), std::move(tensors));
    const Graph moved = build_decoder(config, names, stand_ins);
    for (const Branch& branch : Layers(moved).branches) {
      const Node& block = moved.nodes()[branch.op];
      for (const ValueId id : block.inputs) {
        if (id == kAbsent || !moved.value(id).is_constant() || block.op == Op::Experts) continue;
        const Value& matrix = moved.value(id);
        const auto found = all.find(origin_of(matrix.name, weights.taken()));
        if (found == all.end()) continue;
        left.erase(found->first);
        const int64_t rank = found->second.a.rows();
        std::vector<float> b, row(matrix.shape[1]);
        for (int64_t r = 0; r < matrix.shape[0]; ++r) {
          matrix.constant.read_row(r, row.data());
          b.insert(b.end(), row.begin(), row.begin() + rank);
        }
        graph.add_constant(Adapters::constant_name(name, Adapters::Factor::A, matrix.name), {found->second.a});
        graph.add_constant(Adapters::constant_name(name, Adapters::Factor::B, matrix.name),
                           {Tensor(DType::F32, {matrix.shape[0], rank}, std::move(b))});
      }
    }
    if (!left.empty())
      throw Error(fmt::format("the adapter {} changes {}, which cannot be switched", name, *left.begin()), kMergeIt);
  }
}

}  // namespace hexcast
