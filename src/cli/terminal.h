#pragma once

#include <chrono>
#include <exception>
#include <mutex>
#include <string>

#include "base/progress.h"

namespace hexcast::cli {

// Thrown out of long work after Ctrl-C, so that it clears up behind itself.
struct Interrupted : std::exception {};

// From now on a first SIGINT or SIGTERM ends work at its next progress report, and a second one at once.
void catch_interrupts();
// From now on they end the program at once again.
void release_interrupts();
// The signal that came, or 0.
int interrupt();

// Progress and notices, on stderr: a bar on a terminal, and otherwise a line now and then for work that is long.
class Terminal : public Reporter {
 public:
  explicit Terminal(bool verbose);

  void notice(std::string_view text) override;
  void detail(std::string_view text) override;
  [[nodiscard]] bool wants_detail() const override { return verbose_; }
  void stop_if_asked() const override;
  void begin(std::string_view task) override;
  void update(double done) override;
  void end() override;
  void make_way() override;

 private:
  using Clock = std::chrono::steady_clock;
  void print_line(std::string_view text);

  bool verbose_;
  bool interactive_;
  std::mutex mutex_;
  std::string task_;
  Clock::time_point started_;
  Clock::time_point shown_;
  bool visible_ = false;
};

// Results, on stdout. A write that fails is an Error.
void print(std::string_view text);

}  // namespace hexcast::cli
