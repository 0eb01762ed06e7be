// libsndfile would stop at the length that it guesses, or that the first of several joined files states.
#include <mpg123.h>

#include "audio/codec.h"

namespace hexcast {
namespace {

size_t big_endian(std::string_view bytes, int bits_each = 8) {
  size_t number = 0;
  for (const char byte : bytes) number = number << bits_each | (byte & ((1 << bits_each) - 1));
  return number;
}

std::string_view after_id3_tags(std::string_view bytes) {
  constexpr size_t kHeader = 10;
  while (bytes.starts_with("ID3") && bytes.size() > kHeader) {
    bytes.remove_prefix(std::min(kHeader + big_endian(bytes.substr(6, 4), 7), bytes.size()));
    bytes.remove_prefix(std::min(bytes.find_first_not_of('\0'), bytes.size()));
  }
  return bytes;
}

// A first frame named Xing or Info holds flags, a count of frames and one of bytes.
bool states_more_bytes(std::string_view frames, size_t file_size) {
  constexpr size_t kFirstFrame = 64, kHasCounts = 3;
  const std::string_view first = frames.substr(0, kFirstFrame);
  const size_t name = std::min(first.find("Xing"), first.find("Info"));
  const std::string_view fields = name == std::string_view::npos ? "" : frames.substr(name + 4, 12);
  return fields.size() == 12 && (big_endian(fields.substr(0, 4)) & kHasCounts) == kHasCounts &&
         big_endian(fields.substr(8)) > file_size;
}

class Mp3Codec final : public Codec {
 public:
  Mp3Codec(std::string name, std::string_view bytes) : name_(std::move(name)), cursor_{bytes} {
    if (!decoder_) throw std::bad_alloc();
    mpg123_handle* decoder = decoder_.get();
    mpg123_param(decoder, MPG123_ADD_FLAGS, MPG123_QUIET | MPG123_FORCE_FLOAT | MPG123_SKIP_ID3V2, 0);
    mpg123_replace_reader_handle(
        decoder,
        [](void* self, void* into, size_t count) {
          return static_cast<mpg123_ssize_t>(static_cast<ByteCursor*>(self)->read(into, count));
        },
        [](void* self, off_t offset, int whence) {
          return static_cast<off_t>(static_cast<ByteCursor*>(self)->seek(offset, whence));
        },
        nullptr);
    if (mpg123_open_handle(decoder, &cursor_) != MPG123_OK || mpg123_scan(decoder) != MPG123_OK)
      throw damaged_recording(name_);
    read_layout();
    seconds_ = static_cast<double>(mpg123_length(decoder)) / rate_;
  }

  [[nodiscard]] std::optional<double> seconds() const override { return seconds_; }
  [[nodiscard]] size_t bytes_read() const override { return cursor_.at; }

  void read(Block& block) override {
    size_t bytes = 0;
    for (int status = MPG123_OK; bytes == 0 && status != MPG123_DONE;) {
      block.rate = rate_;
      block.channels = channels_;
      block.samples.resize(2 * size_t{kBlockFrames});
      status = mpg123_read(decoder_.get(), block.samples.data(), block.samples.size() * sizeof(float), &bytes);
      if (status == MPG123_NEW_FORMAT) {
        read_layout();
      } else if (status != MPG123_OK && status != MPG123_DONE) {
        throw damaged_recording(name_);
      }
    }
    block.samples.resize(bytes / sizeof(float));
  }

 private:
  void read_layout() {
    long rate = 0;  // NOLINT(google-runtime-int): mpg123's type
    int encoding = 0;
    if (mpg123_getformat(decoder_.get(), &rate, &channels_, &encoding) != MPG123_OK) throw damaged_recording(name_);
    if (encoding != MPG123_ENC_FLOAT_32) throw internal_error("mpg123 gives no floats");
    rate_ = static_cast<int>(rate);
  }

  std::string name_;
  ByteCursor cursor_;
  std::unique_ptr<mpg123_handle, decltype(&mpg123_delete)> decoder_{mpg123_new(nullptr, nullptr), mpg123_delete};
  int rate_ = 0, channels_ = 0;
  double seconds_ = 0;
};

}  // namespace

std::unique_ptr<Codec> open_mp3(const std::string& name, std::string_view bytes) {
  // A frame starts with eleven ones. AAC's does too, but names no layer.
  constexpr size_t kSync = 0xFFE0, kLayer = 6;
  const std::string_view frames = after_id3_tags(bytes);
  const size_t start = big_endian(frames.substr(0, 2));
  if ((start & kSync) != kSync || (start & kLayer) == 0) return nullptr;
  if (states_more_bytes(frames, bytes.size())) throw damaged_recording(name);
  return std::make_unique<Mp3Codec>(name, bytes);
}

}  // namespace hexcast
