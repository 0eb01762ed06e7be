#include "backend/htp/qnn/qnn_executor.h"

#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <map>
#include <optional>
#include <set>
#include <shared_mutex>
#include <thread>

#include "backend/htp/npu_error.h"
#include "backend/htp/qnn/loaded_context.h"
#include "backend/htp/qnn/power_vote.h"

namespace hexcast::htp {
namespace {

// Before each new try, in milliseconds. A DSP takes a second or two to come back.
constexpr std::array kRetryPauses{0, 100, 500, 2000};
constexpr uint32_t kOptionRefused = 5010;

// What the host knows of a binary, which outlasts a restart.
struct KnownBinary {
  KnownBinary(const Qnn& qnn, const ContextBinary& found) : stored(found), records(qnn, found) {}

  [[nodiscard]] std::string build() const { return records.info().build != nullptr ? records.info().build : ""; }

  ContextBinary stored;
  BinaryRecords records;
};

// All that a restart of the NPU takes away.
struct Connection {
  Connection(const Qnn& qnn, const Soc& soc, std::span<const OpPackage> packages, Power power)
      : device(qnn, soc, packages), hardware(device.hardware()), vote(qnn, power, soc.arch) {}

  Device device;
  std::optional<Device::Hardware> hardware;
  PowerVote vote;
  Owned first_in_group;
  std::map<const KnownBinary*, LoadedContext> contexts;
};

// QNN stays down after a restart for as long as the process holds any handle from before it.
struct Connections {
  std::shared_mutex mutex;  // shared while one is in use
  std::set<std::optional<Connection>*> all;
};

Connections& connections() {
  // Never destroyed, since an app may close a model as it exits.
  static auto* const kShared = new Connections;
  return *kShared;
}

// From "name:OpId_17 (cycles)".
std::string op_name_of(const abi::Event& event) {
  const std::string_view name = event.name != nullptr ? event.name : "";
  return std::string(name.substr(0, std::min(name.rfind(":OpId_"), name.rfind(" (cycles)"))));
}

class QnnExecutor : public Executor {
 public:
  QnnExecutor(Qnn qnn, const Soc& soc, BinaryFinder find_binary, const NpuSettings& settings)
      : qnn_(std::move(qnn)),
        soc_(soc),
        find_binary_(std::move(find_binary)),
        settings_(settings),
        packages_(find_op_packages(settings.op_packages, kThisMachine, soc)),
        memory_(qnn_) {
    const std::scoped_lock lock(connections().mutex);
    connections().all.insert(&connection_);
  }

  ~QnnExecutor() override {
    const std::scoped_lock lock(connections().mutex);
    connections().all.erase(&connection_);
    const auto capture = qnn_.quiet();
    connection_.reset();
    binaries_.clear();
  }

  void open(std::span<const CompiledGraph> known) {
    for (const CompiledGraph& graph : known) binary_of(graph);
    if (on_chip_ && binaries_.size() > 1) {
      for (const auto& [name, binary] : binaries_) {
        spill_fill_bytes_ = std::max(spill_fill_bytes_, binary.records.needs().spill_fill_bytes);
      }
    }
    with_recovery([&] {
      connect();
      // The emulator is slow to load a binary that may never be run.
      if (!on_chip_) return;
      for (const auto& [name, binary] : binaries_) context_of(binary);
    });
  }

  Buffer allocate(size_t bytes) override { return memory_.allocate(bytes); }

  void execute(const CompiledGraph& graph, std::span<std::byte* const> inputs,
               std::span<std::byte* const> outputs) override {
    const KnownBinary& binary = binary_of(graph);
    NpuHealth* health = settings_.health;
    if (health != nullptr && std::exchange(health->wants_reload, false)) disconnect_all();
    with_recovery([&] {
      LoadedContext& context = context_of(binary);
      const std::unique_lock raised = connection_->vote.raise();
      run(context, graph, inputs, outputs);
      if (health != nullptr)
        health->shares_memory &= context.takes_shared_memory() && memory_.slice_at(outputs[0]).has_value();
      if (context.takes_shared_memory() || !on_chip_ || std::exchange(told_of_copies_, true)) return;
      qnn_.reporter().notice("QNN refused to share a buffer with the NPU, so it copies them, which is slower");
    });
  }

 private:
  const KnownBinary& binary_of(const CompiledGraph& graph) {
    const KnownBinary*& known = binary_by_graph_[{graph.binary, graph.name}];
    if (known != nullptr) return *known;
    const ContextBinary found = find_binary_(graph);
    const auto capture = qnn_.quiet();
    known = &binaries_.try_emplace(found.name, qnn_, found).first->second;
    return *known;
  }

  void connect() {
    if (connection_) return;
    const auto capture = qnn_.quiet();
    connection_.emplace(qnn_, soc_, packages_, settings_.power);
  }

  void check_suits_chip(const KnownBinary& binary) const {
    if (!connection_->hardware) return;
    const auto [arch, vtcm_mb] = *connection_->hardware;
    if (arch != 0 && arch != soc_.arch) {
      throw NpuError(fmt::format("{} is for the {}'s Hexagon v{}, but this NPU is a v{}", binary.stored.name, soc_.name,
                                 soc_.arch, arch),
                     "use --device cpu, and please report this chip");
    }
    // A bundle's label is only what was asked for.
    if (const int made = binary.records.chip().arch; arch != 0 && made > arch) {
      throw NpuError(
          fmt::format("{} was compiled for Hexagon v{}, but this NPU is a v{}", binary.stored.name, made, arch),
          fmt::format("compile the model again with --soc {}", soc_.name));
    }
    if (const int needed = binary.records.needs().vtcm_mb; vtcm_mb != 0 && needed > vtcm_mb) {
      throw NpuError(
          fmt::format("{} needs {} MB of VTCM, but this NPU grants {} MB", binary.stored.name, needed, vtcm_mb),
          fmt::format("compile the model with --soc {} --vtcm {}", soc_.name, vtcm_mb));
    }
  }

  Owned load(const KnownBinary& binary) {
    try {
      const auto capture = qnn_.quiet();
      return connection_->device.load_context(binary.stored.data.bytes(), binary.stored.name,
                                              {spill_fill_bytes_, connection_->first_in_group}, reserves_io_);
    } catch (const NpuError& error) {
      if (error.code() == kOptionRefused && std::exchange(spill_fill_bytes_, 0) != 0) {
        qnn_.reporter().notice("this QNN gives each shard a spill buffer of its own, which takes more memory");
        return load(binary);
      }
      if (error.code() == kOptionRefused && std::exchange(reserves_io_, false)) return load(binary);
      if (binary.build() == qnn_.build()) throw;
      throw NpuError(
          fmt::format("{} (QNN {} compiled it, and this is {})", error.cause(), binary.build(), qnn_.build()),
          error.remedy(), error.code());
    }
  }

  LoadedContext& context_of(const KnownBinary& binary) {
    connect();
    auto& contexts = connection_->contexts;
    if (const auto found = contexts.find(&binary); found != contexts.end()) return found->second;
    check_suits_chip(binary);
    const Owned context = load(binary);
    binary.stored.data.release_pages();
    if (contexts.empty() && spill_fill_bytes_ != 0) connection_->first_in_group = context;
    return contexts.try_emplace(&binary, qnn_, context, binary.records, memory_).first->second;
  }

  void run(LoadedContext& context, const CompiledGraph& graph, std::span<std::byte* const> inputs,
           std::span<std::byte* const> outputs) const {
    // A capture costs system calls, and only the emulator prints as it runs.
    if (on_chip_) return run_and_profile(context, graph, inputs, outputs);
    const auto capture = qnn_.quiet();
    run_and_profile(context, graph, inputs, outputs);
  }

  void run_and_profile(LoadedContext& context, const CompiledGraph& graph, std::span<std::byte* const> inputs,
                       std::span<std::byte* const> outputs) const {
    if (settings_.profile == nullptr) return context.execute(graph, inputs, outputs, nullptr);
    const Owned profile = connection_->device.create_profile(abi::kPerOpProfile);
    const auto start = std::chrono::steady_clock::now();
    context.execute(graph, inputs, outputs, profile.get());
    const auto time = std::chrono::steady_clock::now() - start;
    const std::vector<abi::Event> events = events_of(qnn_, profile);
    GraphProfile& sum = (*settings_.profile)[graph.name];
    ++sum.calls;
    sum.microseconds += std::chrono::duration_cast<std::chrono::microseconds>(time).count();
    for (const abi::Event& event : events) {
      if (event.type == abi::Event::kOp && event.unit == abi::Event::kInCycles) {
        sum.cycles_by_op[op_name_of(event)] += event.value;
      }
    }
  }

  void disconnect_all() const {
    const std::scoped_lock lock(connections().mutex);
    const auto capture = qnn_.quiet();
    for (std::optional<Connection>* connection : connections().all) connection->reset();
  }

  // A call changes nothing but its outputs, so it can be made again.
  template <class Work>
  void with_recovery(const Work& work) {
    std::string restart;
    for (size_t retries = 0;; ++retries) {
      try {
        const std::shared_lock in_use(connections().mutex);
        work();
        if (retries > 0) qnn_.reporter().notice("the NPU restarted (QNN error 1007); hexcast reloaded it and went on");
        return;
      } catch (const NpuError& error) {
        // While the DSP is coming back, starting QNN fails with other codes.
        if (retries == 0 && error.code() != NpuError::kRestarted) throw;
        if (retries == 0) restart = error.cause();
        if (retries == 0 && settings_.health != nullptr) ++settings_.health->restarts;
        disconnect_all();
        if (retries == kRetryPauses.size()) {
          throw NpuError(fmt::format("{}; {} new starts failed too{}", restart, retries,
                                     error.cause() == restart ? "" : ", the last with: " + error.cause()),
                         error.remedy(), error.code());
        }
      }
      qnn_.reporter().stop_if_asked();
      std::this_thread::sleep_for(std::chrono::milliseconds(kRetryPauses.at(retries)));
    }
  }

  Qnn qnn_;
  const Soc& soc_;
  bool on_chip_ = local_soc() != nullptr;
  BinaryFinder find_binary_;
  NpuSettings settings_;
  std::vector<OpPackage> packages_;
  SharedMemory memory_;
  std::map<std::string, KnownBinary> binaries_;
  std::map<std::pair<int, std::string>, const KnownBinary*> binary_by_graph_;
  uint64_t spill_fill_bytes_ = 0;
  bool reserves_io_ = on_chip_;
  bool told_of_copies_ = false;
  std::optional<Connection> connection_;
};

}  // namespace

std::unique_ptr<Executor> make_qnn_executor(Qnn qnn, const Soc& soc, BinaryFinder find_binary,
                                            const NpuSettings& settings, std::span<const CompiledGraph> known) {
  auto executor = std::make_unique<QnnExecutor>(std::move(qnn), soc, std::move(find_binary), settings);
  executor->open(known);
  return executor;
}

}  // namespace hexcast::htp
