#include <fmt/format.h>

#include <map>

#include "base/platform.h"
#include "deploy/link.h"

namespace hexcast::deploy {
namespace {

class Adb : public Link {
 public:
  // Android lets adb's shell run programs from nowhere else.
  Adb(std::string serial, Reporter& reporter) : Link(std::move(serial), "/data/local/tmp/hexcast", reporter) {}

  ~Adb() override {
    try {
      if (!forwarded_.empty()) run_process({"adb", "-s", name(), "forward", "--remove", forwarded_}, ProcessStreams());
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): adb forgets it when the device is unplugged
    }
  }

  void forward(int local_port, int remote_port) override {
    const std::string local = fmt::format("tcp:{}", local_port);
    std::string words;
    const Sink keep = [&](std::string_view bytes) { words += bytes; };
    if (run_process({"adb", "-s", name(), "forward", "--no-rebind", local, fmt::format("tcp:{}", remote_port)},
                    {keep, keep})
            .exit_code != 0)
      throw Error(fmt::format("adb cannot forward port {}: {}", local_port, last_words(words)), "give another --port");
    forwarded_ = local;
  }

  void push(const fs::path& file, const std::string& remote) override {
    transfer({"adb", "-s", name(), "push", fs::canonical(file).string(), root() + "/" + remote}, {});
  }
  void pull(const std::string& remote, const fs::path& file) override {
    transfer({"adb", "-s", name(), "pull", root() + "/" + remote, fs::absolute(file).string()}, {});
  }

 private:
  [[nodiscard]] std::vector<std::string> shell(const std::string& line) const override {
    return {"adb", "-s", name(), "shell", line};
  }
  [[nodiscard]] std::string connection_advice() const override {
    return "check the cable and adb devices, then repeat the command, which goes on where it stopped";
  }

  std::string forwarded_;
};

// By serial.
std::map<std::string, std::string> attached_states() {
  std::string listing, errors;
  const ProcessResult result =
      run_tool({"adb", "devices"},
               {[&](std::string_view bytes) { listing += bytes; }, [&](std::string_view bytes) { errors += bytes; }},
               "Android's platform tools");
  if (result.exit_code != 0) {
    throw Error("adb cannot list its devices: " + last_words(errors), "run adb kill-server, and try again");
  }
  std::map<std::string, std::string> states;
  for (const std::string& line : lines_of(listing)) {
    if (const size_t tab = line.find('\t'); tab != std::string::npos)
      states[line.substr(0, tab)] = line.substr(tab + 1);
  }
  return states;
}

void require_ready(const std::string& serial, const std::string& state) {
  if (state == "device") return;
  if (state == "unauthorized" || state == "authorizing") {
    throw Error(fmt::format("{} is unauthorized: it does not trust this computer yet", serial),
                "unlock it and accept its question about USB debugging");
  }
  if (state.starts_with("no permissions")) {
    throw Error(fmt::format("adb has no permission to open {}", serial),
                "join the group plugdev and install Android's udev rules, then plug it in again");
  }
  throw Error(fmt::format("{} is not ready: adb calls it {}", serial, state),
              "let it start up, then plug it in again or run adb reconnect");
}

}  // namespace

std::unique_ptr<Link> connect_adb(std::string serial, Reporter& reporter) {
  if (serial.empty()) serial = get_variable("ANDROID_SERIAL").value_or("");
  const std::map<std::string, std::string> states = attached_states();
  if (states.empty()) {
    throw Error("adb finds no device", "plug one in and turn on USB debugging; for a board, use --ssh HOST");
  }
  std::vector<std::string> serials;
  serials.reserve(states.size());
  for (const auto& [each, state] : states) serials.push_back(each);
  if (serial.empty() && states.size() > 1) {
    throw Error(fmt::format("adb finds several devices: {}", fmt::join(serials, ", ")), "name one with -s SERIAL");
  }
  const auto found = serial.empty() ? states.begin() : states.find(serial);
  if (found == states.end()) {
    throw Error(fmt::format("adb finds no device {}", serial),
                fmt::format("give -s one that it has: {}", fmt::join(serials, ", ")));
  }
  require_ready(found->first, found->second);
  return std::make_unique<Adb>(found->first, reporter);
}

}  // namespace hexcast::deploy
