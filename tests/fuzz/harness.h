#pragma once

#include <unistd.h>

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <string_view>

#include "base/error.h"
#include "base/files.h"

namespace hexcast::fuzz {

inline void require(bool holds, const char* claim) {
  if (holds) return;
  std::fprintf(stderr, "not true: %s\n", claim);
  std::abort();
}

// Any input may be refused, but only with an Error that is not an internal one.
int run(const uint8_t* data, size_t size, const auto& parse) {
  const std::string_view input(reinterpret_cast<const char*>(data), size);
  try {
    parse(input);
  } catch (const Error& error) {
    // The fuzzer learns these words from the comparison, and messages quote the input.
    const auto has_the_words = [](std::string_view text) { return text.find("internal error") != std::string::npos; };
    require(!has_the_words(error.cause()) || has_the_words(input), error.what());
  }
  return 0;
}

// This process's own, for parsers that read files.
inline const fs::path& scratch_folder() {
  static const struct Folder {
    Folder() { fs::create_directories(path); }
    ~Folder() { fs::remove_all(path); }
    fs::path path = fs::temp_directory_path() / ("hexcast-fuzz-" + std::to_string(getpid()));
  } kFolder;
  return kFolder.path;
}

inline fs::path scratch_file(std::string_view name, std::string_view content) {
  fs::path path = scratch_folder() / name;
  fs::remove(path);
  write_file(path, content);
  return path;
}

}  // namespace hexcast::fuzz
