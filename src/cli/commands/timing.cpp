#include "cli/commands/timing.h"

#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <numeric>

#include "base/json.h"

namespace hexcast::cli {

TimedRuns time_runs(Network& network, size_t signature, const std::vector<Tensor>& inputs, int warmup, int iterations,
                    Progress& progress) {
  TimedRuns runs;
  for (int run = -warmup; run < iterations; ++run) {
    runs.outputs.clear();
    const Usage before = network.usage;
    const auto start = std::chrono::steady_clock::now();
    runs.outputs = network.run(signature, inputs);
    const std::chrono::duration<double, std::milli> taken = std::chrono::steady_clock::now() - start;
    if (run >= 0) runs.milliseconds.push_back(taken.count());
    const Usage& after = network.usage;
    runs.usage = {after.calls - before.calls, after.cycles - before.cycles, after.microseconds - before.microseconds};
    progress.advance();
  }
  return runs;
}

OrderedJson times_json(std::vector<double> milliseconds) {
  std::ranges::sort(milliseconds);
  const size_t count = milliseconds.size();
  return {{"median_ms", (milliseconds[(count - 1) / 2] + milliseconds[count / 2]) / 2},
          {"min_ms", milliseconds.front()},
          {"mean_ms", std::reduce(milliseconds.begin(), milliseconds.end()) / static_cast<double>(count)},
          {"max_ms", milliseconds.back()}};
}

std::string times_text(const std::vector<double>& milliseconds) {
  const OrderedJson times = times_json(milliseconds);
  return fmt::format("median {:.3f} ms, min {:.3f} ms, mean {:.3f} ms of {} run{}", times["median_ms"].get<double>(),
                     times["min_ms"].get<double>(), times["mean_ms"].get<double>(), milliseconds.size(),
                     milliseconds.size() == 1 ? "" : "s");
}

void AnswerClock::report(size_t computed_prompt_tokens, size_t answer_tokens, bool emulated, Reporter& reporter) const {
  if (!first_token_) return;
  const auto speed = [](size_t tokens, std::chrono::duration<double> time) {
    return fmt::format("{} tokens in {:.3f} s, {:.1f} tokens/s", tokens, time.count(),
                       static_cast<double>(tokens) / time.count());
  };
  reporter.detail(fmt::format("prefill: {}; decode: {}{}", speed(computed_prompt_tokens, *first_token_ - start_),
                              speed(std::max<size_t>(answer_tokens, 1) - 1, Clock::now() - *first_token_),
                              emulated ? "; on the emulator, whose times say nothing about a chip" : ""));
}

std::string device_text(const Network& network, const Environment& environment) {
  if (network.emulated) return "htp on the emulator, whose times say nothing about a chip";
  if (network.device == Device::Htp) return "htp";
  const int threads = environment.threads.threads();
  return fmt::format("{} with {} thread{}", name_of(network.device), threads, threads == 1 ? "" : "s");
}

}  // namespace hexcast::cli
