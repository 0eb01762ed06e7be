#pragma once

#include <CLI/CLI.hpp>
#include <memory>

#include "base/error.h"
#include "cli/command_line.h"
#include "cli/program.h"

// Each command's options, and those that several commands share.
namespace hexcast::cli {

inline constexpr int kLargestCount = 1 << 24;

// CLI11's own range check lets "nan" through.
CLI::Validator between(double least, double most);

class Commands {
 public:
  Commands(CLI::App& app, Invocation& invocation) : app_(app), invocation_(invocation) {}

  // The options outlive the parser, inside the invocation. `function` may be a member of HostBuild.
  template <class Options, class Function>
  std::pair<CLI::App*, Options*> add(const std::string& name, const std::string& description, Function function) {
    const auto options = std::make_shared<Options>();
    const auto run = [options, function, name](const Environment& environment) {
      if constexpr (std::is_member_pointer_v<Function>) {
        (host_for(name).*function)(*options, environment);
      } else {
        function(*options, environment);
      }
    };
    return {add_subcommand(name, description, run), options.get()};
  }

 private:
  CLI::App* add_subcommand(const std::string& name, const std::string& description,
                           const std::function<void(const Environment&)>& run);

  CLI::App& app_;
  Invocation& invocation_;
};

// `command`, which acts on another device if the options name one.
template <class Command, class There>
auto here_or_there(Command command, There HostBuild::* there) {
  return [command, there](const auto& options, const Environment& environment) {
    if (options.remote.is_named()) return (host_for("a command on another device").*there)(options, environment);
    if (!options.remote.runner.empty()) throw UsageError("--runner is for another device", "name one with -s or --ssh");
    command(options, environment);
  };
}

void add_compile(Commands& commands);
void add_run(Commands& commands);
void add_chat(Commands& commands);
void add_embed(Commands& commands);
void add_transcribe(Commands& commands);
void add_serve(Commands& commands);
void add_eval(Commands& commands);
void add_bench(Commands& commands);
void add_tokenize(Commands& commands);
void add_inspect(Commands& commands);
void add_export(Commands& commands);
void add_ops(Commands& commands);
void add_deploy(Commands& commands);
void add_doctor(Commands& commands);
void add_socs(Commands& commands);
// pull, list and rm.
void add_cache_commands(Commands& commands);
void add_completion(Commands& commands);

// Ends the command's help with examples of its use.
void add_examples(CLI::App& command, const std::string& program);

void add_qnn(CLI::App* command, fs::path& qnn);
void add_overwrite(CLI::App* command, bool& overwrite);
void add_companions(CLI::App* command, ModelSource& source);
void add_answering(CLI::App* command, RunOptions& options);
void add_device_kind(CLI::App* command, ModelOptions& options);
void add_device(CLI::App* command, ModelOptions& options);
void add_prompt_cache(CLI::App* command, ModelOptions& options);
void add_shapes(CLI::App* command, std::vector<std::string>& shapes);
void add_images(CLI::App* command, ImageOptions& images);
void add_op_packages(CLI::App* command, std::vector<std::string>& packages);
std::vector<CLI::Option*> add_remote(CLI::App* command, Remote& remote);
// Puts those from the `first` on under a heading of the help.
std::vector<CLI::Option*> group_options(CLI::App* command, size_t first, const std::string& heading);

}  // namespace hexcast::cli
