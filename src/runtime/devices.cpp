#include "runtime/devices.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "backend/htp/lower/decoder/lower.h"
#include "backend/htp/qnn/qnn_executor.h"
#include "backend/htp/run/overflow.h"
#include "base/error.h"
#include "base/platform.h"
#include "base/process.h"
#include "base/shell.h"
#include "runtime/nearest_estimates.h"
#include "runtime/qnn_helper.h"

namespace hexcast {
namespace {

class Meter : public htp::Executor {
 public:
  Meter(std::unique_ptr<htp::Executor> executor, Usage& usage, Estimator estimator)
      : executor_(std::move(executor)), usage_(usage), estimator_(std::move(estimator)) {}

  htp::Buffer allocate(size_t bytes) override {
    return executor_ ? executor_->allocate(bytes) : htp::plain_buffer(bytes);
  }

  void execute(const CompiledGraph& graph, std::span<std::byte* const> inputs,
               std::span<std::byte* const> outputs) override {
    ++usage_.calls;
    if (estimator_ && !estimated_.contains(graph.name)) estimated_[graph.name] = estimator_(graph);
    const CompiledGraph& costed = estimator_ ? estimated_.at(graph.name) : graph;
    usage_.cycles += costed.cycles.value_or(0);
    usage_.microseconds += costed.microseconds.value_or(0);
    if (executor_) executor_->execute(graph, inputs, outputs);
  }

 private:
  std::unique_ptr<htp::Executor> executor_;
  Usage& usage_;
  Estimator estimator_;
  std::map<std::string, CompiledGraph> estimated_;
};

htp::ContextBinary rebuilt_binary(const fs::path& graph_folder, const Soc& soc, const htp::Qnn& qnn,
                                  const CompiledGraph& graph) {
  const TemporaryFolder folder;
  const fs::path file = folder.path() / "graph.bin";
  compile_with_qnn({graph_folder, qnn.folder(), &soc, false, {graph}, file}, qnn.reporter());
  return {graph.name, std::make_shared<MappedFile>(file)};
}

const Target* find_target(const Component& component, const Soc& soc) {
  const auto found = std::ranges::find(component.targets, soc.name, &Target::soc);
  return found == component.targets.end() ? nullptr : &*found;
}

Error not_compiled_for(const Bundle& bundle, const Soc* soc) {
  return {fmt::format("{} is not compiled for {}", bundle.folder().string(), soc != nullptr ? soc->name : "any NPU"),
          fmt::format("add the chip with: hexcast compile {} --soc {}", shell_word(bundle.folder().string()),
                      soc != nullptr ? soc->name : "SOC")};
}

bool is_blind_to_overflow(const Bundle& bundle, const Target& target) {
  return bundle.component().is_decoder() && !htp::reports_overflow(target.graphs);
}

Error blind_to_overflow(const Bundle& bundle, const Soc& soc) {
  return {"these NPU binaries cannot see an overflow, so repeated tokens and separators may give wrong answers",
          fmt::format("renew them from the whole bundle with: hexcast compile {} --soc {}",
                      shell_word(bundle.folder().string()), soc.name)};
}

std::unique_ptr<htp::Executor> run_stored_binaries(const Bundle& bundle, const Target& target, const htp::Qnn& qnn,
                                                   const htp::NpuSettings& settings) {
  if (qnn.is_older_than(target.qnn_build)) {
    throw Error(fmt::format("{} was compiled by QNN {}, which is newer than the QNN {} in {}", bundle.folder().string(),
                            target.qnn_build, qnn.build(), qnn.folder().string()),
                fmt::format("use that QNN or a newer one, or compile for this one with: hexcast compile {} --soc {} "
                            "--qnn SDK",
                            shell_word(bundle.folder().string()), target.soc));
  }
  const auto find = [bundle, &target](const CompiledGraph& graph) {
    const fs::path file = bundle.watched_file(target.binaries.at(graph.binary));
    return htp::ContextBinary{utf8_of(file), std::make_shared<MappedFile>(file)};
  };
  return htp::make_qnn_executor(qnn, find_soc(target.soc), find, settings, target.graphs);
}

void mention_unused_npu_options(const ModelOptions& options, Reporter& reporter) {
  if (!options.soc.empty()) {
    reporter.notice(fmt::format("running on the CPU: for the {}, add --device htp or sim", find_soc(options.soc).name));
  }
  if (!options.npu.op_packages.empty()) reporter.notice("running on the CPU, which has no use for --op-package");
}

bool suits_local_npu(const Bundle& bundle, Reporter& reporter) {
  const ChipFacts chip = local_chip();
  if (!chip.may_be_snapdragon()) return false;
  const Soc* soc = chip.soc();
  if (const Target* target = soc != nullptr ? find_target(bundle.component(), *soc) : nullptr) {
    if (!is_blind_to_overflow(bundle, *target) || !bundle.has_cpu_weights()) return true;
    give_up_npu(bundle, blind_to_overflow(bundle, *soc), reporter);
    return false;
  }
  give_up_npu(
      bundle,
      soc != nullptr
          ? not_compiled_for(bundle, soc)
          : Error(fmt::format("this {} has no NPU that hexcast knows", chip.text()),
                  "give --device cpu to run without this notice, or name it with --soc if `hexcast socs` lists it"),
      reporter);
  return false;
}

}  // namespace

FirstDevice first_device(const Bundle& bundle, const ModelOptions& options, Reporter& reporter) {
  const bool tries_npu = options.device == Device::Auto && suits_local_npu(bundle, reporter);
  const Device device = tries_npu ? Device::Htp : options.device == Device::Auto ? Device::Cpu : options.device;
  if (device != Device::Htp) bundle.require_cpu_weights(fmt::format("device {}", name_of(device)));
  if (device == Device::Cpu) mention_unused_npu_options(options, reporter);
  return {device, tries_npu};
}

void give_up_npu(const Bundle& bundle, const Error& cause, Reporter& reporter) {
  if (!bundle.has_cpu_weights()) {
    throw Error(cause.cause() + "; and the bundle has no weights for the CPU to go on with", cause.remedy());
  }
  reporter.notice(fmt::format("running on the CPU: {} ({})", cause.cause(), cause.remedy()));
}

const Target& choose_target(const Bundle& bundle, const ModelOptions& options) {
  const Soc* local = local_soc();
  const Soc* named = options.soc.empty() ? nullptr : &find_soc(options.soc);
  if (options.device != Device::Sim && local != nullptr && named != nullptr && named != local) {
    throw Error(fmt::format("this machine is an {}, not an {}", local->name, named->name), "leave out --soc");
  }
  const Soc* wanted = named != nullptr || options.device == Device::Sim ? named : local;
  const Component& component = bundle.component();
  if (wanted == nullptr && !component.targets.empty()) return component.targets.front();
  if (const Target* target = wanted != nullptr ? find_target(component, *wanted) : nullptr) return *target;
  throw not_compiled_for(bundle, wanted);
}

std::string_view name_of(Device device) {
  constexpr std::array<std::string_view, 5> kNames{"auto", "htp", "cpu", "sim", "hybrid"};
  return kNames.at(static_cast<size_t>(device));
}

OpenNpu open_npu(const Bundle& bundle, const ModelOptions& options, Reporter& reporter) {
  OpenNpu npu{&choose_target(bundle, options)};
  if (options.borrows_estimates && options.device == Device::Htp && local_soc() == nullptr &&
      borrows_estimates(*npu.target)) {
    npu.estimator = [bundle, target = npu.target, qnn = options.qnn, &reporter](const CompiledGraph& graph) {
      return with_nearest_estimates(bundle, *target, graph, qnn, reporter);
    };
  }
  if (options.device == Device::Sim || (local_soc() == nullptr && options.estimate_only)) return npu;
  npu.emulated = local_soc() == nullptr;
  npu.runs_stored_binaries = !npu.emulated || !npu.target->shared_weights;
  const auto open = npu.runs_stored_binaries ? run_stored_binaries : run_rebuilt_binaries;
  npu.executor = open(bundle, *npu.target, htp::Qnn::open(options.qnn, reporter), options.npu);
  if (npu.emulated)
    reporter.notice(fmt::format("no Hexagon here: running on Qualcomm's emulator of the {}, slowly", npu.target->soc));
  if (npu.runs_stored_binaries && is_blind_to_overflow(bundle, *npu.target)) {
    const Error risk = blind_to_overflow(bundle, find_soc(npu.target->soc));
    reporter.notice(fmt::format("{}; {}", risk.cause(), risk.remedy()));
  }
  return npu;
}

std::unique_ptr<htp::Executor> run_rebuilt_binaries(const Bundle& bundle, const Target& target, const htp::Qnn& qnn,
                                                    const htp::NpuSettings& settings) {
  // They are not run here, but a check on the emulator must not pass a bundle that a chip would refuse.
  for (const std::string& binary : target.binaries) static_cast<void>(bundle.file(binary));
  const Soc& soc = find_soc(target.soc);
  const auto rebuild = [bundle, qnn, &soc](const CompiledGraph& graph) {
    bundle.check_in_place();
    htp::ContextBinary binary = rebuilt_binary(bundle.component_folder(), soc, qnn, graph);
    bundle.check_in_place();
    return binary;
  };
  return htp::make_qnn_executor(qnn, soc, rebuild, settings);
}

std::unique_ptr<htp::Executor> rebuild_binaries(const fs::path& graph_folder, const Soc& soc, const htp::Qnn& qnn,
                                                const htp::NpuSettings& settings) {
  return htp::make_qnn_executor(qnn, soc, std::bind_front(rebuilt_binary, graph_folder, soc, qnn), settings);
}

std::vector<CompiledGraph> described_afresh(const Graph& graph, const Soc& soc, std::vector<CompiledGraph> graphs) {
  for (CompiledGraph& compiled : graphs) compiled = htp::lower(graph, soc, compiled).description;
  return graphs;
}

std::unique_ptr<htp::Executor> metered(std::unique_ptr<htp::Executor> executor, Usage& usage, Estimator estimator) {
  return std::make_unique<Meter>(std::move(executor), usage, std::move(estimator));
}

}  // namespace hexcast
