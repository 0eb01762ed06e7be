#include "runtime/model.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "backend/cpu/cpu_decoder.h"
#include "backend/htp/lower.h"
#include "backend/htp/npu_decoder.h"
#include "backend/htp/simulator.h"
#include "base/error.h"
#include "runtime/stored_first_tokens.h"

namespace hexcast {
namespace {

const Target* find_target(const Manifest& manifest, const Soc& soc) {
  const auto found = std::ranges::find(manifest.targets, soc.name, &Target::soc);
  return found == manifest.targets.end() ? nullptr : &*found;
}

Device resolve(Device device, const Manifest& manifest, Reporter& reporter) {
  if (device != Device::Auto) return device;
  const Soc* local = local_soc();
  if (local == nullptr) return Device::Cpu;
  if (find_target(manifest, *local) != nullptr) return Device::Htp;
  reporter.notice(fmt::format("running on the CPU: the bundle is not compiled for this {}", local->name));
  return Device::Cpu;
}

}  // namespace

const Target& choose_target(const Bundle& bundle, const ModelOptions& options) {
  const Soc* local = local_soc();
  const Soc* named = options.soc.empty() ? nullptr : &find_soc(options.soc);
  if (options.device != Device::Sim && local != nullptr && named != nullptr && named != local) {
    throw Error(fmt::format("this machine is an {}, not an {}", local->name, named->name), "leave out --soc");
  }
  const Soc* wanted = named != nullptr || options.device == Device::Sim ? named : local;
  const Manifest& manifest = bundle.manifest();
  if (wanted == nullptr && !manifest.targets.empty()) return manifest.targets.front();
  if (const Target* target = wanted != nullptr ? find_target(manifest, *wanted) : nullptr) return *target;
  throw Error(
      fmt::format("{} is not compiled for {}", bundle.folder().string(), wanted != nullptr ? wanted->name : "any NPU"),
      fmt::format("add the chip with: hexcast compile {} --soc {}", bundle.folder().string(),
                  wanted != nullptr ? wanted->name : "SOC"));
}

std::string_view name_of(Device device) {
  constexpr std::array<std::string_view, 4> kNames{"auto", "htp", "cpu", "sim"};
  return kNames.at(static_cast<size_t>(device));
}

Model::Model(Bundle bundle, const ModelOptions& options, ThreadPool& threads, Reporter& reporter)
    : bundle_(std::move(bundle)), device_(resolve(options.device, bundle_.manifest(), reporter)) {
  if (device_ == Device::Cpu && !options.soc.empty()) {
    reporter.notice(fmt::format("running on the CPU: for the {}, add --device htp or sim", find_soc(options.soc).name));
  }
  const int32_t cells = bundle_.manifest().context;
  std::unique_ptr<Decoder> decoder = device_ == Device::Cpu
                                         ? cpu::make_decoder(bundle_.graph(), threads, {.cells = cells})
                                         : open_npu(options, threads, reporter);
  session_.emplace(bundle_.graph(), std::move(decoder), cells, stored_first_tokens(bundle_, threads));
}

GuessCost Model::guess_cost() const {
  if (target_ == nullptr) return {.most = htp::kShortCall - 1, .free = false};
  int32_t rows = 1;
  for (const CompiledGraph& graph : target_->graphs) {
    if (graph.tokens <= htp::kShortCall) rows = std::max(rows, graph.tokens);
  }
  return {.most = static_cast<size_t>(rows - 1), .free = true};
}

std::unique_ptr<Decoder> Model::open_npu(const ModelOptions& options, ThreadPool& threads, Reporter& reporter) {
  const bool on_chip = device_ == Device::Htp && local_soc() != nullptr;
  target_ = &choose_target(bundle_, options);
  const Soc& soc = find_soc(target_->soc);
  const Graph& graph = bundle_.graph();
  emulated_ = device_ == Device::Htp && !on_chip && !options.estimate_only;

  std::vector<CompiledGraph> graphs = target_->graphs;
  std::unique_ptr<htp::Executor> executor;
  if (device_ == Device::Sim) {
    graphs = described_afresh(graph, soc, graphs);
    executor = htp::make_simulator(graph, soc, threads);
  } else if (emulated_ && target_->shared_weights) {
    graphs = described_afresh(graph, soc, graphs);
    executor = run_rebuilt_binaries(bundle_, *target_, htp::Qnn::open(options.qnn, reporter));
  } else if (on_chip || emulated_) {
    executor = run_stored_binaries(bundle_, *target_, htp::Qnn::open(options.qnn, reporter));
  }
  if (emulated_)
    reporter.notice(fmt::format("no Hexagon here: running on Qualcomm's emulator of the {}, slowly", soc.name));
  return htp::make_decoder(graph, std::move(graphs), bundle_.manifest().context, metered(std::move(executor), usage_));
}

}  // namespace hexcast
