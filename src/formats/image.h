#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

namespace hexcast {

struct Extent {
  int64_t height = 0;
  int64_t width = 0;

  bool operator==(const Extent&) const = default;
};

// Row by row, with red, green and blue side by side.
struct Pixels {
  Extent extent;
  std::vector<uint8_t> values;
};

// A picture for a model to look at, of which only the header has been read.
struct Image {
  Extent extent;
  std::shared_ptr<const std::string> bytes;  // of its file, by which it is known again
  std::function<Pixels()> decode;
};

}  // namespace hexcast
