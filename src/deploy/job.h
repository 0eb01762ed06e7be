#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "bundle/result_writer.h"
#include "deploy/link.h"
#include "samples/input_list.h"

namespace hexcast::deploy {

// One command of the deployed hexcast-run, with its files. They lie in a folder of its own there, which it removes.
class Job {
 public:
  explicit Job(Link& link);

  // Each of these returns the path that stands for it on the device.
  std::string add_input(const fs::path& file);
  std::string add_input_list(const fs::path& file);
  std::string add_output_folder(std::unique_ptr<ResultWriter> writer);
  // What the command finds on its standard input.
  void set_standard_input(std::string_view text);

  // For a command that runs until it is stopped: it gets SIGTERM once the connection is gone, and empty lines join its
  // output. The variable shows in no list of processes.
  void run_while_connected(const std::string& variable, const std::string& value);

  [[nodiscard]] bool has_files() const { return !inputs_.empty() || outputs_ || has_standard_input_; }

  // Returns its exit status. What it prints on stderr goes to the link's reporter, with this machine's paths.
  int run(const std::vector<std::string>& arguments, const Link::Sink& on_output);
  // The text with this machine's paths, as `spell` writes them, in the place of the device's.
  [[nodiscard]] std::string with_local_paths(std::string text,
                                             const std::function<std::string(std::string)>& spell) const;

 private:
  void send_inputs();
  void fetch_outputs();

  Link& link_;
  std::string remote_;
  fs::path local_;
  std::map<fs::path, std::string> inputs_;  // their paths on the device, by those here
  std::unique_ptr<ResultWriter> outputs_;
  bool has_standard_input_ = false;
  std::optional<std::string> setup_;  // of such a command
};

}  // namespace hexcast::deploy
