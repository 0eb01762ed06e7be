#pragma once

#include <cstdint>
#include <vector>

#include "base/files.h"
#include "base/progress.h"

namespace hexcast {

struct QnnLocation {
  enum class Source : uint8_t { Flag, SdkRoot, Installed };

  fs::path folder;  // absolute; holds libQnnHtp.so
  Source source;
};

// Where QNN is, best first: `flag` alone if it is given; else QNN_SDK_ROOT, then the copy that make, pip or the
// user put with hexcast. Each may be an SDK, its lib folder, an unpacked wheel or the library's own folder.
// One that other code in this process has loaded for all to see comes before those.
// Finding none is an Error. A QNN_SDK_ROOT without the library is passed over, with a notice to `reporter`.
std::vector<QnnLocation> find_qnn(const fs::path& flag, Reporter* reporter = nullptr);

}  // namespace hexcast
