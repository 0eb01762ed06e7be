#include "soc/qnn_location.h"

#include <fmt/format.h>

#include <array>
#include <optional>

#include "base/error.h"
#include "base/platform.h"

namespace hexcast {
namespace {

std::string backend_name() { return library_file_name("QnnHtp"); }

// The SDK's folders for this kind of machine.
#if defined(__ANDROID__)
constexpr std::array kSdkTargets{"aarch64-android"};
#elif defined(_WIN32)
constexpr std::array kSdkTargets{"aarch64-windows-msvc"};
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
    if (fs::is_regular_file(folder / backend_name(), unreadable)) return fs::canonical(folder);
  }
  return std::nullopt;
}

std::vector<fs::path> installed_places() {
  const fs::path here = module_path().parent_path();
  // An Android app has all of its libraries in one folder. Under a prefix, bin and lib share one copy.
  std::vector<fs::path> places{here / "qnn", here, here.parent_path() / "share/hexcast/qnn"};
  // Set by the command that pip installs, python/hexcast.
  if (const auto package = get_variable("HEXCAST_PIP_QNN")) places.emplace_back(*package);
  return places;
}

}  // namespace

std::vector<QnnLocation> find_qnn(const fs::path& flag, Reporter* reporter) {
  using enum QnnLocation::Source;
  // ONNX Runtime loads its copy for all to see. A second would register its ops there again, and abort the process.
  const fs::path loaded = library_that_exports("QnnInterface_getProviders");
  if (const auto folder = loaded.filename() == backend_name() ? library_folder(loaded.parent_path()) : std::nullopt) {
    if (flag.empty() || library_folder(flag) == folder) return {{*folder, flag.empty() ? Installed : Flag}};
    throw Error(
        fmt::format("this process has already loaded the QNN in {}, and cannot hold a second", folder->string()),
        "name that one, or none");
  }
  if (!flag.empty()) {
    if (const auto folder = library_folder(flag)) return {{*folder, Flag}};
    throw Error(fmt::format("there is no {} for this machine in {}", backend_name(), flag.string()),
                "give --qnn a QNN SDK or the folder that holds that library, or leave it out to use hexcast's own");
  }

  std::vector<QnnLocation> found;
  const std::string sdk_root = get_variable("QNN_SDK_ROOT").value_or("");
  if (!sdk_root.empty()) {
    if (const auto folder = library_folder(sdk_root)) found.push_back({*folder, SdkRoot});
  }
  const bool sdk_is_empty = !sdk_root.empty() && found.empty();
  const std::vector<fs::path> places = installed_places();
  for (const fs::path& place : places) {
    const auto folder = library_folder(place);
    if (!folder) continue;
    found.push_back({*folder, Installed});
    break;
  }

  if (found.empty()) {
    throw Error(fmt::format("QNN is missing: there is no {} in {}{}", backend_name(), places.front().string(),
                            sdk_is_empty ? fmt::format(" or in QNN_SDK_ROOT ({})", sdk_root) : ""),
                "install onnxruntime-qnn with the pip that installed hexcast, or run make in its source folder, or "
                "name a QNN SDK with --qnn or QNN_SDK_ROOT");
  }
  if (sdk_is_empty && reporter != nullptr) {
    reporter->notice(fmt::format("passing over QNN_SDK_ROOT: {} has no {} for this machine", sdk_root, backend_name()));
  }
  return found;
}

}  // namespace hexcast
