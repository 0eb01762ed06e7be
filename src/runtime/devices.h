#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "backend/htp/npu_settings.h"
#include "backend/htp/qnn/qnn.h"
#include "backend/htp/run/executor.h"
#include "base/error.h"
#include "bundle/bundle.h"
#include "soc/soc.h"

// Where a component runs, and the ways to run its NPU graphs.
namespace hexcast {

enum class Device : uint8_t { Auto, Htp, Cpu, Sim, Hybrid };

// As --device spells it.
std::string_view name_of(Device device);

struct ModelOptions {
  Device device = Device::Auto;
  std::string soc;  // which of the bundle's chips; empty for this machine's, or else the first
  fs::path qnn;
  // With Device::Htp and no Hexagon: compute nothing, and only add up QNN's estimates.
  bool estimate_only = false;
  int32_t context = 0;  // 0 for the bundle's own, which is the most
  // With Device::Hybrid: from this position on, every token runs as a decoded one does.
  int32_t decode_from = INT32_MAX;
  htp::NpuSettings npu;
  // On the CPU the cache holds this many contexts, for several sequences, or as many as fit in a quarter of what is
  // spare.
  int32_t contexts = 1;
  fs::path prompt_cache;
  // Without a Hexagon, on a chip for which QNN has no estimates: add up those of its nearest chip.
  bool borrows_estimates = false;
};

// Where a component starts to run. Under Device::Auto that is the NPU if this machine has the bundle's, and the CPU
// then stands by; on a Snapdragon where it is not, a notice says why.
struct FirstDevice {
  Device device;
  bool may_fall_back;
};
FirstDevice first_device(const Bundle& bundle, const ModelOptions& options, Reporter& reporter);
// Says that Device::Auto leaves the NPU for the CPU, and why; or throws, if the bundle cannot run there.
void give_up_npu(const Bundle& bundle, const Error& cause, Reporter& reporter);

// The one of the component's chips that the options mean; an Error if it has none that will do.
const Target& choose_target(const Bundle& bundle, const ModelOptions& options);

// Gives a graph with its estimates.
using Estimator = std::function<CompiledGraph(const CompiledGraph&)>;

struct OpenNpu {
  const Target* target = nullptr;
  std::unique_ptr<htp::Executor> executor;  // null for Device::Sim, and where only the estimates are wanted
  bool emulated = false;
  bool runs_stored_binaries = false;  // otherwise today's lowering decides the graphs' ports
  Estimator estimator;                // empty unless the estimates are borrowed
};
// The chip or its emulator. Binaries of a newer QNN are an Error that names both.
OpenNpu open_npu(const Bundle& bundle, const ModelOptions& options, Reporter& reporter);

// The emulator cannot load shared weights, so each graph is compiled again, on its own, when it is first needed.
std::unique_ptr<htp::Executor> run_rebuilt_binaries(const Bundle& bundle, const Target& target, const htp::Qnn& qnn,
                                                    const htp::NpuSettings& settings = {});
// The same for the graphs in a folder that is not yet a bundle.
std::unique_ptr<htp::Executor> rebuild_binaries(const fs::path& graph_folder, const Soc& soc, const htp::Qnn& qnn,
                                                const htp::NpuSettings& settings = {});

// The graphs with the ports that today's lowering gives them, for whatever lowers them again.
std::vector<CompiledGraph> described_afresh(const Graph& graph, const Soc& soc, std::vector<CompiledGraph> graphs);

// Sums of QNN's estimates, which stay 0 for a chip that has none.
struct Usage {
  uint64_t calls = 0;
  uint64_t cycles = 0;
  uint64_t microseconds = 0;
  uint64_t recomputed_tokens = 0;  // a language model's rows that the CPU ran again after an overflow
};

// Adds each call to `usage` and passes it on, unless `executor` is null.
std::unique_ptr<htp::Executor> metered(std::unique_ptr<htp::Executor> executor, Usage& usage, Estimator estimator = {});

}  // namespace hexcast
