// libsndfile reads what there is of a file, and says only in its log that some is missing. So the ends are checked
// here.
#include <sndfile.h>

#include <mutex>
#include <utility>

#include "audio/codec.h"
#include "runtime/speech/recording.h"

namespace hexcast {
namespace {

constexpr const char* kConvert = "save it as WAV, FLAC, Ogg or MP3, as with: ffmpeg -i FILE recording.flac";

// Ogg files that were joined form a chain, and each link begins with flagged pages. A page has 27 bytes of header, the
// last of which counts the sizes that follow. Some recorders never flag the end.
std::vector<std::string_view> ogg_links(const std::string& name, std::string_view bytes) {
  constexpr size_t kHeader = 27, kFlags = 5;
  constexpr int kBegins = 2;
  std::vector<std::string_view> links;
  size_t at = 0;
  for (bool has_begun = false; bytes.substr(at).starts_with("OggS");) {
    if (bytes.size() - at < kHeader) throw damaged_recording(name);
    const bool begins = (bytes[at + kFlags] & kBegins) != 0;
    if (begins && has_begun) {
      links.push_back(bytes.substr(0, at));
      bytes.remove_prefix(std::exchange(at, 0));
    }
    has_begun = !begins;
    const size_t count = static_cast<uint8_t>(bytes[at + kHeader - 1]);
    const std::string_view sizes = bytes.substr(at + kHeader, count);
    at += kHeader + count;
    for (const char size : sizes) at += static_cast<uint8_t>(size);
    if (at > bytes.size()) throw damaged_recording(name);
  }
  links.push_back(bytes);
  return links;
}

// Taggers add one to FLAC files too, where the decoder takes it for damage.
std::string_view without_id3v1_tag(std::string_view bytes) {
  constexpr size_t kTag = 128;
  const bool has_tag =
      bytes.starts_with("fLaC") && bytes.size() > kTag && bytes.substr(bytes.size() - kTag, 3) == "TAG";
  return bytes.substr(0, bytes.size() - (has_tag ? kTag : 0));
}

class SoundFileCodec final : public Codec {
 public:
  SoundFileCodec(std::string name, std::string_view bytes)
      : name_(std::move(name)), start_(bytes.data()), links_(ogg_links(name_, without_id3v1_tag(bytes))) {
    for (size_t link = 0; link < links_.size(); ++link) {
      open(link);
      if (seconds_ && is_length_known()) {
        *seconds_ += static_cast<double>(info_.frames) / info_.samplerate;
      } else {
        seconds_.reset();
      }
    }
    if (seconds_ > 0) check_duration(name_, *seconds_);
    check_end();
    open(0);
  }

  [[nodiscard]] std::optional<double> seconds() const override { return seconds_; }
  [[nodiscard]] size_t bytes_read() const override { return cursor_.bytes.data() - start_ + cursor_.at; }

  void read(Block& block) override {
    for (;; open(link_ + 1)) {
      block.rate = info_.samplerate;
      block.channels = info_.channels;
      block.samples.resize(size_t{kBlockFrames} * info_.channels);
      const sf_count_t count = sf_readf_float(file_.get(), block.samples.data(), kBlockFrames);
      block.samples.resize(count * info_.channels);
      frames_read_ += count;
      const bool ends_early = count == 0 && is_length_known() && frames_read_ + info_.samplerate / 10 < info_.frames;
      if (sf_error(file_.get()) != 0 || ends_early) throw damaged_recording(name_);
      if (count > 0 || link_ + 1 == links_.size()) return;
    }
  }

 private:
  [[nodiscard]] bool is_length_known() const { return info_.frames != SF_COUNT_MAX; }
  [[nodiscard]] bool is_a(int format) const { return (info_.format & SF_FORMAT_TYPEMASK) == format; }
  [[nodiscard]] bool is_wav() const { return is_a(SF_FORMAT_WAV) || is_a(SF_FORMAT_WAVEX) || is_a(SF_FORMAT_RF64); }

  void open(size_t link) {
    // A failure to open is kept in a global.
    static std::mutex mutex;
    const std::scoped_lock lock(mutex);
    static constexpr auto kOf = [](void* self) { return static_cast<ByteCursor*>(self); };
    SF_VIRTUAL_IO calls{
        [](void* self) -> sf_count_t { return std::ssize(kOf(self)->bytes); },
        [](sf_count_t offset, int whence, void* self) -> sf_count_t { return kOf(self)->seek(offset, whence); },
        [](void* into, sf_count_t count, void* self) { return static_cast<sf_count_t>(kOf(self)->read(into, count)); },
        nullptr, [](void* self) -> sf_count_t { return kOf(self)->at; }};
    file_.reset();
    link_ = link;
    cursor_ = {links_[link]};
    info_ = {};
    frames_read_ = 0;
    file_.reset(sf_open_virtual(&calls, SFM_READ, &info_, &cursor_));
    if (!file_ || !(is_wav() || is_a(SF_FORMAT_FLAC) || is_a(SF_FORMAT_OGG)))
      throw Error(name_ + " is damaged, or not a recording in a format that hexcast reads", kConvert);
    check_layout(name_, info_.samplerate, info_.channels);
  }

  [[nodiscard]] uint64_t stated_wav_bytes() const {
    constexpr size_t kRf64DataSize = 28;
    uint64_t size = 0;
    if (is_a(SF_FORMAT_RF64)) {
      ByteCursor{cursor_.bytes, kRf64DataSize}.read(&size, sizeof(size));
      return size;
    }
    // A program that writes to a pipe cannot go back for the size, and leaves one of about 2 or 4 GiB.
    constexpr unsigned kPlaceholder = 0x7FF00000;
    SF_CHUNK_INFO data{.id = "data", .id_size = 4};
    const SF_CHUNK_ITERATOR* chunk = sf_get_chunk_iterator(file_.get(), &data);
    return chunk != nullptr && sf_get_chunk_size(chunk, &data) == 0 && data.datalen < kPlaceholder ? data.datalen : 0;
  }

  void check_end() {
    constexpr size_t kMostOtherChunks = 4096;
    const size_t rest = cursor_.bytes.size() - cursor_.at;
    if (is_wav() && info_.frames == 0 && cursor_.bytes.size() > kMostOtherChunks)
      throw Error(name_ + " has a header that its recorder never finished", kConvert);
    if (is_wav() && stated_wav_bytes() > rest) throw damaged_recording(name_);
    if (!is_a(SF_FORMAT_FLAC) || !is_length_known()) return;
    std::vector<float> frame(info_.channels);
    if (sf_seek(file_.get(), info_.frames - 1, SEEK_SET) < 0 || sf_readf_float(file_.get(), frame.data(), 1) != 1)
      throw damaged_recording(name_);
  }

  std::string name_;
  const char* start_;
  std::vector<std::string_view> links_;
  std::optional<double> seconds_ = 0;
  size_t link_ = 0;
  ByteCursor cursor_;
  SF_INFO info_{};
  std::unique_ptr<SNDFILE, decltype(&sf_close)> file_{nullptr, sf_close};
  sf_count_t frames_read_ = 0;
};

}  // namespace

std::unique_ptr<Codec> open_sound_file(const std::string& name, std::string_view bytes) {
  return std::make_unique<SoundFileCodec>(name, bytes);
}

}  // namespace hexcast
