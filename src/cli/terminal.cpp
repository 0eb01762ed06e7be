#include "cli/terminal.h"

#include <fmt/format.h>

#include <cerrno>
#include <cmath>
#include <cstdio>
#include <system_error>

#include "base/console.h"
#include "base/error.h"

namespace hexcast::cli {
namespace {

using namespace std::chrono_literals;

std::string duration_text(std::chrono::duration<double> duration) {
  const auto seconds = std::lround(duration.count());
  return seconds < 100 ? fmt::format("{} s", seconds) : fmt::format("{} min {} s", seconds / 60, seconds % 60);
}

void to_stderr(std::string_view text) { std::fwrite(text.data(), 1, text.size(), stderr); }

}  // namespace

void catch_interrupts() { defer_interrupts(true); }

void release_interrupts() {
  if (interrupt() != 0) throw Interrupted();
  defer_interrupts(false);
}

int interrupt() { return noted_interrupt(); }

Terminal::Terminal(bool verbose) : verbose_(verbose), interactive_(errors_go_to_terminal()) {}

void Terminal::print_line(std::string_view text) {
  const std::scoped_lock lock(mutex_);
  to_stderr(fmt::format("{}{}\n", interactive_ && visible_ ? "\r\x1b[K" : "", text));
}

void Terminal::notice(std::string_view text) { print_line(text); }

void Terminal::detail(std::string_view text) {
  if (verbose_) print_line(text);
}

void Terminal::begin(std::string_view task) {
  task_ = task;
  started_ = shown_ = Clock::now();
  if (interactive_) update(0);
}

void Terminal::stop_if_asked() const {
  if (interrupt() != 0) throw Interrupted();
}

void Terminal::update(double done) {
  const Clock::time_point now = Clock::now();
  if (now - shown_ < (interactive_ ? 100ms : 10s) && done > 0) return;
  if (done == 0 && !interactive_) return;
  shown_ = now;
  visible_ = true;
  constexpr int kBarWidth = 20;
  const auto filled = static_cast<size_t>(done * kBarWidth);
  const std::string left =
      done > 0 ? fmt::format(", {} left", duration_text((now - started_) * (1 - done) / done)) : "";
  const std::string line =
      fmt::format("{:<36.36} [{:<{}}] {:3.0f}%{}", task_, std::string(filled, '#'), kBarWidth, 100 * done, left);
  const std::scoped_lock lock(mutex_);
  to_stderr(interactive_ ? fmt::format("\r{}\x1b[K", line) : line + "\n");
}

void Terminal::make_way() {
  const std::scoped_lock lock(mutex_);
  if (interactive_ && visible_) to_stderr("\r\x1b[K");
}

void Terminal::end() {
  const auto taken = Clock::now() - started_;
  if (std::uncaught_exceptions() == 0 && (taken >= 2s || verbose_)) {
    print_line(fmt::format("{}: {}", task_, duration_text(taken)));
  } else if (interactive_ && visible_) {
    to_stderr("\r\x1b[K");
  }
  visible_ = false;
}

void print(std::string_view text) {
  if (std::fwrite(text.data(), 1, text.size(), stdout) != text.size() || std::fflush(stdout) != 0) {
    throw Error("cannot write the result: " + std::generic_category().message(errno), "check where the output goes");
  }
}

}  // namespace hexcast::cli
