#include "bundle/manifest.h"

#include <fmt/format.h>
#include <xxhash.h>

#include "fuzz/harness.h"

using namespace hexcast;

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  return fuzz::run(data, size, [](std::string_view input) {
    // The input is all that comes before the checksum, which no mutation would get right.
    const std::string text =
        fmt::format(R"({}"checksum": "{:016x}"}})", input, XXH3_64bits(input.data(), input.size()));
    static_cast<void>(format_manifest(parse_manifest(text, "manifest.json")));
  });
}
