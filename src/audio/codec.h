#pragma once

#include <algorithm>
#include <cstdio>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/error.h"

namespace hexcast {

// Gives a file's samples a block at a time. Files that were joined may change the rate and the channels between blocks.
class Codec {
 public:
  struct Block {
    std::vector<float> samples;  // with the channels interleaved; empty at the end
    int rate = 0;
    int channels = 0;
  };

  virtual ~Codec() = default;

  // If the file says so.
  [[nodiscard]] virtual std::optional<double> seconds() const = 0;
  // How far into the file it has come.
  [[nodiscard]] virtual size_t bytes_read() const = 0;
  virtual void read(Block& block) = 0;

 protected:
  static constexpr int kBlockFrames = 4096;
};

// `bytes` must outlive the codec, and `name` is for messages. This one is null for a file that is no MP3.
std::unique_ptr<Codec> open_mp3(const std::string& name, std::string_view bytes);
// WAV, FLAC or Ogg; anything else is an Error.
std::unique_ptr<Codec> open_sound_file(const std::string& name, std::string_view bytes);

inline Error damaged_recording(const std::string& name) {
  return {name + " is cut off or damaged", "copy or record it again"};
}
// An Error if either is out of bounds.
void check_layout(const std::string& name, int64_t rate, int channels);

// A file in memory, for a library's callbacks.
struct ByteCursor {
  std::string_view bytes;
  int64_t at = 0;

  int64_t seek(int64_t offset, int whence) {
    const int64_t size = std::ssize(bytes), origin = whence == SEEK_SET ? 0 : whence == SEEK_CUR ? at : size;
    return at = origin + std::clamp(offset, -origin, size - origin);
  }
  size_t read(void* into, size_t count) {
    count = bytes.copy(static_cast<char*>(into), count, at);
    at += static_cast<int64_t>(count);
    return count;
  }
};

}  // namespace hexcast
