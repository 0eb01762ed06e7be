#include "cli/open_network.h"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>
#include <set>

#include "base/error.h"
#include "cli/program.h"
#include "formats/file_kind.h"
#include "interop/planned_network.h"
#include "runtime/tensor/bundled_network.h"
#include "samples/shapes.h"
#include "samples/wording.h"

namespace hexcast::cli {
namespace {

bool is_onnx(const fs::path& model) { return extension_of(model) == ".onnx" && !Bundle::is_bundle(model); }

std::unique_ptr<Network> open_file(const fs::path& model, const ModelOptions& device, const NetworkOptions& options,
                                   OpenDimensions open_dimensions, const Environment& environment) {
  refuse_speech_model(model);
  if (Bundle::is_bundle(model)) return open_network(Bundle(model), device, environment.threads, environment.reporter);
  if (kind_of(model) == FileKind::Pte) {
    const interop::PteModel program(model, device.qnn, environment.reporter);
    return make_network(entries_of(program), program.binaries(), device, environment.threads);
  }
  if (kind_of(model) == FileKind::ContextBinary) {
    const interop::Binaries binaries(model, device.qnn, environment.reporter);
    return make_network(entries_of(binaries.all().front()), binaries, device, environment.threads);
  }
  refuse_lfs_pointer(model);
  return host_to_import(model.string()).open_onnx_file(model, device, options, open_dimensions, environment);
}

// The candidates that have a size that --shape names; none unless every such size is among them.
std::set<size_t> with_named_sizes(const std::vector<Signature>& signatures, const std::vector<size_t>& candidates,
                                  const std::vector<std::string>& shape_flags) {
  std::set<size_t> found, met;
  size_t named = 0;
  for (const size_t index : candidates) {
    try {
      const std::vector<bool> has = has_sizes(signatures[index], shape_flags);
      named = has.size();
      for (size_t size = 0; size < named; ++size) {
        if (!has[size]) continue;
        found.insert(index);
        met.insert(size);
      }
    } catch (const UsageError&) {
      throw;
    } catch (const Error&) {
      continue;  // another method may have that input
    }
  }
  return met.size() == named ? found : std::set<size_t>();
}

}  // namespace

std::vector<size_t> choose_signatures(const std::vector<Signature>& signatures, const NetworkOptions& options) {
  std::vector<size_t> all(signatures.size());
  std::iota(all.begin(), all.end(), 0);
  std::vector<size_t> chosen = all;
  const auto keep = [&](const std::string& wanted, const auto& matches) {
    std::erase_if(chosen, [&](size_t index) { return !matches(index); });
    if (!chosen.empty()) return;
    throw Error(fmt::format("the model has no {}", wanted),
                "choose among what it has: " + list_signatures(signatures, all));
  };
  if (!options.method.empty()) {
    keep("method called " + options.method, [&](size_t index) { return signatures[index].name == options.method; });
  }
  if (const std::optional<size_t> wanted = options.method_index) {
    keep(fmt::format("method number {}, counting from 0", *wanted), [&](size_t index) { return index == *wanted; });
  }
  if (!options.shapes.empty()) {
    const std::set<size_t> sized = with_named_sizes(signatures, chosen, options.shapes);
    keep(fmt::format("size with --shape {}", fmt::join(options.shapes, " --shape ")),
         [&](size_t index) { return sized.contains(index); });
  }
  return chosen;
}

bool takes_tensors(const fs::path& model) {
  const FileKind kind = kind_of(model);
  return kind == FileKind::Pte || kind == FileKind::ContextBinary || is_onnx(model) ||
         (Bundle::is_bundle(model) && !Bundle(model).component().is_decoder());
}

OpenNetwork open_model_as_network(const fs::path& model, const ModelOptions& device, const NetworkOptions& options,
                                  OpenDimensions open_dimensions, const Environment& environment) {
  if (device.device == Device::Hybrid || device.context != 0) {
    throw UsageError(fmt::format("{} is for language models, and {} takes tensors",
                                 device.context != 0 ? "--context" : "--device hybrid", model.string()),
                     "leave it out");
  }
  OpenNetwork open;
  open.network = open_file(model, device, options, open_dimensions, environment);
  open.signatures = open.network->signatures();
  NetworkOptions wanted = options;
  // An .onnx file on the CPU has just the sizes that were asked for.
  if (is_onnx(model) && open.network->device == Device::Cpu) wanted.shapes.clear();
  open.chosen = choose_signatures(open.signatures, wanted);
  return open;
}

std::string list_signatures(const std::vector<Signature>& signatures, const std::vector<size_t>& chosen) {
  std::vector<std::string> parts;
  for (const size_t index : chosen) {
    const Signature& signature = signatures[index];
    parts.push_back((signature.name.empty() ? "" : signature.name + ": ") + list_tensors(signature.inputs));
  }
  return fmt::format("{}", fmt::join(parts, "; or "));
}

}  // namespace hexcast::cli
