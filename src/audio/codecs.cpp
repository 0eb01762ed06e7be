// libsndfile decodes, and speexdsp resamples.
#include <fmt/format.h>
#include <sndfile.h>
#include <speex/speex_resampler.h>

#include <algorithm>
#include <cstring>
#include <mutex>
#include <numeric>

#include "audio/audio_file.h"
#include "base/error.h"

namespace hexcast {
namespace {

constexpr int kLeastRate = 4000, kMostRate = 768000, kMostChannels = 64;
constexpr int kResamplingQuality = 7;
constexpr sf_count_t kBlockFrames = 4096;

size_t big_endian(std::string_view bytes, int bits_each = 8) {
  size_t number = 0;
  for (const char byte : bytes) number = number << bits_each | (byte & ((1 << bits_each) - 1));
  return number;
}

struct Cursor {
  std::span<const std::byte> bytes;
  sf_count_t at = 0;

  static Cursor& of(void* self) { return *static_cast<Cursor*>(self); }
  static sf_count_t size(void* self) { return std::ssize(of(self).bytes); }
  static sf_count_t tell(void* self) { return of(self).at; }
  static sf_count_t seek(sf_count_t offset, int whence, void* self) {
    const sf_count_t origin = whence == SEEK_SET ? 0 : whence == SEEK_CUR ? tell(self) : size(self);
    return of(self).at = origin + std::clamp(offset, -origin, size(self) - origin);
  }
  static sf_count_t read(void* into, sf_count_t count, void* self) {
    count = std::clamp<sf_count_t>(count, 0, size(self) - tell(self));
    std::memcpy(into, of(self).bytes.data() + tell(self), count);
    of(self).at += count;
    return count;
  }
};

class DecodedRecording final : public Recording {
 public:
  explicit DecodedRecording(AudioBytes source) : source_(std::move(source)), cursor_{source_.bytes} {
    if (is_cut_off_mp3()) throw damage();
    open();
    if (info_.samplerate < kLeastRate || info_.samplerate > kMostRate || info_.channels > kMostChannels) {
      throw Error(fmt::format("{} has {} channels at {} Hz", source_.name, info_.channels, info_.samplerate),
                  fmt::format("give up to {} channels at {} to {} Hz", kMostChannels, kLeastRate, kMostRate));
    }
    if (is_length_known()) check_duration(source_.name, static_cast<double>(info_.frames) / info_.samplerate);
    if (is_cut_off()) throw damage();
    if (info_.samplerate == kRate) return;
    resampler_.reset(speex_resampler_init(1, info_.samplerate, kRate, kResamplingQuality, nullptr));
    if (!resampler_) throw std::bad_alloc();
    speex_resampler_skip_zeros(resampler_.get());
  }

  [[nodiscard]] int64_t length() const override {
    return is_length_known() ? info_.frames * kRate / info_.samplerate : 0;
  }

  bool read(size_t count, std::vector<float>& samples) override {
    const size_t goal = samples.size() + count;
    std::vector<float> block;
    while (samples.size() < goal && !has_ended_) {
      read_block(block);
      if (has_ended_ && resampler_) block.resize(speex_resampler_get_input_latency(resampler_.get()));
      append(block, samples);
    }
    if (source_.file != nullptr) source_.file->release(source_.bytes.first(cursor_.at));
    return !has_ended_;
  }

 private:
  [[nodiscard]] std::string_view text() const {
    return {reinterpret_cast<const char*>(source_.bytes.data()), source_.bytes.size()};
  }
  [[nodiscard]] bool is_length_known() const { return info_.frames != SF_COUNT_MAX; }
  [[nodiscard]] bool is_a(int format) const { return (info_.format & SF_FORMAT_TYPEMASK) == format; }
  [[nodiscard]] Error damage() const { return {source_.name + " is cut off or damaged", "copy or record it again"}; }

  void open() {
    // A failure to open is kept in a global.
    static std::mutex mutex;
    const std::scoped_lock lock(mutex);
    SF_VIRTUAL_IO calls{Cursor::size, Cursor::seek, Cursor::read, nullptr, Cursor::tell};
    cursor_.at = 0;
    info_ = {};
    file_.reset(sf_open_virtual(&calls, SFM_READ, &info_, &cursor_));
    if (file_) return;
    throw Error(source_.name + " is damaged, or not a recording in a format that hexcast reads",
                "save it as WAV, FLAC, Ogg or MP3, as with: ffmpeg -i FILE recording.flac");
  }

  // libsndfile reads what there is of a file, and says only in its log that some is missing.
  bool is_cut_off() {
    if (is_a(SF_FORMAT_WAV) || is_a(SF_FORMAT_WAVEX)) {
      // A program that writes to a pipe cannot go back for the size, and leaves one of about 2 or 4 GiB.
      constexpr unsigned kPlaceholder = 0x7FF00000;
      SF_CHUNK_INFO data{.id = "data", .id_size = 4};
      const SF_CHUNK_ITERATOR* chunk = sf_get_chunk_iterator(file_.get(), &data);
      return chunk != nullptr && sf_get_chunk_size(chunk, &data) == 0 && data.datalen < kPlaceholder &&
             data.datalen > source_.bytes.size() - cursor_.at;
    }
    if (is_a(SF_FORMAT_OGG)) return !has_last_ogg_page();
    if (!is_a(SF_FORMAT_FLAC) || !is_length_known()) return false;
    std::vector<float> frame(info_.channels);
    const bool has_end =
        sf_seek(file_.get(), info_.frames - 1, SEEK_SET) >= 0 && sf_readf_float(file_.get(), frame.data(), 1) == 1;
    open();
    return !has_end;
  }

  // A page has 27 bytes of header, the last of which counts the sizes that follow. Some recorders never flag the end.
  [[nodiscard]] bool has_last_ogg_page() const {
    constexpr size_t kHeader = 27;
    std::string_view rest = text();
    while (rest.starts_with("OggS")) {
      if (rest.size() < kHeader) return false;
      const size_t count = static_cast<uint8_t>(rest[kHeader - 1]);
      size_t size = kHeader + count;
      for (const char part : rest.substr(kHeader, count)) size += static_cast<uint8_t>(part);
      if (size > rest.size()) return false;
      rest.remove_prefix(size);
    }
    return true;
  }

  // What follows the name of an MP3 file's Xing or Info frame, which is the first: flags, a count of frames, of bytes.
  [[nodiscard]] std::string_view xing_fields() const {
    constexpr size_t kTagHeader = 10, kFirstFrame = 64;
    std::string_view rest = text();
    if (rest.starts_with("ID3") && rest.size() > kTagHeader)
      rest.remove_prefix(std::min(kTagHeader + big_endian(rest.substr(6, 4), 7), rest.size()));
    if (!rest.starts_with('\xFF')) return {};
    const std::string_view frame = rest.substr(0, kFirstFrame);
    const size_t name = std::min(frame.find("Xing"), frame.find("Info"));
    return name == std::string_view::npos ? "" : rest.substr(name + 4, 12);
  }

  // Asked before the decoder sees the file, since it would print a warning of its own.
  [[nodiscard]] bool is_cut_off_mp3() const {
    constexpr size_t kHasCounts = 3;
    const std::string_view fields = xing_fields();
    return fields.size() == 12 && (big_endian(fields.substr(0, 4)) & kHasCounts) == kHasCounts &&
           big_endian(fields.substr(8)) > text().size();
  }

  // The length of an MP3 file without that frame is a guess.
  [[nodiscard]] bool states_length() const { return is_a(SF_FORMAT_MPEG) ? !xing_fields().empty() : is_length_known(); }

  void read_block(std::vector<float>& block) {
    block.resize(kBlockFrames * info_.channels);
    const sf_count_t count = sf_readf_float(file_.get(), block.data(), kBlockFrames);
    frames_read_ += count;
    has_ended_ = count == 0;
    const sf_count_t slack = info_.samplerate / 10;
    if (sf_error(file_.get()) != 0 || (has_ended_ && states_length() && frames_read_ + slack < info_.frames))
      throw damage();
    check_duration(source_.name, static_cast<double>(frames_read_) / info_.samplerate);
    for (sf_count_t frame = 0; frame < count; ++frame) {
      const float* first = &block[frame * info_.channels];
      block[frame] = std::reduce(first, first + info_.channels) / static_cast<float>(info_.channels);
    }
    block.resize(count);
  }

  void append(std::span<const float> block, std::vector<float>& samples) {
    if (!resampler_) return static_cast<void>(samples.insert(samples.end(), block.begin(), block.end()));
    auto taken = static_cast<spx_uint32_t>(block.size());
    auto made = static_cast<spx_uint32_t>(block.size() * kRate / info_.samplerate + kRate / kLeastRate + 2);
    const size_t before = samples.size();
    samples.resize(before + made);
    speex_resampler_process_float(resampler_.get(), 0, block.data(), &taken, &samples[before], &made);
    if (taken != block.size()) throw internal_error("the resampler left samples");
    samples.resize(before + made);
  }

  AudioBytes source_;
  Cursor cursor_;
  SF_INFO info_{};
  std::unique_ptr<SNDFILE, decltype(&sf_close)> file_{nullptr, sf_close};
  std::unique_ptr<SpeexResamplerState, decltype(&speex_resampler_destroy)> resampler_{nullptr, speex_resampler_destroy};
  sf_count_t frames_read_ = 0;
  bool has_ended_ = false;
};

}  // namespace

std::unique_ptr<Recording> decode_audio(AudioBytes source) {
  return std::make_unique<DecodedRecording>(std::move(source));
}

}  // namespace hexcast
