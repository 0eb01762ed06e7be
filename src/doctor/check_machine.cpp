#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <fstream>
#include <mutex>
#include <sstream>

#include "backend/htp/qnn/qnn_device.h"
#include "base/crash_note.h"
#include "base/machine.h"
#include "base/platform.h"
#include "doctor/doctor.h"
#include "doctor/self_test.h"
#include "doctor/wording.h"
#include "soc/library_file.h"
#include "soc/qnn_location.h"

namespace hexcast::doctor {
namespace {

// Keeps the end of QNN's log for the rules.
class LogKeeper : public Reporter {
 public:
  explicit LogKeeper(Reporter& user) : user_(user) {}

  void notice(std::string_view text) override { user_.notice(text); }
  void detail(std::string_view text) override {
    constexpr size_t kMostBytes = size_t{4} << 20;
    if (user_.wants_detail()) user_.detail(text);
    const std::scoped_lock lock(mutex_);
    if (log_.size() > kMostBytes) log_.erase(0, kMostBytes / 2);
    log_.append(text).append("\n");
  }
  // QNN gives the loader's own words only as warnings.
  [[nodiscard]] bool wants_detail() const override { return true; }

  std::string log() {
    const std::scoped_lock lock(mutex_);
    return log_;
  }

 private:
  Reporter& user_;
  std::mutex mutex_;
  std::string log_;
};

// Snapdragons whose Hexagon is v66 or older, by part number and by name.
bool predates_htp(std::string_view name) {
  constexpr std::array kParts{"sdm",    "msm",    "sm8150", "sm8250",  "sm7125",  "sm7150",
                              "sm7225", "sm7250", "sm6115", "sm6125",  "sm6150",  "sm6225",
                              "sm6350", "sm6375", "qcs605", "qrb5165", "qcs8250", "sa8155"};
  constexpr std::array kNames{"835", "845", "855", "860", "865", "870", "730", "765"};
  const std::string lower = lowered(trimmed(name));
  const std::string_view last_word = std::string_view(lower).substr(lower.rfind(' ') + 1);
  const auto starts = [&](const char* part) { return last_word.starts_with(part); };
  return std::ranges::any_of(kParts, starts) || (last_word.size() <= 4 && std::ranges::any_of(kNames, starts));
}

void note_memory(Report& report) {
  std::ifstream facts("/proc/meminfo");
  std::string word;
  int64_t free_kb = 0;
  while (facts >> word && word != "MemAvailable:") {
  }
  facts >> free_kb;
  report.note(fmt::format("memory: {} MB{}", memory_limit() / 1'000'000,
                          free_kb == 0 ? "" : fmt::format(", and {} MB are free", free_kb * 1024 / 1'000'000)));
}

// Phones keep the nodes from apps and still serve them through a system service, so what is found here is only
// a suspicion until QNN fails.
void inspect_fastrpc(Report& suspicions, Report& report) {
  if (library_file_name("c") != "libc.so") return;  // Windows keeps all of this in its driver
  bool has_node = false;
  for (const std::string_view node : {"/dev/fastrpc-cdsp", "/dev/adsprpc-smd", "/dev/dma_heap/system"}) {
    std::error_code unreadable;
    if (!fs::exists(node, unreadable)) continue;
    has_node |= contains(node, "rpc");
    const bool opens = std::ifstream(fs::path(node)).is_open();
    const std::string state = fmt::format("{}: {}", node, opens ? "opens" : std::generic_category().message(errno));
    report.note(state);
    if (!opens) suspicions.add("device-access-denied", state, kLikely);
  }
  if (!has_node) {
    report.note("no FastRPC device is to be seen in /dev");
    suspicions.add("dsp-process-not-created", "/dev has no fastrpc-cdsp or adsprpc-smd: is the DSP running?",
                   kLikely / 2);
  }
  const SharedLibrary fastrpc("libcdsprpc.so");
  if (!fastrpc.is_loaded()) return suspicions.add("cdsprpc-missing", fastrpc.failure());
  const bool is_recent = fastrpc.find<void()>("rpcmem_alloc2") != nullptr;
  report.note(
      fmt::format("libcdsprpc.so: loads{}", is_recent ? "" : ", but lacks rpcmem_alloc2, which some other tools need"));
}

void try_qnn(const fs::path& flag, const Soc& soc, bool is_emulated, Reporter& reporter, Report& report) {
  const CrashNote crash(
      Error("QNN crashed on a small graph", "check its files with hexcast doctor --dir, or try another --qnn"));
  const htp::Qnn qnn = htp::Qnn::open(flag, reporter);
  report.note(fmt::format("QNN: {} in {}", qnn.build(), qnn.folder().string()));
  std::error_code unreadable;
  if (kThisMachine == Machine::Arm64 && !fs::exists(qnn.folder() / library_file_name("QnnHtpPrepare"), unreadable)) {
    {
      const auto capture = qnn.quiet();
      const htp::Device device(qnn, soc);
    }
    return report.note(fmt::format("the NPU opens; no graph was run, since compiling one needs {}",
                                   library_file_name("QnnHtpPrepare")));
  }
  run_small_graph(qnn, soc);
  report.note(is_emulated ? fmt::format("a small graph ran on the emulator, as an {}", soc.name)
                          : "a small graph ran on the NPU");
}

// The loader's word for a library of another processor is "No such file".
void inspect_backend(const fs::path& file, Report& suspicions) {
  try {
    const Machine machine = read_library(file).machine;
    if (machine == kThisMachine) return;
    suspicions.add(
        machine == Machine::Hexagon ? "dsp-lib-loaded-on-cpu" : "host-lib-missing",
        fmt::format("{} is for {}, but this machine is {}", file.string(), name_of(machine), name_of(kThisMachine)));
  } catch (const Error& error) {
    suspicions.add("library-damaged", error.cause());
  }
}

void explain_failure(const Error& error, const std::string& log, const fs::path& flag, const Soc* chip,
                     Report& suspicions) {
  std::istringstream lines(log + error.cause());
  check_log(lines, suspicions);
  const std::vector<Finding> named = suspicions.findings();
  try {
    // hexcast names the skel's folder itself, so the user's variables play no part.
    const SearchPaths paths{.loader = get_variable("LD_LIBRARY_PATH")};
    const fs::path folder = find_qnn(flag).front().folder;
    inspect_backend(folder / library_file_name("QnnHtp"), suspicions);
    if (named.empty() || named.front().is_candidate()) check_folder(folder, chip, paths, suspicions);
  } catch (const Error& absent) {
    suspicions.add("host-lib-missing", absent.cause());
  }
  if (suspicions.findings().empty()) suspicions.add("self-test-failed", error.cause());
}

}  // namespace

const Soc* soc_to_check(std::string_view name, Report& report) {
  if (!predates_htp(name)) return &find_soc(name);
  report.add("soc-has-no-htp", fmt::format("the {} has a Hexagon older than v68", name));
  return nullptr;
}

void check_machine(const fs::path& qnn, const Soc* soc, Reporter& reporter, Report& report) {
  const ChipFacts facts = local_chip();
  const Soc* chip = facts.soc();
  if (chip != nullptr && soc != nullptr && chip != soc) {
    throw Error(fmt::format("this machine is an {}, not an {}", chip->name, soc->name), "leave out --soc");
  }
  report.note(chip != nullptr         ? fmt::format("chip: {}, with Hexagon v{}", chip->name, chip->arch)
              : facts.is_snapdragon() ? fmt::format("chip: {}, which is not in hexcast's table", facts.text())
                                      : "chip: no Snapdragon, so there is no NPU");
  note_memory(report);
  // Before QNN starts, which changes them.
  SearchPaths::of_this_process().judge(report);

  const bool is_emulated = !facts.may_be_snapdragon();
  if (is_emulated ? kThisMachine != Machine::X64 : predates_htp(facts.model)) {
    return report.add("soc-has-no-htp",
                      is_emulated ? "this is no Snapdragon, and QNN's emulator needs x86-64" : facts.text());
  }
  if (chip == nullptr) chip = soc;
  if (!is_emulated && chip == nullptr) {
    return report.add(
        "soc-unknown-to-sdk",
        fmt::format("hexcast does not know the {}; name it with --soc if `hexcast socs` lists it", facts.text()));
  }

  if (!is_emulated) name_local_soc(chip->name);
  Report suspicions;
  if (!is_emulated) inspect_fastrpc(suspicions, report);
  LogKeeper keeper(reporter);
  try {
    try_qnn(qnn, chip != nullptr ? *chip : find_soc("SM8650"), is_emulated, keeper, report);
  } catch (const Error& error) {
    report.note(fmt::format("QNN failed{}: {}", is_emulated ? " on the emulator" : "", error.cause()));
    explain_failure(error, keeper.log(), qnn, kThisMachine == Machine::Arm64 ? chip : nullptr, suspicions);
    for (const Finding& finding : suspicions.findings()) {
      for (const std::string& evidence : finding.evidence) report.add(finding.fault->id, evidence, finding.weight);
    }
  }
}

}  // namespace hexcast::doctor
