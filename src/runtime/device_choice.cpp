#include "runtime/device_choice.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <fstream>

#include "base/error.h"
#include "base/random.h"

namespace hexcast {
namespace {

bool remember(const fs::path& memory, Device device) {
  std::error_code shows_below;
  fs::create_directories(memory.parent_path(), shows_below);
  return (std::ofstream(memory) << name_of(device) << '\n' << std::flush).good();
}

}  // namespace

Tokens timing_text(const Session& session, size_t length) {
  // Special and unused tokens lie at the vocabulary's ends, and like a repeated token they can overflow on the NPU.
  const auto eighth = static_cast<int64_t>(session.vocabulary() / 8);
  Random random(1);
  Tokens text(length);
  for (int32_t& token : text) token = static_cast<int32_t>(eighth + random.below(4 * eighth));
  text[0] = session.usual_sink_token().value_or(text[0]);
  return text;
}

double time_decoding(Session& session) {
  constexpr size_t kPrompt = 256, kTimedTokens = 9;
  const size_t timed = std::min(kTimedTokens, session.capacity() / 2);
  const size_t prompt = std::min(kPrompt, session.capacity() - timed);
  const Tokens text = timing_text(session, prompt + timed);
  session.feed({std::span(text).first(prompt)});
  std::vector<double> seconds;
  while (seconds.size() < timed) {
    const auto start = std::chrono::steady_clock::now();
    session.feed({std::span(text).subspan(prompt + seconds.size(), 1)});
    seconds.push_back(std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
  }
  session.truncate(0);
  std::ranges::sort(seconds);
  return seconds[seconds.size() / 2];
}

std::string choice_key(const Manifest& manifest, const Target& target, int threads) {
  const Component& component = manifest.components.front();
  return fmt::format("{}-{:x}-{}-{}-{}-{}-{}-{}-{}", target.soc, std::hash<std::string>()(target.qnn_build),
                     manifest.parameters, component.recipe.name, component.kept_at_8_bits.size(), component.context,
                     component.prefill, target.graphs.size(), threads);
}

Device faster_device(const fs::path& memory, const std::function<double(Device)>& seconds_per_token,
                     Reporter& reporter) {
  std::string remembered;
  std::ifstream(memory) >> remembered;
  for (const Device device : {Device::Htp, Device::Hybrid}) {
    if (remembered == name_of(device)) return device;
  }

  const double npu = seconds_per_token(Device::Htp);
  // Before the trial, which the system may end for want of memory, and would again at every start.
  remember(memory, Device::Htp);
  double hybrid = 0;
  try {
    hybrid = seconds_per_token(Device::Hybrid);
  } catch (const Error& error) {
    reporter.notice(fmt::format("running on the NPU alone: {}", error.cause()));
    return Device::Htp;
  }
  const Device faster = hybrid < npu ? Device::Hybrid : Device::Htp;
  const bool kept = remember(memory, faster);
  reporter.notice(fmt::format(
      "decoding takes {:.1f} ms on the NPU and {:.1f} ms on the CPU, so {} --device {}", npu * 1e3, hybrid * 1e3,
      kept ? "from now on auto means" : fmt::format("to skip this test make {} writable, or give", memory.string()),
      name_of(faster)));
  return faster;
}

}  // namespace hexcast
