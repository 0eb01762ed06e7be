#include "cli/commands/inspect_network.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "backend/htp/run/port_data.h"
#include "base/json.h"
#include "cli/terminal.h"
#include "graph/signature.h"
#include "runtime/tensor/bundled_network.h"
#include "runtime/tensor/guard.h"

namespace hexcast::cli {
namespace {

OrderedJson errors_json(const std::vector<OutputError>& errors) {
  OrderedJson json = OrderedJson::array();
  for (const auto& [output, snr] : errors) json.push_back({{"name", output}, {"snr_db", snr}});
  return json;
}

double worst(const std::vector<OutputError>& errors) {
  return errors.empty() ? 0 : std::ranges::min(errors, {}, &OutputError::snr_db).snr_db;
}

OrderedJson specs_json(const std::vector<TensorSpec>& specs) {
  OrderedJson json = OrderedJson::array();
  for (const TensorSpec& spec : specs)
    json.push_back({{"name", spec.name}, {"dtype", name_of(spec.dtype)}, {"shape", spec.shape}});
  return json;
}

// In the size where it is least.
double least_npu_share(const Bundle& bundle, const Target& target) {
  double least = 1;
  for (size_t size = 0; size < bundle.sizes().size(); ++size)
    least = std::min(least, npu_share(plan_of(bundle, target, size)));
  return least;
}

// Null for an input whose size does not matter to any chip.
void add_range(OrderedJson& input, const InputRanges& ranges) {
  const auto found = ranges.find(input["name"].get<std::string>());
  input["range"] = nullptr;
  if (found == ranges.end()) return;
  const InputRange& range = found->second;
  input.update({{"range", {range.values.low, range.values.high}},
                {"least_peak", range.least_peak},
                {"takes_zeros", range.takes_zeros}});
}

// A part of a model has tensors for each layer, which no user gives or reads.
size_t shown_count(const Bundle& bundle, size_t all) {
  return bundle.manifest().components.size() > 1 ? std::min<size_t>(all, 1) : all;
}

void print_errors(std::vector<OutputError> errors, const Bundle& bundle, std::string_view where) {
  const Component& component = bundle.component();
  if (shown_count(bundle, errors.size()) < errors.size()) errors = {{"the worst output", worst(errors)}};
  for (const auto& [output, snr] : errors) {
    print(fmt::format("  error     {}: {:.1f} dB from the float model ({} inputs{})\n", output, snr,
                      component.measured_with, where));
  }
}

}  // namespace

void add_network_json(const Bundle& bundle, OrderedJson& json) {
  const Component& component = bundle.component();
  json["kl"] = nullptr;
  for (const char* key : {"context", "prefill", "cpu_kl"}) json.erase(key);
  InputRanges ranges;
  for (const Target& target : component.targets) ranges = common_ranges(ranges, target.input_ranges);
  for (const Graph& graph : bundle.sizes()) {
    const Signature signature = signature_of(graph);
    std::map<std::string_view, int> ops;
    for (const Node& node : graph.nodes()) ++ops[info_of(node.op).name];
    json["sizes"].push_back(
        {{"inputs", specs_json(signature.inputs)}, {"outputs", specs_json(signature.outputs)}, {"ops", ops}});
    for (OrderedJson& input : json["sizes"].back()["inputs"]) add_range(input, ranges);
  }
  if (!component.pooling.empty()) json["pooling"] = component.pooling;
  json["measured_with"] = component.measured_with;
  json["cpu_outputs"] = errors_json(component.cpu.errors);
  double least = worst(component.cpu.errors);
  for (size_t i = 0; i < component.targets.size(); ++i) {
    const Target& target = component.targets[i];
    OrderedJson& entry = json["targets"][i];
    entry["kl"] = entry["top1"] = nullptr;
    entry["snr_db"] = worst(target.npu.errors);
    entry["outputs"] = errors_json(target.npu.errors);
    entry["measured_on"] = target.measured_on;
    entry["npu_share"] = least_npu_share(bundle, target);
    entry["cpu_nodes"] = OrderedJson::array();
    for (const auto& [node, op, reason] : target.cpu_nodes)
      entry["cpu_nodes"].push_back({{"node", node}, {"op", op}, {"reason", reason}});
    least = std::min(least, worst(target.npu.errors));
  }
  json["snr_db"] = least;
}

void print_network(const Bundle& bundle) {
  if (!bundle.component().pooling.empty()) print(fmt::format("  pooling   {}\n", bundle.component().pooling));
  for (size_t size = 0; size < bundle.sizes().size(); ++size) {
    if (bundle.sizes().size() > 1) print(fmt::format("  size {}\n", size + 1));
    const Signature signature = signature_of(bundle.sizes()[size]);
    for (const auto& [label, specs] :
         {std::pair("input", &signature.inputs), std::pair("output", &signature.outputs)}) {
      const size_t shown = shown_count(bundle, specs->size());
      for (const TensorSpec& spec : std::span(*specs).first(shown))
        print(fmt::format("  {:<9} {}: {} {}\n", label, spec.name, name_of(spec.dtype), to_string(spec.shape)));
      if (shown < specs->size())
        print(fmt::format("  {:<9} {} more, which --json lists\n", label, specs->size() - shown));
    }
  }
  print("\nCPU\n");
  if (const CpuPrecision bits = bundle.component().cpu_precision;
      !bundle.component().recipe.is_fixed_point() && bits != CpuPrecision::Float)
    print(fmt::format("  weights   rounded to {} bits as they are loaded\n", static_cast<int>(bits)));
  print_errors(bundle.component().cpu.errors, bundle, "");
}

void print_network_target(const Bundle& bundle, const Target& target) {
  print_errors(target.npu.errors, bundle,
               target.measured_on == "sim" ? ", simulated" : ", on the " + target.measured_on);
  for (const auto& [input, range] : target.input_ranges) {
    const std::string least = range.least_peak == 0
                                  ? ""
                                  : fmt::format(", with a peak of at least {:.3g}{}", range.least_peak,
                                                range.takes_zeros ? ", or all zeros" : "");
    print(fmt::format("  verified  {} from {:.4g} to {:.4g}{}\n", input, range.values.low, range.values.high, least));
  }
  constexpr size_t kMostOfAReason = 8;
  std::map<std::string_view, size_t> counts;
  for (const auto& [node, op, reason] : target.cpu_nodes) {
    if (++counts[reason] <= kMostOfAReason) print(fmt::format("  on CPU    {} ({}): {}\n", node, op, reason));
  }
  for (const auto& [reason, count] : counts) {
    if (count > kMostOfAReason)
      print(fmt::format("  on CPU    {} more, which --json lists: {}\n", count - kMostOfAReason, reason));
  }
  print(target.graphs.empty()
            ? "  on NPU    nothing\n"
            : fmt::format("  on NPU    {:.1f}% of the multiply-adds\n", 100 * least_npu_share(bundle, target)));
}

}  // namespace hexcast::cli
