#include "formats/picture.h"

#include <fmt/format.h>
#include <libexif/exif-data.h>
#include <stb_image.h>
#include <webp/decode.h>
#include <webp/demux.h>
#define ZLIB_CONST
#include <zlib.h>

#include <algorithm>
#include <memory>
#include <utility>

namespace hexcast {
namespace {

using namespace std::string_view_literals;

// Feeds stb, which would take the missing part of a file for zeros, and notes if it reads past the end.
struct Feed {
  std::span<const std::byte> rest;
  bool ran_out = false;

  static int read(void* self, char* out, int count) {
    // Only when it fills its buffer may it ask for more than it needs.
    constexpr int kBufferBytes = 128;
    Feed& feed = *static_cast<Feed*>(self);
    const size_t given = std::min<size_t>(count, feed.rest.size());
    if (std::cmp_less(given, count) && (given == 0 || count != kBufferBytes)) feed.ran_out = true;
    std::ranges::copy(feed.rest.first(given), reinterpret_cast<std::byte*>(out));
    feed.rest = feed.rest.subspan(given);
    return static_cast<int>(given);
  }
  static void skip(void* self, int count) {
    Feed& feed = *static_cast<Feed*>(self);
    feed.rest = feed.rest.subspan(std::min<size_t>(count, feed.rest.size()));
  }
  static int at_end(void* self) { return static_cast<Feed*>(self)->rest.empty() ? 1 : 0; }
};

// stb reads any PPM or PGM as if its header ended with 255, the value of white.
bool is_odd_netpbm(std::span<const std::byte> bytes, uint64_t values) {
  const std::string_view file(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  if (!file.starts_with("P5") && !file.starts_with("P6")) return false;
  return values >= file.size() || !file.substr(0, file.size() - values - 1).ends_with("255");
}

std::string_view as_characters(std::span<const uint8_t> bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

// A chunk has a length, a name, its bytes and a checksum.
std::vector<std::string_view> chunks_of_png(std::string_view file, std::string_view name) {
  constexpr size_t kSignature = 8, kFrame = 12;
  std::vector<std::string_view> found;
  for (file.remove_prefix(kSignature); file.size() >= kFrame;) {
    size_t length = 0;
    for (const char byte : file.substr(0, 4)) length = length << 8 | static_cast<uint8_t>(byte);
    if (file.substr(4, 4) == name && length != 0) found.push_back(file.substr(8, length));
    file.remove_prefix(std::min(file.size(), length + kFrame));
  }
  return found;
}

std::string_view exif_chunk_of_png(std::string_view file) {
  const std::vector<std::string_view> found = chunks_of_png(file, "eXIf");
  return found.empty() ? "" : found.front();
}

// stb would hold all that a PNG unpacks to, whatever its header says. Apple's PNGs lack zlib's own header.
bool unpacks_past(std::string_view png, uint64_t limit) {
  z_stream stream{};
  if (inflateInit2(&stream, chunks_of_png(png, "CgBI").empty() ? MAX_WBITS : -MAX_WBITS) != Z_OK)
    throw std::bad_alloc();
  std::vector<Bytef> discarded(1 << 16);
  uint64_t total = 0;
  for (const std::string_view chunk : chunks_of_png(png, "IDAT")) {
    stream.next_in = reinterpret_cast<const Bytef*>(chunk.data());
    stream.avail_in = static_cast<uInt>(chunk.size());
    for (int status = Z_OK; status == Z_OK && total <= limit; total += discarded.size() - stream.avail_out) {
      stream.next_out = discarded.data();
      stream.avail_out = static_cast<uInt>(discarded.size());
      status = inflate(&stream, Z_NO_FLUSH);
    }
  }
  inflateEnd(&stream);
  return total > limit;
}

std::string_view exif_chunk_of_webp(std::span<const uint8_t> file) {
  const WebPData data{file.data(), file.size()};
  const std::unique_ptr<WebPDemuxer, decltype(&WebPDemuxDelete)> chunks(WebPDemux(&data), WebPDemuxDelete);
  WebPChunkIterator found{};
  if (!chunks || WebPDemuxGetChunk(chunks.get(), "EXIF", 1, &found) == 0) return {};
  return as_characters({found.chunk.bytes, found.chunk.size});
}

// libexif reads a whole JPEG, or a block that starts with its mark.
int read_orientation(std::span<const uint8_t> bytes, bool is_webp) {
  constexpr std::string_view kMark = "Exif\0\0"sv;
  std::string_view exif = as_characters(bytes);
  std::string marked;
  if (is_webp || exif.starts_with("\x89PNG")) {
    exif = is_webp ? exif_chunk_of_webp(bytes) : exif_chunk_of_png(exif);
    marked = std::string(exif.starts_with(kMark) ? "" : kMark).append(exif);
    exif = marked;
  }
  const std::unique_ptr<ExifData, decltype(&exif_data_unref)> data(
      exif_data_new_from_data(reinterpret_cast<const uint8_t*>(exif.data()), exif.size()), exif_data_unref);
  if (!data) throw std::bad_alloc();
  const ExifEntry* entry = exif_content_get_entry(data->ifd[EXIF_IFD_0], EXIF_TAG_ORIENTATION);
  if (entry == nullptr || entry->format != EXIF_FORMAT_SHORT || entry->size < sizeof(ExifShort)) return 1;
  const int orientation = exif_get_short(entry->data, exif_data_get_byte_order(data.get()));
  return orientation >= 1 && orientation <= 8 ? orientation : 1;
}

void check_pixels(const std::string& name, Extent extent, int64_t most = kMostImagePixels) {
  if (extent.width == 0 || extent.height <= most / extent.width) return;
  throw Error(fmt::format("{} has {}x{} pixels, over the limit of {}", name, extent.width, extent.height, most),
              "scale it down first");
}

}  // namespace

Picture::Picture(std::string name, std::span<const std::byte> bytes, std::shared_ptr<const void> owner)
    : name_(std::move(name)),
      owner_(std::move(owner)),
      bytes_(reinterpret_cast<const uint8_t*>(bytes.data()), bytes.size()),
      is_webp_(as_characters(bytes_).starts_with("RIFF")) {
  if (bytes_.size() > INT32_MAX) throw unreadable();
  int width = 0, height = 0, channels = 0;
  const int is_known =
      is_webp_ ? WebPGetInfo(bytes_.data(), bytes_.size(), &width, &height)
               : stbi_info_from_memory(bytes_.data(), static_cast<int>(bytes_.size()), &width, &height, &channels);
  stored_ = {std::abs(int64_t{height}), width};  // a BMP that is stored from the top has a negative height
  if (is_known == 0 && as_characters(bytes_).starts_with("\x89PNG") && as_characters(bytes_).find("IHDR") == 12 &&
      bytes_.size() >= 24) {
    // stb gives no size for one of over 2^30 bytes.
    const auto number = [&](size_t at) { return exif_get_long(&bytes_[at], EXIF_BYTE_ORDER_MOTOROLA); };
    check_pixels(name_, {number(20), number(16)});
  }
  if (is_known == 0 || stored_.height == 0 || stored_.width <= 0) throw unreadable();
  if (is_odd_netpbm(bytes, static_cast<uint64_t>(stored_.height * width) * channels)) throw unreadable();
  orientation_ = read_orientation(bytes_, is_webp_);
}

Error Picture::unreadable() const {
  return {fmt::format("{} is damaged, or not an image in a format that hexcast reads", name_),
          "save it as PNG, JPEG, still WebP, BMP, GIF or 8-bit PPM"};
}

bool Picture::has_16_bits() const {
  return !is_webp_ && stbi_is_16_bit_from_memory(bytes_.data(), static_cast<int>(bytes_.size())) != 0;
}

Extent Picture::extent() const { return orientation_ > 4 ? Extent{stored_.width, stored_.height} : stored_; }

std::vector<uint8_t> Picture::decode_webp(int channels) const {
  const int depth = std::max(channels, 3);
  std::vector<uint8_t> rgb(stored_.height * stored_.width * depth);
  const auto decode = depth == 4 ? WebPDecodeRGBAInto : WebPDecodeRGBInto;
  if (decode(bytes_.data(), bytes_.size(), rgb.data(), rgb.size(), static_cast<int>(stored_.width * depth)) == nullptr)
    throw unreadable();
  if (channels > 1) return rgb;
  std::vector<uint8_t> gray(rgb.size() / 3);
  // BT.601's weights, as for the other formats.
  for (size_t i = 0; i < gray.size(); ++i)
    gray[i] = (77 * rgb[3 * i] + 150 * rgb[3 * i + 1] + 29 * rgb[3 * i + 2]) >> 8;
  return gray;
}

std::vector<uint8_t> Picture::decode_with_stb(int channels) const {
  int width = 0, height = 0, stored_channels = 0;
  // A row has a byte of its own, and one for each pass that interlaces it.
  const int64_t most_bytes = stored_.height * (stored_.width * (has_16_bits() ? 8 : 4) + 8) + (1 << 16);
  if (as_characters(bytes_).starts_with("\x89PNG") && unpacks_past(as_characters(bytes_), most_bytes))
    throw unreadable();
  Feed feed{std::as_bytes(bytes_)};
  const stbi_io_callbacks callbacks{Feed::read, Feed::skip, Feed::at_end};
  const std::unique_ptr<stbi_uc, void (*)(void*)> decoded(
      stbi_load_from_callbacks(&callbacks, &feed, &width, &height, &stored_channels, channels), stbi_image_free);
  if (!decoded || feed.ran_out || Extent{height, width} != stored_) throw unreadable();
  return {decoded.get(), decoded.get() + stored_.height * stored_.width * channels};
}

std::vector<uint8_t> Picture::pixels(int channels) const {
  std::vector<uint8_t> stored = is_webp_ ? decode_webp(channels) : decode_with_stb(channels);
  if (orientation_ == 1) return stored;
  const bool from_right = orientation_ == 2 || orientation_ == 3 || orientation_ >= 7;
  const bool from_bottom = orientation_ == 3 || orientation_ == 4 || orientation_ == 6 || orientation_ == 7;
  const auto [height, width] = extent();
  std::vector<uint8_t> upright(stored.size());
  for (int64_t y = 0; y < height; ++y) {
    for (int64_t x = 0; x < width; ++x) {
      int64_t row = orientation_ > 4 ? x : y, column = orientation_ > 4 ? y : x;
      if (from_bottom) row = stored_.height - 1 - row;
      if (from_right) column = stored_.width - 1 - column;
      std::copy_n(&stored[(row * stored_.width + column) * channels], channels, &upright[(y * width + x) * channels]);
    }
  }
  return upright;
}

Image open_image(const std::string& name, std::string bytes) {
  if (bytes.empty()) throw Error(name + " is empty", "give a picture");
  const auto held = std::make_shared<const std::string>(std::move(bytes));
  const Picture picture(name, std::as_bytes(std::span(*held)), held);
  const Extent extent = picture.extent();
  check_pixels(name, extent, kMostImagePixels / (picture.has_16_bits() ? 2 : 1));
  if (const int64_t side = std::max(extent.height, extent.width); side > kLongestImageSide) {
    throw Error(fmt::format("{} has a side of {} pixels, over the limit of {}", name, side, kLongestImageSide),
                "scale it down first");
  }
  const auto decode = [picture, extent] {
    std::vector<uint8_t> values = picture.pixels(4);
    for (size_t from = 0, to = 0; from < values.size(); from += 4, to += 3) {
      const int alpha = values[from + 3];
      for (size_t i = 0; i < 3; ++i) values[to + i] = (values[from + i] * alpha + 255 * (255 - alpha) + 127) / 255;
    }
    values.resize(values.size() / 4 * 3);
    return Pixels{extent, std::move(values)};
  };
  return {extent, held, decode};
}

Image open_image(const fs::path& file) {
  if (std::error_code no_file; fs::file_size(file, no_file) > kMostImageBytes && !no_file)
    throw Error(fmt::format("{} is over the limit of {} MiB", file.string(), kMostImageBytes >> 20),
                "scale it down first");
  return open_image(file.string(), read_file(file));
}

}  // namespace hexcast
