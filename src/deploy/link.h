#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "base/error.h"
#include "base/process.h"
#include "base/progress.h"

namespace hexcast::deploy {

// Hex digits that no other call gives.
std::string unique_word();

// The way to a device's shell. Scripts run in hexcast's folder there, and every path on the device is relative to it.
// They keep to what POSIX and Android's mksh with toybox share. A cut connection or a full disk is an Error.
class Link {
 public:
  using Sink = std::function<void(std::string_view)>;

  Link(std::string name, std::string root, Reporter& reporter)
      : name_(std::move(name)), root_(std::move(root)), reporter_(reporter) {}
  virtual ~Link() = default;
  Link(const Link&) = delete;
  Link& operator=(const Link&) = delete;

  [[nodiscard]] const std::string& name() const { return name_; }
  [[nodiscard]] const std::string& root() const { return root_; }
  [[nodiscard]] Reporter& reporter() const { return reporter_; }
  // A folder on this machine, which lasts as long as the link.
  [[nodiscard]] const fs::path& scratch() const { return scratch_.path(); }

  // Returns the script's exit status.
  int stream(const std::string& script, const Sink& on_output, const Sink& on_error_line);
  // Returns its output. It stops at the first command that fails, with an Error that it could not do `action`.
  std::string run(const std::string& script, std::string_view action);

  // `remote` holds nothing that a shell would read as more than a path.
  virtual void push(const fs::path& file, const std::string& remote) = 0;
  virtual void pull(const std::string& remote, const fs::path& file) = 0;

  // For the scripts from now on, leads a port of this machine's loopback to one of the device's.
  virtual void forward(int local_port, int remote_port) = 0;

  [[nodiscard]] Error full(std::string_view detail) const;

 protected:
  // The command that has the device's shell run `line`.
  [[nodiscard]] virtual std::vector<std::string> shell(const std::string& line) const = 0;
  // What to check when the device does not answer.
  [[nodiscard]] virtual std::string connection_advice() const = 0;
  // Runs a program that copies a file. Its output explains a failure too, unless `on_output` takes it.
  void transfer(const std::vector<std::string>& command, const fs::path& input, const Sink& on_output = {});

 private:
  [[nodiscard]] Error broken(std::string_view what, std::string_view words) const;

  std::string name_;
  std::string root_;
  Reporter& reporter_;
  TemporaryFolder scratch_;
};

// With no serial, the device in ANDROID_SERIAL or else the only one.
std::unique_ptr<Link> connect_adb(std::string serial, Reporter& reporter);
std::unique_ptr<Link> connect_ssh(const std::string& host, Reporter& reporter);

// Runs one of this machine's programs. If there is none of that name, the Error's remedy is to install `package`.
ProcessResult run_tool(const std::vector<std::string>& command, const ProcessStreams& streams,
                       std::string_view package);
// Without blank ones and their ends.
std::vector<std::string> lines_of(std::string_view text);
// What a program last said, in one line.
std::string last_words(std::string_view text);
// Such as "12.3 MB".
std::string megabytes(uint64_t bytes);

}  // namespace hexcast::deploy
