#include "backend/htp/qnn/qnn.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstdio>
#include <mutex>
#include <utility>

#include "backend/htp/npu_error.h"
#include "base/platform.h"
#include "soc/qnn_files.h"
#include "soc/qnn_location.h"

namespace hexcast::htp {
namespace {

// Logged as errors on a healthy run.
constexpr auto kHarmless = std::to_array<std::string_view>(
    {"unexpected GraphHtpSettings option", "Performance Estimates", "Cost Based unsupported", "PrepareLib isn't loaded",
     "unload op package function pointer", "Alloc2 Support"});

struct Fault {
  uint32_t first_code;
  uint32_t last_code;
  const char* meaning;
  const char* remedy;
};

constexpr const char* kReadTheLog = "run again with -v, and give what it prints to: hexcast doctor --log -";
constexpr const char* kUseLessMemory = "close other apps, or compile with more --shards or a smaller --context";

// QNN gives most codes for several causes, so these say no more than the code does.
constexpr auto kFaults = std::to_array<Fault>({
    {1002, 1002, "out of memory, or a fault in preparing the graph", kReadTheLog},
    {1007, 1007, "the NPU restarted", kUseLessMemory},
    {1008, 1009, "its libraries are missing or do not match", "run hexcast doctor"},
    {1011, 1011, "the link to the NPU is broken for good", "start the program again, or else the device"},
    {4000, 4000, "the back end cannot start", "run hexcast doctor"},
    {4005, 4009, "an op package was refused", "build both of its halves with this QNN's SDK, and for this chip"},
    {5000, 5008, "a context binary was refused", "compile the model for this chip, with this QNN"},
    {8003, 8003, "memory cannot be mapped for the NPU", kUseLessMemory},
    {14001, 14002, "the NPU cannot be reached", "run hexcast doctor"},
});

// QNN's log callback takes no pointer of ours, and may be called from its threads.
struct Log {
  std::mutex mutex;
  std::vector<Reporter*> reporters;  // of the logs that are open; the newest gets the lines
  std::string first_error;
};

Log& shared_log() {
  static Log log;
  return log;
}

__attribute__((format(printf, 1, 0))) void on_log(const char* format, uint32_t level, uint64_t /*time*/,
                                                  va_list arguments) {
  std::array<char, 1024> buffer{};
  std::vsnprintf(buffer.data(), buffer.size(), format, arguments);
  std::string_view line = buffer.data();
  line = line.substr(0, line.find_last_not_of(" \n") + 1);

  Log& log = shared_log();
  const std::scoped_lock lock(log.mutex);
  if (!log.reporters.empty()) log.reporters.back()->detail(fmt::format("QNN: {}", line));
  const auto mentioned = [&](std::string_view text) { return line.find(text) != std::string_view::npos; };
  if (level == abi::kLogErrors && log.first_error.empty() && std::ranges::none_of(kHarmless, mentioned)) {
    log.first_error = line.substr(0, line.find('\n'));
  }
}

bool is_in_library() {
  static const bool kIsInLibrary = module_path() != executable_path();
  return kIsInLibrary;
}

template <class Provider>
std::span<const Provider* const> load_providers(const fs::path& file, const char* symbol) {
  const std::string remedy = "install any library that it lacks, or give --qnn the folder of a QNN for this machine";
  // The emulator prints this as it loads, and nothing else.
  const SharedLibrary library(fs::absolute(file), is_in_library() ? " # LIBNATIVE" : nullptr);
  if (!library.is_loaded()) throw NpuError(fmt::format("cannot load QNN: {}", library.failure()), remedy);
  const auto get = library.find<abi::Status(const Provider* const**, uint32_t*)>(symbol);
  const Provider* const* list = nullptr;
  uint32_t count = 0;
  if (get == nullptr || get(&list, &count) != 0 || count == 0) {
    throw Error(fmt::format("{} is not a QNN library", file.string()), remedy);
  }
  return {list, count};
}

}  // namespace

Options::Options(std::vector<abi::Option> options) : options_(std::move(options)) {
  for (const abi::Option& option : options_) configs_.push_back({.option = &option});
  for (const abi::Config& config : configs_) list_.push_back(&config);
  list_.push_back(nullptr);
}

Qnn::Qnn(fs::path folder, Reporter& reporter) : folder_(std::move(folder)), reporter_(&reporter) {
  const auto capture = quiet();
  const fs::path file = folder_ / library_file_name("QnnHtp");
  for (const abi::Provider* provider : load_providers<abi::Provider>(file, "QnnInterface_getProviders")) {
    if (provider->backend_id == abi::kHtpBackendId && provider->core_version[0] == 2) provider_ = provider;
  }
  const char* build = nullptr;
  if (provider_ == nullptr || call(abi::kBuildId, &build) != 0) {
    throw Error(fmt::format("{} offers no HTP back end with version 2 of QNN's interface", file.string()),
                "give --qnn a QNN that does");
  }
  build_ = build;
}

Qnn Qnn::open(const fs::path& flag, Reporter& reporter) {
  const std::vector<QnnLocation> candidates = find_qnn(flag, &reporter);
  for (const QnnLocation& candidate : candidates) {
    Qnn qnn(candidate.folder, reporter);
    if (QnnRelease(qnn.build()) >= kOldestQnn) return qnn;
    const std::string cause = fmt::format("QNN {} in {} is older than {}.{}", qnn.build(), candidate.folder.string(),
                                          kOldestQnn.series, kOldestQnn.number);
    if (&candidate == &candidates.back()) throw Error(cause, "name a newer one with --qnn");
    reporter.notice(cause + ", so it is passed over");
  }
  throw internal_error("no place to look for QNN");
}

bool Qnn::is_older_than(std::string_view build) const { return QnnRelease(build_) < QnnRelease(build); }

std::unique_ptr<OutputCapture> Qnn::quiet() const {
  if (is_in_library()) return nullptr;
  return std::make_unique<OutputCapture>([reporter = reporter_](std::string_view line) { reporter->detail(line); });
}

const abi::SystemProvider& Qnn::system() const {
  const fs::path file = folder_ / library_file_name("QnnSystem");
  return *load_providers<abi::SystemProvider>(file, "QnnSystemInterface_getProviders").front();
}

void Qnn::check(abi::Status status, std::string_view doing) const {
  std::string reason;
  {
    const std::scoped_lock lock(shared_log().mutex);
    reason = std::exchange(shared_log().first_error, {});
  }
  if (status == 0) return;
  const auto code = static_cast<uint32_t>(status & 0xffff);
  const auto* fault = std::ranges::find_if(
      kFaults, [&](const Fault& known) { return known.first_code <= code && code <= known.last_code; });
  const char* message = nullptr;
  if (reason.empty() && fault != kFaults.end()) reason = fault->meaning;
  if (reason.empty() && call(abi::kStatusMessage, status, &message) == 0 && message != nullptr) reason = message;
  throw NpuError(fmt::format("QNN error {} while {}{}{}", code, doing, reason.empty() ? "" : ": ", reason),
                 fault != kFaults.end() ? fault->remedy : kReadTheLog, code);
}

bool Qnn::granted(abi::Status status, std::string_view doing) const {
  try {
    check(status, doing);
    return true;
  } catch (const NpuError& error) {
    if (error.code() == NpuError::kRestarted) throw;
    reporter_->detail(error.cause());
    return false;
  }
}

Owned Qnn::create_log() const {
  Log& log = shared_log();
  {
    const std::scoped_lock lock(log.mutex);
    log.reporters.push_back(reporter_);
    log.first_error.clear();
  }
  const Owned listening(nullptr, [&log, reporter = reporter_](void* /*nothing*/) {
    const std::scoped_lock lock(log.mutex);
    log.reporters.erase(std::ranges::find(log.reporters, reporter));
  });
  abi::Handle handle = nullptr;
  check(call(abi::kCreateLog, on_log, reporter_->wants_detail() ? abi::kLogInfo : abi::kLogErrors, &handle),
        "starting its log");
  return adopt(handle, abi::kFreeLog, listening);
}

Owned Qnn::adopt(abi::Handle handle, abi::Call<abi::Handle> release, Owned parent) const {
  return {handle, [qnn = *this, release, parent = std::move(parent)](abi::Handle owned) { qnn.call(release, owned); }};
}

}  // namespace hexcast::htp
