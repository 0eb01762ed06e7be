#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "base/error.h"
#include "base/files.h"
#include "formats/image.h"

namespace hexcast {

// An image file, turned upright as its EXIF orientation says. Damage is an Error that names it.
class Picture {
 public:
  // Reads only the header.
  explicit Picture(const fs::path& path) : Picture(path.string(), std::make_shared<const MappedFile>(path)) {}
  Picture(std::string name, std::span<const std::byte> bytes, std::shared_ptr<const void> owner);

  [[nodiscard]] Extent extent() const;
  [[nodiscard]] bool has_16_bits() const;
  // Row by row, with 1 (gray), 3 (RGB) or 4 (RGBA) channels.
  [[nodiscard]] std::vector<uint8_t> pixels(int channels) const;

 private:
  Picture(std::string name, const std::shared_ptr<const MappedFile>& file)
      : Picture(std::move(name), file->bytes(), file) {}
  [[nodiscard]] Error unreadable() const;
  [[nodiscard]] std::vector<uint8_t> decode_webp(int channels) const;
  [[nodiscard]] std::vector<uint8_t> decode_with_stb(int channels) const;

  std::string name_;
  std::shared_ptr<const void> owner_;
  std::span<const uint8_t> bytes_;
  bool is_webp_;
  Extent stored_;
  int orientation_ = 1;  // EXIF's, from 1 to 8
};

inline constexpr int64_t kMostImagePixels = int64_t{1} << 26, kLongestImageSide = 65535,
                         kMostImageBytes = int64_t{64} << 20;

// What is transparent lies on white. A picture past those limits is an Error.
Image open_image(const std::string& name, std::string bytes);
Image open_image(const fs::path& file);

}  // namespace hexcast
