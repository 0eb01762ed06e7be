#include "compile/calibration/made_sounds.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>

#include "base/random.h"
#include "runtime/speech/recording.h"

namespace hexcast {
namespace {

constexpr auto kSampleRate = static_cast<double>(Recording::kRate);

// A formant: two poles, with a gain of 1 at 0 Hz.
class Resonator {
 public:
  double filter(double x, double hertz, double bandwidth) {
    const double radius = std::exp(-std::numbers::pi * bandwidth / kSampleRate);
    const double first = 2 * radius * std::cos(2 * std::numbers::pi * hertz / kSampleRate), second = -radius * radius;
    const double y = (1 - first - second) * x + first * last_ + second * before_;
    before_ = last_;
    return last_ = y;
  }

 private:
  double last_ = 0, before_ = 0;
};

// What the mouth and the throat aim for.
struct Phone {
  std::array<double, 3> formants;
  double voice = 0, hiss = 0, hiss_hertz = 4000;
};

// Pulses through three formants, and a hiss beside them: a source and filter model of speech.
class Babbler {
 public:
  explicit Babbler(uint64_t seed) : random_(seed), pitch_(between(90, 230)), pace_(between(0.8, 1.3)) {}

  void say_phrase(std::vector<float>& sound) {
    constexpr auto kVowels = std::to_array<std::array<double, 3>>({{270, 2290, 3010},
                                                                   {390, 1990, 2550},
                                                                   {530, 1840, 2480},
                                                                   {660, 1720, 2410},
                                                                   {730, 1090, 2440},
                                                                   {570, 840, 2410},
                                                                   {300, 870, 2240},
                                                                   {490, 1350, 1690}});
    const int64_t syllables = 3 + random_.below(12);
    for (int64_t left = syllables; left > 0; --left) {
      const double pitch =
          pitch_ * (0.8 + 0.3 * static_cast<double>(left) / static_cast<double>(syllables)) * between(0.9, 1.15);
      const Phone fricative{{300, between(1200, 2000), 2600}, 0, between(0.05, 0.3), between(2500, 6000)};
      const Phone closure{{200, between(900, 2100), 2500}}, nasal{{250, between(900, 1700), 2400}, 0.4};
      hold(std::array{fricative, closure, nasal}[random_.below(3)], between(0.05, 0.11), pitch, sound);
      hold({kVowels[random_.below(kVowels.size())], between(0.6, 1)}, between(0.08, 0.22), pitch, sound);
    }
    hold({now_.formants}, between(0.2, 1.2), pitch_, sound);
  }

  double between(double low, double high) { return std::lerp(low, high, random_.uniform()); }

 private:
  void hold(const Phone& phone, double seconds, double pitch, std::vector<float>& sound) {
    constexpr double kSlow = 1 / (0.02 * kSampleRate), kQuick = 1 / (0.006 * kSampleRate);
    for (auto left = static_cast<int64_t>(seconds * pace_ * kSampleRate); left > 0; --left) {
      now_.voice += kQuick * (phone.voice - now_.voice);
      now_.hiss += kQuick * (phone.hiss - now_.hiss);
      tone_ += kSlow * (pitch - tone_);
      phase_ = std::fmod(phase_ + tone_ / kSampleRate, 1);
      double voiced = now_.voice * (1 - 2 * phase_ + between(-0.03, 0.03));
      for (size_t i = 0; i < throat_.size(); ++i) {
        now_.formants[i] += kSlow * (phone.formants[i] - now_.formants[i]);
        voiced = throat_[i].filter(voiced, now_.formants[i], 80 + 40 * static_cast<double>(i));
      }
      sound.push_back(static_cast<float>(voiced + teeth_.filter(now_.hiss * between(-1, 1), phone.hiss_hertz, 1500)));
    }
  }

  Random random_;
  double pitch_, pace_;
  double tone_ = 100, phase_ = 0;
  Phone now_{{500, 1500, 2500}};
  std::array<Resonator, 3> throat_;
  Resonator teeth_;
};

}  // namespace

std::vector<float> make_sound(size_t samples, uint64_t seed) {
  Babbler babbler(seed);
  std::vector<float> sound;
  // Most recordings end before a window does.
  const size_t length = seed % 2 == 0 ? samples : samples / (2 + seed % 7);
  while (sound.size() < length) babbler.say_phrase(sound);
  sound.resize(length);
  const auto [low, high] = std::ranges::minmax(sound);
  const double peak = std::pow(10, -0.4 * static_cast<double>(seed % 5)),
               noise = peak * std::pow(10, babbler.between(-4, -1));
  const double gain = peak / std::max<double>({-low, high, 1e-6});
  for (float& sample : sound) sample = static_cast<float>(sample * gain + babbler.between(-noise, noise));
  return sound;
}

}  // namespace hexcast
