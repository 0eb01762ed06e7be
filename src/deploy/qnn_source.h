#pragma once

#include <map>
#include <optional>
#include <span>
#include <string>

#include "bundle/manifest.h"
#include "deploy/survey.h"

namespace hexcast::deploy {

// Those of QNN's libraries that a device needs.
struct QnnLibraries {
  std::string origin;
  std::string build;  // empty if they do not say
  std::optional<bool> needs_glibc;
  std::map<std::string, fs::path> files;  // by name
};

struct QnnNeeds {
  Platform platform;
  std::vector<const Soc*> socs;
  std::vector<Target> targets;      // whose binaries it must load
  bool compiler = false;            // taken along if it is there
  std::vector<std::string> linked;  // what the host halves of op packages link of it
};

// From an SDK, a folder, or an archive such as an .aar, whose files are unpacked into `scratch`. Files that are
// missing, for another machine, of different builds or too old are an Error.
QnnLibraries read_qnn(const fs::path& place, const QnnNeeds& needs, const fs::path& scratch);
// From QNN_SDK_ROOT, or else from where make put it. One that will not do is passed over with a notice.
std::optional<QnnLibraries> default_qnn(const QnnNeeds& needs, const fs::path& scratch, Reporter& reporter,
                                        const std::vector<fs::path>& further = {});
// Qualcomm's archives for Android that Maven or Gradle has fetched, the newest first.
std::vector<fs::path> downloaded_archives(const Platform& platform);
// The Error for when there is none.
Error missing_qnn(const QnnNeeds& needs);

// QNN does not load what a later release compiled. Null if it loads them all.
const Target* newer_target(const std::string& build, std::span<const Target> targets);

}  // namespace hexcast::deploy
