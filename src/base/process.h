#pragma once

#include <array>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "base/descriptor.h"
#include "base/files.h"

namespace hexcast {

// The running program, with links resolved.
fs::path executable_path();

struct ProcessResult {
  int exit_code;  // 128 + signal if it was killed, as in a shell
  int signal;     // 0 unless it was killed
};

// Runs a program, found on PATH unless its name has a slash, with nothing on its input, and waits for it.
// Each line of its output and its errors goes to `on_line` as it comes; if that throws, the program is killed.
ProcessResult run_process(const std::vector<std::string>& command,
                          const std::function<void(std::string_view line)>& on_line);

// For a helper to call first: it is killed when the thread that started it ends, however that happens.
void die_with_parent();

// A private folder under TMPDIR, removed with all that it holds.
class TemporaryFolder {
 public:
  TemporaryFolder();
  ~TemporaryFolder();
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;

  [[nodiscard]] const fs::path& path() const { return path_; }

 private:
  fs::path path_;
};

// While it lives, takes all that any thread prints on descriptors 1 and 2. The destructor restores them and then
// hands the lines over, so `on_line` may print; what it throws is dropped. Captures nest, and threads take turns.
class OutputCapture {
 public:
  explicit OutputCapture(std::function<void(std::string_view line)> on_line);
  ~OutputCapture();
  OutputCapture(const OutputCapture&) = delete;
  OutputCapture& operator=(const OutputCapture&) = delete;

 private:
  std::function<void(std::string_view line)> on_line_;
  Descriptor captured_;
  std::array<Descriptor, 2> originals_;
};

}  // namespace hexcast
