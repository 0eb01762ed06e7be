#include "deploy/shipment.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "backend/cpu/decoder/cpu_decoder.h"
#include "backend/cpu/decoder/history_cache.h"
#include "backend/cpu/decoder/kv_cache.h"
#include "backend/htp/run/port_data.h"
#include "base/error.h"
#include "base/shell.h"
#include "bundle/graph_file.h"
#include "bundle/layout.h"
#include "formats/safetensors.h"
#include "graph/adapters.h"
#include "graph/layers.h"
#include "runtime/tensor/bundled_network.h"
#include "text/tokenizer/tokenizer.h"

namespace hexcast::deploy {
namespace {

// The program, its buffers and the tokenizer.
constexpr uint64_t kRunnerMemory = 30'000'000;

uint64_t memory_on_npu(const Bundle& bundle, const Target& target) {
  uint64_t bytes = 0;
  for (const std::string& binary : target.binaries) bytes += bundle.size_of(binary);
  if (const Component& component = bundle.component(); component.is_decoder()) {
    const Layers parts(bundle.graph());
    return bytes + parts.kv_size() * component.context + cpu::history_bytes(parts, component.context);
  }
  for (const CompiledGraph& graph : target.graphs) {
    for (const Port& port : graph.inputs) bytes += htp::bytes_of(port);
    for (const Port& port : graph.outputs) bytes += htp::bytes_of(port);
  }
  return bytes;
}

}  // namespace

bool is_compiled_for(const Bundle& bundle, const Soc& soc) {
  return std::ranges::count(bundle.component().targets, soc.name, &Target::soc) != 0;
}

Error lacks_chip(const Bundle& bundle, const Soc& soc) {
  return {
      fmt::format("{} is not compiled for the {}", bundle.folder().string(), soc.name),
      fmt::format("add the chip with: hexcast compile {} --soc {}", shell_word(bundle.folder().string()), soc.name)};
}

Shipment::Shipment(Bundle bundle, const std::vector<const Soc*>& socs, bool npu_only, const fs::path& scratch)
    : bundle_(std::move(bundle)), contents_(bundle_.contents()) {
  for (size_t index = 0; index < manifest().components.size(); ++index) {
    std::erase_if(contents_.manifest.components[index].targets, [&](const Target& target) {
      if (std::ranges::count(socs, target.soc, &Soc::name) != 0) return false;
      for (const std::string& binary : target.binaries)
        contents_.files.erase((manifest().folder_of(index) / binary).generic_string());
      return true;
    });
  }
  // It serves only to add chips, and may hold the user's calibration samples.
  contents_.files.erase(std::string(bundle_file::kReferenceOutputs));
  for (size_t index = 0; npu_only && bundle_.has_cpu_weights() && index < manifest().components.size(); ++index)
    leave_out_cpu_weights(index, scratch);
  write_file(rewritten_[std::string(bundle_file::kManifest)] = scratch / bundle_file::kManifest,
             format_manifest(contents_));
}

void Shipment::leave_out_cpu_weights(size_t index, const fs::path& scratch) {
  const Bundle own = bundle_.open_component(index);
  const std::string name = own.path_of(bundle_file::kWeights);
  const fs::path& file = rewritten_[name] = scratch / name;
  fs::create_directories(file.parent_path());
  if (own.component().is_decoder()) {
    if (attention_sinks().empty()) {
      throw Error(
          fmt::format("{} stores no first token, so each prompt needs the CPU's weights", bundle_.folder().string()),
          "leave out --npu-only");
    }
    const int32_t rows = mutual_rows(bundle_.graph());
    const auto lacks_call = [&](const Target& target) {
      return std::ranges::max(target.graphs, {}, &CompiledGraph::tokens).tokens < rows;
    };
    if (std::ranges::any_of(component().targets, lacks_call)) {
      throw Error(fmt::format("no call of {} holds a picture's {} tokens, so each picture needs the CPU's weights",
                              bundle_.folder().string(), rows),
                  "leave out --npu-only, or compile it with a larger --prefill");
    }
    write_host_weights(bundle_.graph(), file);
  } else {
    std::vector<Graph> parts;
    for (const Target& target : manifest().components[index].targets) {
      for (size_t size = 0; size < own.sizes().size(); ++size) {
        for (CpuPart& part : cpu_parts(plan_of(own, target, size))) parts.push_back(std::move(part.graph));
      }
    }
    write_host_weights(own.sizes(), parts, file);
  }
  contents_.files[name] = measure_file(file);
  contents_.files.erase(std::string(bundle_file::kSinkWeights));
  contents_.manifest.components[index].npu_only = true;
}

fs::path Shipment::file(const std::string& name) const {
  const auto found = rewritten_.find(name);
  return found != rewritten_.end() ? found->second : bundle_.file(name);
}

Outcome Shipment::outline() const {
  Outcome outcome;
  for (const Target& target : component().targets) {
    outcome.socs.push_back(target.soc);
    outcome.bundle_qnn = std::max(outcome.bundle_qnn, target.qnn_build);
  }
  outcome.npu_memory = npu_memory();
  outcome.cpu_memory = cpu_memory();
  if (component().npu_only) outcome.given_up = what_is_given_up();
  return outcome;
}

std::vector<int32_t> Shipment::attention_sinks() const {
  std::set<int32_t> tokens;
  for (const auto& [name, tensor] : read_safetensors(bundle_.file(bundle_file::kAttentionSinks)))
    tokens.insert(FirstToken::of(std::stoi(name), bundle_.graph().width(bundle_.graph().output())).token);
  return {tokens.begin(), tokens.end()};
}

uint64_t Shipment::npu_memory() const {
  std::map<std::string, uint64_t> by_chip;
  for (size_t index = 0; index < manifest().components.size(); ++index) {
    const Bundle own = bundle_.open_component(index);
    for (const Target& target : manifest().components[index].targets) by_chip[target.soc] += memory_on_npu(own, target);
  }
  uint64_t most = 0;
  for (const auto& [soc, bytes] : by_chip) most = std::max(most, kRunnerMemory + bytes);
  return most;
}

uint64_t Shipment::cpu_memory() const {
  if (component().npu_only) return 0;
  uint64_t bytes = kRunnerMemory;
  for (size_t index = 0; index < manifest().components.size(); ++index) {
    const Bundle own = bundle_.open_component(index);
    bytes += own.component().is_decoder()
                 ? cpu::matrix_bytes(own.graph()) + cpu::cache_bytes(Layers(own.graph()), own.component().context)
                 : own.size_of(bundle_file::kWeights);
  }
  return bytes;
}

std::string Shipment::what_is_given_up() const {
  if (manifest().hears()) return "--device cpu, hybrid and sim, and the fall-back to the CPU when the NPU fails";
  if (!component().is_decoder()) return "--device cpu and sim, and the fall-back to the CPU when the NPU fails";
  const Tokenizer tokenizer(bundle_.text().tokenizer_json, "the bundle's tokenizer");
  std::vector<std::string> names;
  for (const int32_t token : attention_sinks()) {
    const std::string_view text = tokenizer.bytes_of(token);
    names.push_back(text.empty() ? fmt::format("token {}", token) : std::string(text));
  }
  return fmt::format(
      "--device cpu, hybrid and sim, the fall-back to the CPU when the NPU fails, texts that overflow on the NPU, "
      "and prompts that do not begin with {}",
      fmt::join(names, " or "));
}

}  // namespace hexcast::deploy
