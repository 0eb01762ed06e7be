#include "soc/qnn_location.h"

#include <fmt/format.h>

#include <array>
#include <cstdlib>
#include <optional>

#include "base/error.h"
#include "base/process.h"

namespace hexcast {
namespace {

constexpr std::string_view kLibrary = "libQnnHtp.so";

// The SDK's folders for this kind of machine.
#if defined(__ANDROID__)
constexpr std::array kSdkTargets{"aarch64-android"};
#elif defined(__aarch64__)
constexpr std::array kSdkTargets{"aarch64-oe-linux-gcc11.2", "aarch64-ubuntu-gcc9.4", "aarch64-oe-linux-gcc9.3"};
#else
constexpr std::array kSdkTargets{"x86_64-linux-clang"};
#endif

std::optional<fs::path> library_folder(const fs::path& root) {
  std::vector<fs::path> folders{root, root / "onnxruntime_qnn"};
  for (const char* target : kSdkTargets) folders.insert(folders.end(), {root / "lib" / target, root / target});
  for (const fs::path& folder : folders) {
    std::error_code unreadable;
    if (fs::is_regular_file(folder / kLibrary, unreadable)) return fs::canonical(folder);
  }
  return std::nullopt;
}

}  // namespace

std::vector<QnnLocation> find_qnn(const fs::path& flag, Reporter* reporter) {
  using enum QnnLocation::Source;
  if (!flag.empty()) {
    if (const auto folder = library_folder(flag)) return {{*folder, Flag}};
    throw Error(fmt::format("there is no {} for this machine in {}", kLibrary, flag.string()),
                "give --qnn a QNN SDK or the folder that holds that library, or leave it out to use hexcast's own");
  }

  std::vector<QnnLocation> found;
  const char* variable = std::getenv("QNN_SDK_ROOT");
  const std::string sdk_root = variable == nullptr ? "" : variable;
  if (!sdk_root.empty()) {
    if (const auto folder = library_folder(sdk_root)) found.push_back({*folder, SdkRoot});
  }
  const bool sdk_is_empty = !sdk_root.empty() && found.empty();
  const fs::path installed = executable_path().parent_path() / "qnn";
  if (const auto folder = library_folder(installed)) found.push_back({*folder, Installed});

  if (found.empty()) {
    throw Error(fmt::format("QNN is missing: there is no {} in {}{}", kLibrary, installed.string(),
                            sdk_is_empty ? fmt::format(" or in QNN_SDK_ROOT ({})", sdk_root) : ""),
                "run make in hexcast's source folder to fetch it, or name a QNN SDK with --qnn or QNN_SDK_ROOT");
  }
  if (sdk_is_empty && reporter != nullptr) {
    reporter->notice(fmt::format("passing over QNN_SDK_ROOT: {} has no {} for this machine", sdk_root, kLibrary));
  }
  return found;
}

}  // namespace hexcast
