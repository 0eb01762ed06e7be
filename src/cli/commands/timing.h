#pragma once

#include <chrono>
#include <string>
#include <vector>

#include "cli/commands.h"
#include "runtime/tensor/network.h"

namespace hexcast::cli {

struct TimedRuns {
  std::vector<Tensor> outputs;       // of the last
  std::vector<double> milliseconds;  // of each but the warm-up
  Usage usage;                       // of the last
};

// `progress` advances by one for each run. `iterations` is at least 1.
TimedRuns time_runs(Network& network, size_t signature, const std::vector<Tensor>& inputs, int warmup, int iterations,
                    Progress& progress);

// median_ms, min_ms, mean_ms and max_ms.
OrderedJson times_json(std::vector<double> milliseconds);
std::string times_text(const std::vector<double>& milliseconds);

// For -v: how fast an answer has come.
class AnswerClock {
 public:
  void note_token() {
    if (!first_token_) first_token_ = Clock::now();
  }
  void report(size_t computed_prompt_tokens, size_t answer_tokens, bool emulated, Reporter& reporter) const;

 private:
  using Clock = std::chrono::steady_clock;
  Clock::time_point start_ = Clock::now();
  std::optional<Clock::time_point> first_token_;
};

// As in "cpu with 4 threads".
std::string device_text(const Network& network, const Environment& environment);

}  // namespace hexcast::cli
