#include <fmt/format.h>

#include "base/json.h"
#include "base/shell.h"
#include "bundle/result_writer.h"
#include "cli/commands.h"
#include "cli/commands/inspect_interop.h"
#include "cli/commands/inspect_network.h"
#include "cli/program.h"
#include "cli/terminal.h"
#include "formats/file_kind.h"
#include "graph/adapters.h"
#include "report/page.h"
#include "runtime/nearest_estimates.h"

namespace hexcast::cli {
namespace {

uint64_t binary_bytes(const Bundle& bundle, const Target& target) {
  uint64_t bytes = 0;
  for (const std::string& binary : target.binaries) bytes += bundle.size_of(binary);
  return bytes;
}

OrderedJson or_null(std::optional<uint64_t> value) { return value ? OrderedJson(*value) : OrderedJson(); }

OrderedJson describe_target(const Bundle& bundle, const Target& target) {
  OrderedJson graphs = OrderedJson::array();
  for (const CompiledGraph& graph : target.graphs) {
    graphs.push_back({{"name", graph.name},
                      {"cycles", or_null(graph.cycles)},
                      {"microseconds", or_null(graph.microseconds)},
                      {"binary", bundle.path_of(target.binaries[graph.binary])},
                      {"form", graph.variant}});
  }
  return {{"soc", target.soc},
          {"arch", target.arch},
          {"qnn", target.qnn_build},
          {"kl", target.npu.accuracy.kl},
          {"top1", target.npu.accuracy.top1},
          {"npu_share", 1.0},
          {"sink_kl", target.npu.sink_kl ? OrderedJson(*target.npu.sink_kl) : OrderedJson()},
          {"bytes", binary_bytes(bundle, target)},
          {"shared_weights", target.shared_weights},
          {"forms_from", target.variants_from},
          {"graphs", graphs}};
}

std::string error_text(const Accuracy& accuracy) {
  return fmt::format("KL {:.4f} from the float model, the same next token {:.1f}% of the time ({} tokens)", accuracy.kl,
                     100 * accuracy.top1, accuracy.tokens);
}

void print_target(const Bundle& bundle, const Target& target) {
  print(fmt::format("\n{}: Hexagon v{}, QNN {}\n", target.soc, target.arch, target.qnn_build));
  if (bundle.component().is_decoder()) {
    print(fmt::format("  error     {}\n", error_text(target.npu.accuracy)));
    if (target.npu.sink_kl)
      print(fmt::format("            KL {:.4f} on repeated tokens and separators\n", *target.npu.sink_kl));
  } else {
    print_network_target(bundle, target);
  }
  print(fmt::format("  binaries  {:.1f} MB, {}\n", static_cast<double>(binary_bytes(bundle, target)) / 1e6,
                    target.shared_weights ? "weights shared between graphs" : "each graph with its own weights"));
  if (target.variants_from.empty()) {
    print("  forms     the usual ones, since QNN gives no estimates on a Snapdragon\n");
  } else if (target.variants_from == target.soc) {
    print("  forms     tuned by QNN's estimates for this chip\n");
  } else {
    print(fmt::format("  forms     tuned on the {}, the nearest chip for which QNN gives estimates\n",
                      target.variants_from));
  }
  for (const CompiledGraph& graph : target.graphs) {
    print(graph.cycles ? fmt::format("  graph     {:<24} {:>11} cycles (estimate)\n", graph.name,
                                     fmt::to_string(fmt::group_digits(*graph.cycles)))
                       : fmt::format("  graph     {}\n", graph.name));
  }
}

void write_page(const InspectOptions& options, Reporter& reporter) {
  if (kind_of(options.file) == FileKind::Onnx) {
    throw Error(fmt::format("--html shows what a compile did, and {} is not compiled", options.file.string()),
                fmt::format("make a bundle with: hexcast compile {}", shell_word(options.file.string())));
  }
  const Bundle bundle = open_bundle(options.file);
  ResultFile page(options.html, {"inspect", {options.file}, options.overwrite});
  bundle.check_all();
  write_file(page.path(),
             report::page_of(bundle, [&](const Bundle& part, const Target& target, const CompiledGraph& graph) {
               return with_nearest_estimates(part, target, graph, options.qnn, reporter);
             }));
  page.commit();
  reporter.notice(fmt::format("wrote {}", options.html.string()));
}

OrderedJson describe_component(const Bundle& bundle) {
  const Component& component = bundle.component();
  OrderedJson targets = OrderedJson::array();
  double worst_kl = component.targets.empty() ? component.cpu.accuracy.kl : 0;
  for (const Target& target : component.targets) {
    targets.push_back(describe_target(bundle, target));
    worst_kl = std::max(worst_kl, target.npu.accuracy.kl);
  }
  OrderedJson json{{"name", component.name},
                   {"quant", component.recipe.name},
                   {"widened", component.kept_at_8_bits},
                   {"context", component.context},
                   {"prefill", component.prefill},
                   {"kl", worst_kl},
                   {"cpu_kl", component.cpu.accuracy.kl},
                   {"targets", targets}};
  if (component.is_decoder()) {
    if (!component.is_calibrated()) json["kl"] = json["cpu_kl"] = nullptr;
    json["sampling"] = sampling_json(bundle.contents().sampling);
    json["adapters"] = Adapters(bundle.graph()).names;
  } else {
    add_network_json(bundle, json);
  }
  return json;
}

void print_component(const Bundle& bundle) {
  const Component& component = bundle.component();
  print(fmt::format("  recipe    {}{}\n", component.recipe.name,
                    component.kept_at_8_bits.empty()
                        ? ""
                        : fmt::format(", with {} weights kept at 8 bits", component.kept_at_8_bits.size())));
  if (component.is_decoder()) {
    print(fmt::format("  context   {} tokens, prefill {}\n", component.context, component.prefill));
    if (const Adapters adapters(bundle.graph()); !adapters.names.empty())
      print(fmt::format("  adapters  {}\n", fmt::join(adapters.names, ", ")));
    std::vector<std::string> choices;
    for (const OrderedJson sampling = sampling_json(bundle.contents().sampling);
         const auto& [name, value] : sampling.items())
      choices.push_back(fmt::format("{} {}", name, value.dump()));
    if (!choices.empty()) print(fmt::format("  sampling  {}\n", fmt::join(choices, ", ")));
    print(fmt::format("\nCPU\n  error     {}\n",
                      component.is_calibrated() ? error_text(component.cpu.accuracy) : "not measured"));
  } else {
    print_network(bundle);
  }
  for (const Target& target : component.targets) print_target(bundle, target);
}

}  // namespace

// The top has the first component's facts, but for each chip the graphs and bytes of them all.
OrderedJson bundle_json(const Bundle& bundle) {
  const Manifest& manifest = bundle.manifest();
  OrderedJson components;
  for (size_t index = 0; index < manifest.components.size(); ++index)
    components.push_back(describe_component(bundle.open_component(index)));
  OrderedJson json{{"name", ""},
                   {"format", bundle.contents().format},
                   {"family", manifest.family},
                   {"parameters", manifest.parameters}};
  json.update(components[0]);
  json["name"] = manifest.name;
  for (OrderedJson& target : json["targets"]) {
    for (size_t index = 1; index < components.size(); ++index) {
      for (const OrderedJson& other : components[index]["targets"]) {
        if (other["soc"] != target["soc"]) continue;
        target["bytes"] = target["bytes"].get<uint64_t>() + other["bytes"].get<uint64_t>();
        target["graphs"].insert(target["graphs"].end(), other["graphs"].begin(), other["graphs"].end());
      }
    }
  }
  for (const auto& [device, accuracy] : manifest.whole)
    json["whole"][device] = {{"kl", accuracy.kl}, {"top1", accuracy.top1}};
  if (components.size() == 1) components[0] = {{"name", components[0]["name"]}, {"quant", components[0]["quant"]}};
  json["components"] = std::move(components);
  return json;
}

void inspect_command(const fs::path& file, const Environment& environment) {
  if (kind_of(file) == FileKind::Gguf) return host_to_import(file.string()).inspect_gguf(file, environment);
  const Bundle bundle = open_bundle(file);
  bundle.check_all();
  if (environment.json) return print_json(bundle_json(bundle));
  const Manifest& manifest = bundle.manifest();
  print(fmt::format("{}: {}, {}, {:.1f} M parameters\n", file.string(), manifest.name, manifest.family,
                    static_cast<double>(manifest.parameters) / 1e6));
  for (const auto& [device, accuracy] : manifest.whole)
    print(
        fmt::format("  whole     on the {}: {}\n", device == Manifest::kOnCpu ? "CPU" : device, error_text(accuracy)));
  for (size_t index = 0; index < manifest.components.size(); ++index) {
    if (manifest.components.size() > 1) print(fmt::format("\n== The {} component\n", manifest.components[index].name));
    print_component(bundle.open_component(index));
  }
}

void inspect_any(const InspectOptions& given, const Environment& environment) {
  InspectOptions options = given;
  if (std::error_code absent; !fs::exists(given.file, absent))
    options.file = bundle_for(given.file, {.qnn = given.qnn}, environment, std::nullopt);
  if (!options.html.empty()) write_page(options, environment.reporter);
  const FileKind kind = kind_of(options.file);
  if (kind == FileKind::Onnx) return host_to_import(options.file.string()).inspect_onnx(options, environment);
  if (kind == FileKind::Pte) return inspect_pte(options, environment);
  if (kind == FileKind::ContextBinary) return inspect_context_binary(options, environment);
  inspect_command(options.file, environment);
}

}  // namespace hexcast::cli
