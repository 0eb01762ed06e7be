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
#include "graph/layers.h"
#include "runtime/tensor/bundled_network.h"
#include "text/tokenizer/tokenizer.h"

namespace hexcast::deploy {
namespace {

// The program, its buffers and the tokenizer.
constexpr uint64_t kRunnerMemory = 30'000'000;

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
  if (npu_only && bundle_.has_cpu_weights()) leave_out_cpu_weights(scratch);
  write_file(rewritten_[std::string(bundle_file::kManifest)] = scratch / bundle_file::kManifest,
             format_manifest(contents_));
}

void Shipment::leave_out_cpu_weights(const fs::path& scratch) {
  const std::string name(bundle_file::kWeights);
  const fs::path& file = rewritten_[name] = scratch / name;
  if (component().is_decoder()) {
    if (attention_sinks().empty()) {
      throw Error(
          fmt::format("{} stores no first token, so each prompt needs the CPU's weights", bundle_.folder().string()),
          "leave out --npu-only");
    }
    write_host_weights(bundle_.graph(), file);
  } else {
    std::vector<Graph> parts;
    for (const Target& target : component().targets) {
      for (size_t size = 0; size < bundle_.sizes().size(); ++size) {
        for (CpuPart& part : cpu_parts(plan_of(bundle_, target, size))) parts.push_back(std::move(part.graph));
      }
    }
    write_host_weights(bundle_.sizes(), parts, file);
  }
  contents_.files[name] = measure_file(file);
  contents_.files.erase(std::string(bundle_file::kSinkWeights));
  contents_.manifest.components.front().npu_only = true;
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
    tokens.insert(std::stoi(name));
  return {tokens.begin(), tokens.end()};
}

uint64_t Shipment::npu_memory() const {
  uint64_t most = 0;
  for (const Target& target : component().targets) {
    uint64_t bytes = kRunnerMemory, ports = 0;
    for (const std::string& binary : target.binaries) bytes += bundle_.size_of(binary);
    if (component().is_decoder()) {
      const Layers parts(bundle_.graph());
      bytes += parts.kv_size() * component().context + cpu::history_bytes(parts, component().context);
    } else {
      for (const CompiledGraph& graph : target.graphs) {
        for (const Port& port : graph.inputs) ports += htp::bytes_of(port);
        for (const Port& port : graph.outputs) ports += htp::bytes_of(port);
      }
    }
    most = std::max(most, bytes + ports);
  }
  return most;
}

uint64_t Shipment::cpu_memory() const {
  if (component().npu_only) return 0;
  if (!component().is_decoder()) return kRunnerMemory + bundle_.size_of(bundle_file::kWeights);
  return kRunnerMemory + cpu::matrix_bytes(bundle_.graph()) +
         cpu::cache_bytes(Layers(bundle_.graph()), component().context);
}

std::string Shipment::what_is_given_up() const {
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
