#pragma once

#include <string>
#include <string_view>

#include "base/files.h"

// The cache has a folder for each model. It holds VERSION.hexcast, and VERSION-N.hexcast for a context of its own.
namespace hexcast::cli {

// Beside those: the lock of whoever compiles, and the model's hub name or path.
inline constexpr std::string_view kCacheLock = "lock", kCacheSource = "source";

fs::path bundle_cache_root();
// Whether it is a hub name or a checkpoint.
bool compiles_on_first_use(const fs::path& model);
// The same for every way to write it.
std::string cached_name_of(const fs::path& model);

}  // namespace hexcast::cli
