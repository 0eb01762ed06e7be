#include "runtime/speech/recording.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "formats/npy.h"

namespace hexcast {
namespace {

class SampleArray final : public Recording {
 public:
  SampleArray(std::string name, Tensor samples)
      : name_(std::move(name)), samples_(std::move(samples)), rest_(samples_.as<float>()) {}

  [[nodiscard]] int64_t length() const override { return samples_.size(); }

  bool read(size_t count, std::vector<float>& samples) override {
    const std::span piece = rest_.first(std::min(count, rest_.size()));
    check_samples(name_, piece);
    samples.insert(samples.end(), piece.begin(), piece.end());
    rest_ = rest_.subspan(piece.size());
    return !rest_.empty();
  }

 private:
  std::string name_;
  Tensor samples_;
  std::span<const float> rest_;
};

}  // namespace

Error takes_recordings(const std::string& model) {
  return {model + " is a speech model, which takes recordings",
          "use it with hexcast transcribe or serve, or give eval a recording with --audio"};
}

Error takes_no_recordings(const std::string& model) {
  return {model + " is not a speech model", "use one such as openai/whisper-base"};
}

std::vector<float> start_of(Recording& recording, size_t count) {
  std::vector<float> samples;
  recording.read(count, samples);
  samples.resize(std::min(count, samples.size()));
  return samples;
}

void check_duration(const std::string& name, double seconds) {
  if (seconds <= 0) throw Error(name + " holds no sound", "give a recording");
  if (seconds <= 3600 * Recording::kMostHours) return;
  throw Error(fmt::format("{} is {:.1f} hours long, over the limit of {}", name, seconds / 3600, Recording::kMostHours),
              "cut it into shorter recordings");
}

void check_samples(const std::string& name, std::span<const float> samples) {
  constexpr float kLoudest = 100;
  if (std::ranges::all_of(samples, [](float sample) { return std::abs(sample) <= kLoudest; })) return;
  throw Error(name + " has samples that are far beyond full scale, or no numbers", "scale it to between -1 and 1");
}

std::unique_ptr<Recording> open_samples(const std::string& name, std::span<const std::byte> bytes,
                                        std::shared_ptr<const void> owner) {
  Tensor samples = parse_npy(bytes, std::move(owner), name);
  if (samples.dtype() != DType::F32 || samples.shape().size() != 1) {
    throw Error(fmt::format("{} is {} {}, and not a list of samples", name, name_of(samples.dtype()),
                            to_string(samples.shape())),
                "give float32 samples of one channel at 16 kHz, from -1 to 1");
  }
  check_duration(name, static_cast<double>(samples.size()) / Recording::kRate);
  return std::make_unique<SampleArray>(name, std::move(samples));
}

}  // namespace hexcast
