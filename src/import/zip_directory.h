#pragma once

#include <cstddef>
#include <map>
#include <span>
#include <string>
#include <string_view>

namespace hexcast {

struct ZipEntry {
  std::span<const std::byte> bytes;  // as they lie in the archive
  bool is_stored = false;            // neither compressed nor encrypted
};

using ZipDirectory = std::map<std::string_view, ZipEntry>;

// Where each entry of a zip or zip64 archive lies, which zip libraries do not tell and mapped weights need.
// The result points into `archive`. Damage is an Error that names `source`.
ZipDirectory read_zip_directory(std::span<const std::byte> archive, const std::string& source);

}  // namespace hexcast
