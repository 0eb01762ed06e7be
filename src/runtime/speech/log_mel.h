#pragma once

#include <span>
#include <vector>

#include "base/thread_pool.h"
#include "graph/tensor.h"

namespace hexcast {

// Whisper's front end.
class LogMel {
 public:
  static constexpr int64_t kHop = 160;  // samples from one frame to the next

  LogMel(int64_t bands, int64_t frames);

  // [1, 1, frames, bands]. Silence follows the samples, of which there are at most kHop for each frame.
  [[nodiscard]] Tensor of(std::span<const float> samples, ThreadPool& threads) const;

 private:
  // A triangle over the Fourier transform's bins, from `first` on.
  struct Band {
    size_t first = 0;
    std::vector<float> weights;
  };

  int64_t frames_;
  std::vector<float> window_;
  std::vector<Band> bands_;
};

// Whether the first `frames` of a log-mel spectrogram hold only silence, hum or steady noise.
bool is_steady(const Tensor& log_mel, int64_t frames);

}  // namespace hexcast
