#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace hexcast {

// Where long work reports. The library never prints; this base class ignores everything, and the CLI overrides it.
class Reporter {
 public:
  virtual ~Reporter() = default;

  // Something the user should know, in one line.
  virtual void notice(std::string_view /*text*/) {}
  // Shown only with -v.
  virtual void detail(std::string_view /*text*/) {}
  [[nodiscard]] virtual bool wants_detail() const { return false; }

  // Throws if the user has asked the work to stop. Any thread may call it.
  virtual void stop_if_asked() const {}

  // One task runs at a time. `done` goes from 0 to 1.
  virtual void begin(std::string_view /*task*/) {}
  virtual void update(double /*done*/) {}
  virtual void end() {}
  // Takes a task's bar off the terminal until its next update, for a result to be printed.
  virtual void make_way() {}
};

// One task, from construction to destruction, measured in any unit of work.
class Progress {
 public:
  Progress(Reporter& reporter, std::string_view task, double total) : reporter_(reporter), total_(total) {
    reporter_.begin(task);
  }
  ~Progress() { reporter_.end(); }
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;

  void advance(double amount = 1) {
    reporter_.stop_if_asked();
    done_ += amount;
    reporter_.update(done_ < total_ ? done_ / total_ : 1);
  }

 private:
  Reporter& reporter_;
  double total_;
  double done_ = 0;
};

}  // namespace hexcast
