#include <fmt/format.h>

#include "base/platform.h"
#include "deploy/link.h"

namespace hexcast::deploy {
namespace {

class Ssh : public Link {
 public:
  Ssh(std::string host, Reporter& reporter) : Link(std::move(host), "~/.local/share/hexcast", reporter) {
    // One connection serves every call, so that a password is asked for once. A socket's path must be short, and
    // ssh reads some signs in it. Windows' ssh cannot share one.
    constexpr size_t kLongestSocket = 80;
    const std::string socket = (scratch() / "ssh").string();
    shares_ = kHostSystem != HostSystem::Windows && socket.size() <= kLongestSocket &&
              socket.find_first_of(" \t\n%$\"'\\#") == std::string::npos;
    if (shares_)
      start_.insert(start_.end(), {"-oControlMaster=auto", "-oControlPersist=60", "-oControlPath=" + socket});
  }
  ~Ssh() override {
    if (!shares_) return;
    std::vector<std::string> command = start_;
    command.insert(command.end(), {"-O", "exit", "--", name()});
    try {
      run_process(command, ProcessStreams());
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the connection ends by itself within a minute
    }
  }

  void push(const fs::path& file, const std::string& remote) override {
    transfer(shell(fmt::format("cat > {}/{}", root(), remote)), file, [](std::string_view /*greeting*/) {});
  }
  void pull(const std::string& remote, const fs::path& file) override {
    OutputFile output(file);
    const int status = stream(
        "cat " + remote, [&](std::string_view bytes) { output.append(std::as_bytes(std::span(bytes))); },
        [](std::string_view /*line*/) {});
    if (status != 0) throw Error(fmt::format("cannot read {} on {}", remote, name()), "try again");
    output.close();
  }

  void forward(int local_port, int remote_port) override {
    start_.insert(start_.end(),
                  {"-oExitOnForwardFailure=yes", fmt::format("-L127.0.0.1:{}:127.0.0.1:{}", local_port, remote_port)});
  }

 private:
  [[nodiscard]] std::vector<std::string> shell(const std::string& line) const override {
    std::vector<std::string> command = start_;
    command.insert(command.end(), {"--", name(), line});
    return command;
  }
  [[nodiscard]] std::string connection_advice() const override {
    return fmt::format("check that ssh {} gives a shell, then repeat the command, which goes on where it stopped",
                       name());
  }

  // Without the limits, a network that goes silent would hold it for hours.
  std::vector<std::string> start_{"ssh", "-T", "-oConnectTimeout=20", "-oServerAliveInterval=10"};
  bool shares_ = false;
};

}  // namespace

std::unique_ptr<Link> connect_ssh(const std::string& host, Reporter& reporter) {
  if (host.starts_with('-')) {
    throw UsageError(fmt::format("{} is no host, and --ssh takes none of ssh's options", host),
                     "give [USER@]HOST or ssh://[USER@]HOST:PORT, and put the rest in ~/.ssh/config");
  }
  return std::make_unique<Ssh>(host, reporter);
}

}  // namespace hexcast::deploy
