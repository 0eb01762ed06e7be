#include "deploy/qnn_source.h"

#include <fmt/format.h>

#include <algorithm>
#include <sstream>

#include "base/machine.h"
#include "base/platform.h"
#include "base/zip.h"
#include "deploy/local_builds.h"
#include "soc/op_package.h"
#include "soc/qnn_files.h"

namespace hexcast::deploy {
namespace {

constexpr std::string_view kBackend = "libQnnHtp.so", kSystem = "libQnnSystem.so";

// A folder or a zip archive.
class Package {
 public:
  Package(fs::path place, fs::path scratch) : place_(std::move(place)), scratch_(std::move(scratch)) {
    if (!fs::exists(place_)) {
      throw Error(fmt::format("{} does not exist", place_.string()), "give --qnn an SDK, a folder or an .aar");
    }
    if (fs::is_directory(place_)) return;
    archive_.emplace(place_);
    entries_ = read_zip_directory(archive_->bytes(), place_.string());
  }

  [[nodiscard]] bool has(const fs::path& name) const {
    std::error_code unreadable;
    return archive_ ? entries_.contains(key_of(name)) : fs::is_regular_file(place_ / name, unreadable);
  }
  [[nodiscard]] std::string describe(const fs::path& name) const {
    return fmt::format("{} in {}", name.filename().string(), place_.string());
  }

  [[nodiscard]] fs::path file(const fs::path& name) const {
    if (!archive_) return place_ / name;
    constexpr uint64_t kLargestLibrary = uint64_t{1} << 30;
    const ZipEntry& entry = entries_.at(key_of(name));
    if (entry.full_size > kLargestLibrary) throw Error(describe(name) + " is damaged", "download the archive again");
    std::vector<std::byte> buffer;
    const std::span<const std::byte> bytes = unzip(entry, buffer, describe(name));
    fs::path copy = scratch_ / name.filename();
    write_file(copy, {reinterpret_cast<const char*>(bytes.data()), bytes.size()});
    return copy;
  }

 private:
  static std::string key_of(const fs::path& name) { return name.lexically_normal().generic_string(); }

  fs::path place_, scratch_;
  std::optional<MappedFile> archive_;
  ZipDirectory entries_;
};

// The last places hold what may be for another platform, so that the error can say what it is for.
std::optional<fs::path> backend_folder(const Package& package, const Platform& platform) {
  std::vector<fs::path> targets{"aarch64-oe-linux-gcc11.2", "aarch64-ubuntu-gcc9.4", "aarch64-oe-linux-gcc9.3"};
  if (platform.is_android) targets = {"aarch64-android"};
  if (platform.machine == Machine::X64) targets = {"x86_64-linux-clang"};
  std::vector<fs::path> folders;
  for (const fs::path& target : targets) folders.insert(folders.end(), {"lib" / target, target});
  folders.insert(folders.end(), {"jni/arm64-v8a", "arm64-v8a", "onnxruntime_qnn", "."});
  const auto found =
      std::ranges::find_if(folders, [&](const fs::path& folder) { return package.has(folder / kBackend); });
  return found == folders.end() ? std::nullopt : std::optional(*found);
}

std::string release_text(const QnnRelease& release) { return fmt::format("{}.{}", release.series, release.number); }

std::string where_to_get_qnn(const QnnNeeds& needs) {
  QnnRelease least = kOldestQnn;
  for (const Target& target : needs.targets) least = std::max(least, QnnRelease(target.qnn_build));
  const std::string other = needs.platform.is_android
                                ? fmt::format(
                                      "Qualcomm's .aar, which needs no --qnn after: mvn dependency:get "
                                      "-Dtransitive=false -Dartifact=com.qualcomm.qti:qnn-runtime:{}.0:aar",
                                      release_text(least))
                                : fmt::format("leave it out after {}, which fetches one", make_command(needs.platform));
  return fmt::format("give --qnn QNN {} or newer: an SDK, or {}", release_text(least), other);
}

class LibraryPicker {
 public:
  LibraryPicker(const Package& package, fs::path folder, const QnnNeeds& needs, QnnLibraries& libraries)
      : package_(package), folder_(std::move(folder)), needs_(needs), libraries_(libraries) {}

  void pick() {
    libraries_.needs_glibc = needs_glibc(take(folder_ / kBackend, needs_.platform.machine, "hexcast"));
    libraries_.build = build_of(std::string(kBackend));
    take(folder_ / kSystem, needs_.platform.machine, "hexcast");
    if (needs_.compiler && package_.has(folder_ / kQnnCompiler)) {
      take(folder_ / kQnnCompiler, needs_.platform.machine, "doctor");
    }
    for (const std::string& name : needs_.linked) take(folder_ / name, needs_.platform.machine, "an op package");
    for (const Soc* soc : needs_.socs) take_pair(*soc);
  }

 private:
  LibraryFile take(const fs::path& name, Machine machine, std::string_view user) {
    if (!package_.has(name)) {
      throw Error(fmt::format("there is no {}, which {} needs", package_.describe(name), user),
                  where_to_get_qnn(needs_));
    }
    const fs::path& file = libraries_.files[name.filename().string()] = package_.file(name);
    LibraryFile library = read_library_for(machine, file, package_.describe(name));
    take_dependencies(library, name.parent_path());
    return library;
  }

  // A wheel brings its own C++ library, in a folder that QNN's files name. They look beside themselves too.
  void take_dependencies(const LibraryFile& library, const fs::path& folder) {
    constexpr std::string_view kOrigin = "$ORIGIN";
    std::istringstream paths(fmt::to_string(fmt::join(library.run_paths, ":")));
    for (std::string path; std::getline(paths, path, ':');) {
      if (!path.starts_with(kOrigin)) continue;
      for (const std::string& needed : library.needed) {
        const fs::path name = fs::path(folder.string() + path.substr(kOrigin.size())) / needed;
        const bool is_new = !libraries_.files.contains(name.filename().string());
        if (is_new && package_.has(name)) take(name, library.machine, "QNN");
      }
    }
  }

  [[nodiscard]] std::string build_of(const std::string& name) const {
    return find_qnn_build(MappedFile(libraries_.files.at(name)).bytes());
  }

  void take_pair(const Soc& soc) {
    const std::string stub = fmt::format("lib{}.so", stub_stem(soc.arch)), skel = skel_name(soc.arch);
    // The emulator has no such pair.
    if (needs_.platform.machine == Machine::X64 && !package_.has(folder_ / stub) && !package_.has(folder_ / skel))
      return;
    const std::string user = fmt::format("the {}", soc.name);
    take(folder_ / stub, needs_.platform.machine, user);
    const fs::path in_sdk = folder_ / fmt::format("../hexagon-v{}/unsigned", soc.arch) / skel;
    const int arch = take(package_.has(folder_ / skel) ? folder_ / skel : in_sdk, Machine::Hexagon, user).hexagon_arch;
    const std::string remedy = "take all of QNN's files from one SDK or archive";
    if (arch != soc.arch) {
      throw Error(fmt::format("{} is for Hexagon v{}, despite its name", package_.describe(skel), arch), remedy);
    }
    for (const std::string& name : {stub, skel}) {
      const std::string build = build_of(name);
      if (build.empty() || libraries_.build.empty() || build == libraries_.build) continue;
      throw Error(
          fmt::format("{} is of QNN {}, but {} is of {}", package_.describe(name), build, kBackend, libraries_.build),
          remedy);
    }
  }

  const Package& package_;
  fs::path folder_;
  const QnnNeeds& needs_;
  QnnLibraries& libraries_;
};

}  // namespace

const Target* newer_target(const std::string& build, std::span<const Target> targets) {
  const auto found = std::ranges::find_if(targets, [&](const Target& target) {
    return !build.empty() && QnnRelease(build) < QnnRelease(target.qnn_build);
  });
  return found == targets.end() ? nullptr : &*found;
}

QnnLibraries read_qnn(const fs::path& place, const QnnNeeds& needs, const fs::path& scratch) {
  const Package package(place, scratch);
  const std::optional<fs::path> folder = backend_folder(package, needs.platform);
  if (!folder) {
    throw Error(fmt::format("there is no {} for {} in {}", kBackend, needs.platform.text(), place.string()),
                where_to_get_qnn(needs));
  }
  QnnLibraries libraries{place.string()};
  LibraryPicker(package, *folder, needs, libraries).pick();
  if (const Target* target = newer_target(libraries.build, needs.targets)) {
    throw Error(fmt::format("{} holds QNN {}, but the bundle was compiled by QNN {}, which is newer", place.string(),
                            libraries.build, target->qnn_build),
                where_to_get_qnn(needs) + "; or compile the bundle again with --qnn and the older SDK");
  }
  if (!libraries.build.empty() && QnnRelease(libraries.build) < kOldestQnn) {
    throw Error(fmt::format("{} holds QNN {}, which is too old", place.string(), libraries.build),
                where_to_get_qnn(needs));
  }
  return libraries;
}

std::vector<fs::path> downloaded_archives(const Platform& platform) {
  std::vector<fs::path> found;
  if (!platform.is_android) return found;
  const fs::path home = path_variable(kHostSystem == HostSystem::Windows ? "USERPROFILE" : "HOME", "");
  for (const fs::path& folder : {home / ".m2/repository/com/qualcomm/qti/qnn-runtime",
                                 path_variable("GRADLE_USER_HOME", home / ".gradle") /
                                     "caches/modules-2/files-2.1/com.qualcomm.qti/qnn-runtime"}) {
    std::error_code absent;
    for (const fs::path& file : fs::recursive_directory_iterator(folder, absent)) {
      if (file.extension() == ".aar") found.push_back(file);
    }
  }
  std::ranges::sort(found, std::greater(), [](const fs::path& file) {
    const std::string name = file.stem().string();
    return QnnRelease("v" + name.substr(name.rfind('-') + 1));
  });
  return found;
}

std::optional<QnnLibraries> default_qnn(const QnnNeeds& needs, const fs::path& scratch, Reporter& reporter,
                                        const std::vector<fs::path>& further) {
  std::vector<fs::path> places;
  if (const std::string sdk = get_variable("QNN_SDK_ROOT").value_or(""); !sdk.empty()) places.emplace_back(sdk);
  for (const fs::path& folder : build_folders(needs.platform)) {
    if (std::error_code unreadable; fs::exists(folder / "qnn", unreadable)) places.push_back(folder / "qnn");
  }
  places.insert(places.end(), further.begin(), further.end());
  for (const fs::path& place : places) {
    try {
      return read_qnn(place, needs, scratch);
    } catch (const Error& error) {
      reporter.notice("passing over a QNN: " + error.cause());
    }
  }
  return std::nullopt;
}

Error missing_qnn(const QnnNeeds& needs) {
  return {fmt::format("there is no QNN for {} to send", needs.platform.text()), where_to_get_qnn(needs)};
}

}  // namespace hexcast::deploy
