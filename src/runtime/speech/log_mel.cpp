#include "runtime/speech/log_mel.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <complex>
#include <numbers>
#include <numeric>
#include <unsupported/Eigen/FFT>

#include "runtime/speech/recording.h"

namespace hexcast {
namespace {

constexpr int64_t kFrameSamples = 400, kBins = kFrameSamples / 2 + 1;

// Slaney's scale is linear up to 1 kHz, which is 15 mels, and logarithmic from there.
constexpr double kKnee = 1000, kKneeMels = 15;
const double kMelsPerLog = 27 / std::log(6.4);

double hertz_of(double mels) {
  return mels < kKneeMels ? mels * kKnee / kKneeMels : kKnee * std::exp((mels - kKneeMels) / kMelsPerLog);
}

}  // namespace

LogMel::LogMel(int64_t bands, int64_t frames) : frames_(frames) {
  for (int64_t i = 0; i < kFrameSamples; ++i)
    window_.push_back(
        static_cast<float>(0.5 - 0.5 * std::cos(2 * std::numbers::pi * static_cast<double>(i) / kFrameSamples)));
  const double highest = kKneeMels + std::log(Recording::kRate / 2.0 / kKnee) * kMelsPerLog;
  const auto corner = [&](int64_t i) {
    return hertz_of(highest * static_cast<double>(i) / static_cast<double>(bands + 1));
  };
  for (int64_t index = 0; index < bands; ++index) {
    const double low = corner(index), peak = corner(index + 1), high = corner(index + 2);
    Band& band = bands_.emplace_back();
    for (int64_t bin = 0; bin < kBins; ++bin) {
      const double hertz = static_cast<double>(bin) * Recording::kRate / kFrameSamples;
      const double height = std::min((hertz - low) / (peak - low), (high - hertz) / (high - peak));
      if (height <= 0) continue;
      if (band.weights.empty()) band.first = bin;
      band.weights.push_back(static_cast<float>(height * 2 / (high - low)));
    }
  }
}

Tensor LogMel::of(std::span<const float> samples, ThreadPool& threads) const {
  constexpr float kLeastPower = 1e-10F, kDecades = 8;
  const int64_t last = frames_ * kHop - 1, count = std::ssize(bands_);
  std::vector<float> logs(frames_ * count, std::log10(kLeastPower));
  std::vector<Eigen::FFT<float>> transforms(threads.threads());
  threads.for_each(std::min(frames_, (std::ssize(samples) + kFrameSamples / 2) / kHop + 1),
                   [&](int64_t frame, int worker) {
                     std::array<float, kFrameSamples> values{};
                     for (int64_t i = 0; i < kFrameSamples; ++i) {
                       const int64_t mirrored = last - std::abs(last - std::abs(frame * kHop + i - kFrameSamples / 2));
                       values[i] = mirrored < std::ssize(samples) ? samples[mirrored] * window_[i] : 0;
                     }
                     std::array<std::complex<float>, kFrameSamples> spectrum;
                     transforms[worker].fwd(spectrum.data(), values.data(), kFrameSamples);
                     for (int64_t index = 0; index < count; ++index) {
                       float power = 0;
                       const std::complex<float>* bin = &spectrum[bands_[index].first];
                       for (const float weight : bands_[index].weights) {
                         power += weight * (bin->real() * bin->real() + bin->imag() * bin->imag());
                         ++bin;
                       }
                       logs[frame * count + index] = std::log10(std::max(power, kLeastPower));
                     }
                   });
  const float floor = std::ranges::max(logs) - kDecades;
  for (float& value : logs) value = (std::max(value, floor) + 4) / 4;
  return {DType::F32, {1, 1, frames_, count}, std::move(logs)};
}

// Speech that can be made out at all swells and fades within a fifth of a second, in some quarter of the bands.
bool is_steady(const Tensor& log_mel, int64_t frames) {
  constexpr int64_t kStretch = 20, kGroups = 4, kEdge = 2;  // the frames at the edges hold clicks
  constexpr float kSwing = 3.F / 40;                        // 3 dB
  const std::span<const float> values = log_mel.as<float>();
  const int64_t bands = log_mel.columns(), width = bands / kGroups;
  constexpr float kFaint = -0.25F;  // some 60 dB under ordinary speech
  if (frames < 2 * (kStretch + kEdge)) return std::ranges::max(values) < kFaint;
  for (int64_t group = 0; group < kGroups; ++group) {
    std::vector<float> levels;
    for (int64_t first = kEdge; first + kStretch + kEdge <= frames; first += kStretch / 2) {
      float sum = 0;
      for (int64_t frame = first; frame < first + kStretch; ++frame)
        sum = std::accumulate(&values[frame * bands + group * width], &values[frame * bands + group * width] + width,
                              sum);
      levels.push_back(sum / static_cast<float>(kStretch * width));
    }
    if (std::ranges::max(levels) - std::ranges::min(levels) > kSwing) return false;
  }
  return true;
}

}  // namespace hexcast
