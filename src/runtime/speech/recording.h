#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "base/error.h"

namespace hexcast {

// Sound in one channel at kRate, from -1 to 1, which is read a piece at a time.
class Recording {
 public:
  static constexpr int64_t kRate = 16000;
  static constexpr int64_t kMostHours = 24;

  virtual ~Recording() = default;

  // In samples, as far as is known beforehand.
  [[nodiscard]] virtual int64_t length() const = 0;
  // Appends about `count` samples or more, unless it ends first. Returns whether it goes on. Damage is an Error.
  virtual bool read(size_t count, std::vector<float>& samples) = 0;
};

// For a speech model where another kind is needed, and the reverse.
Error takes_recordings(const std::string& model);
Error takes_no_recordings(const std::string& model);

// Its first `count` samples, or all of a shorter one.
std::vector<float> start_of(Recording& recording, size_t count);
// An Error if it is over kMostHours long.
void check_duration(const std::string& name, double seconds);
// An Error if one is no number, or far beyond full scale.
void check_samples(const std::string& name, std::span<const float> samples);

// From a file's bytes, which `owner` keeps: a .npy file of float32 samples at kRate.
std::unique_ptr<Recording> open_samples(const std::string& name, std::span<const std::byte> bytes,
                                        std::shared_ptr<const void> owner);

}  // namespace hexcast
