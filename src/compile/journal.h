#pragma once

#include <chrono>
#include <functional>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "base/json_fwd.h"
#include "base/progress.h"
#include "bundle/bundle_writer.h"

namespace hexcast {

// The finished stages of a compile, kept beside the staged bundle so that a compile that stops can go on from them.
// Every stage is deterministic, so a resumed compile writes the bundle that an undisturbed one would.
class Journal {
 public:
  using Files = std::vector<fs::path>;

  // `job` stands for all that the stages depend on. What another job or another build of hexcast left is cleared away.
  Journal(BundleWriter& writer, std::string_view job, Reporter& reporter);

  // A stage's result, if it has finished and its files are still as it left them.
  [[nodiscard]] std::optional<Json> recall(const std::string& stage);
  void record(const std::string& stage, const Json& result, const Files& files = {});
  // Recalls the stage, or else runs and records it.
  Json once(const std::string& stage, const Files& files, const std::function<Json()>& run);

  // The time that the finished stages took, in this run and earlier ones.
  [[nodiscard]] std::chrono::duration<double> work() const { return work_; }
  [[nodiscard]] bool empty() const { return empty_; }

 private:
  [[nodiscard]] fs::path entry(const std::string& stage) const;

  fs::path folder_;
  Reporter& reporter_;
  std::mutex mutex_;
  std::chrono::steady_clock::time_point last_finished_ = std::chrono::steady_clock::now();
  std::chrono::duration<double> work_{};
  bool empty_ = true;
  bool is_resumed_ = true;
  bool announced_ = false;
};

}  // namespace hexcast
