#include <fmt/format.h>
#include <speex/speex_resampler.h>

#include <algorithm>
#include <numeric>

#include "audio/audio_file.h"
#include "audio/codec.h"

namespace hexcast {
namespace {

constexpr int kLeastRate = 4000, kMostRate = 768000, kMostChannels = 64;
constexpr int kResamplingQuality = 7;

// Averages the channels. Where they cancel, as after a miswired cable, it takes the loudest.
class ChannelMixer {
 public:
  void mix(Codec::Block& block) {
    constexpr double kCancelled = 0.1;
    const auto channels = static_cast<size_t>(block.channels);
    if (channels == 1) return;
    energies_.resize(channels);
    std::vector<float> means(block.samples.size() / channels);
    for (size_t frame = 0; frame < means.size(); ++frame) {
      const float* first = &block.samples[frame * channels];
      for (size_t channel = 0; channel < channels; ++channel) energies_[channel] += first[channel] * first[channel];
      const float sum = std::reduce(first, first + channels);
      sum_energy_ += sum * sum;
      means[frame] = sum / static_cast<float>(channels);
    }
    if (sum_energy_ < kCancelled * std::reduce(energies_.begin(), energies_.end())) {
      const auto loudest = std::ranges::max_element(energies_) - energies_.begin();
      for (size_t frame = 0; frame < means.size(); ++frame) means[frame] = block.samples[frame * channels + loudest];
    }
    block.samples = std::move(means);
  }

 private:
  std::vector<double> energies_;  // these two since the start
  double sum_energy_ = 0;
};

class DecodedRecording final : public Recording {
 public:
  explicit DecodedRecording(AudioBytes source) : source_(std::move(source)) {
    const std::string_view bytes(reinterpret_cast<const char*>(source_.bytes.data()), source_.bytes.size());
    codec_ = open_mp3(source_.name, bytes);
    if (!codec_) codec_ = open_sound_file(source_.name, bytes);
    if (const std::optional<double> seconds = codec_->seconds()) check_duration(source_.name, *seconds);
    if (source_.file != nullptr) source_.file->release(source_.bytes);
  }

  [[nodiscard]] int64_t length() const override { return static_cast<int64_t>(codec_->seconds().value_or(0) * kRate); }

  bool read(size_t count, std::vector<float>& samples) override {
    const size_t goal = samples.size() + count;
    Codec::Block block;
    while (samples.size() < goal && !has_ended_) {
      codec_->read(block);
      check_samples(source_.name, block.samples);
      has_ended_ = block.samples.empty();
      change_rate(has_ended_ ? kRate : block.rate, samples);
      mixer_.mix(block);
      check_duration(source_.name, seconds_ += static_cast<double>(block.samples.size()) / block.rate);
      append(block.samples, samples);
    }
    if (source_.file != nullptr) source_.file->release(source_.bytes.first(codec_->bytes_read()));
    return !has_ended_;
  }

 private:
  // What the earlier resampler still holds comes first.
  void change_rate(int64_t rate, std::vector<float>& samples) {
    if (rate == rate_) return;
    if (resampler_) append(std::vector<float>(speex_resampler_get_input_latency(resampler_.get())), samples);
    resampler_.reset();
    rate_ = rate;
    if (rate == kRate) return;
    resampler_.reset(speex_resampler_init(1, rate, kRate, kResamplingQuality, nullptr));
    if (!resampler_) throw std::bad_alloc();
    speex_resampler_skip_zeros(resampler_.get());
  }

  void append(std::span<const float> block, std::vector<float>& samples) {
    if (!resampler_) return static_cast<void>(samples.insert(samples.end(), block.begin(), block.end()));
    auto taken = static_cast<spx_uint32_t>(block.size());
    auto made = static_cast<spx_uint32_t>(block.size() * kRate / rate_ + kRate / kLeastRate + 2);
    const size_t before = samples.size();
    samples.resize(before + made);
    speex_resampler_process_float(resampler_.get(), 0, block.data(), &taken, &samples[before], &made);
    if (taken != block.size()) throw internal_error("the resampler left samples");
    samples.resize(before + made);
  }

  AudioBytes source_;
  std::unique_ptr<Codec> codec_;
  ChannelMixer mixer_;
  int64_t rate_ = kRate;
  std::unique_ptr<SpeexResamplerState, decltype(&speex_resampler_destroy)> resampler_{nullptr, speex_resampler_destroy};
  double seconds_ = 0;
  bool has_ended_ = false;
};

}  // namespace

void check_layout(const std::string& name, int64_t rate, int channels) {
  if (rate >= kLeastRate && rate <= kMostRate && channels <= kMostChannels) return;
  throw Error(fmt::format("{} has {} channels at {} Hz", name, channels, rate),
              fmt::format("give up to {} channels at {} to {} Hz", kMostChannels, kLeastRate, kMostRate));
}

std::unique_ptr<Recording> decode_audio(AudioBytes source) {
  return std::make_unique<DecodedRecording>(std::move(source));
}

}  // namespace hexcast
