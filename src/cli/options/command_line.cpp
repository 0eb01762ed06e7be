#include "cli/command_line.h"

#include <memory>

#include "base/error.h"
#include "cli/commands/about.h"
#include "cli/options/foreign_flags.h"
#include "cli/options/options.h"
#include "cli/program.h"

namespace hexcast::cli {
namespace {

// An unset shell variable gives an empty argument, which must not pass for an option left out.
// CLI11 would also read a number with a leading zero as octal.
void guard_arguments(CLI::App& command) {
  for (CLI::Option* option : command.get_options()) {
    const std::string type = option->get_type_name();
    if (option->get_expected_min() == 0 || option->check_lname("prompt") || option->check_lname("system")) continue;
    option->check([](const std::string& text) { return text.empty() ? "the value is empty" : ""; });
    if (!type.starts_with("INT") && !type.starts_with("UINT")) continue;
    option->transform([](std::string text) {
      while (text.size() > 1 && text[0] == '0') text.erase(0, 1);
      return text;
    });
  }
}

void advise_on_foreign_flags(CLI::App& command) {
  for (const ForeignFlag& flag : kForeignFlags) {
    const auto refuse = [flag](const CLI::results_t& /*values*/) -> bool {
      throw UsageError(std::string(flag.name) + " is not an option of hexcast", flag.advice);
    };
    command.add_option(flag.name, refuse)->expected(0, 1)->trigger_on_parse()->group("");
  }
}

// Lists of the options that each one needs or excludes would bury the descriptions.
class BriefHelp : public CLI::Formatter {
 public:
  std::string make_option_opts(const CLI::Option* option) const override {
    const std::string text = CLI::Formatter::make_option_opts(option);
    return text.substr(0, std::min(text.find(" Needs:"), text.find(" Excludes:")));
  }
};

void add_commands(CLI::App& app, Invocation& invocation) {
  Commands commands(app, invocation);
  for (const auto add :
       {add_compile, add_run, add_chat, add_embed, add_transcribe, add_serve, add_cache_commands, add_eval, add_bench,
        add_tokenize, add_inspect, add_export, add_ops, add_socs, add_deploy, add_doctor, add_completion}) {
    add(commands);
  }
  for (CLI::App* command : app.get_subcommands({})) {
    guard_arguments(*command);
    advise_on_foreign_flags(*command);
    add_examples(*command, app.get_name());
  }
  advise_on_foreign_flags(app);
  if (is_host_build()) return;
  for (const char* name : {"compile", "export", "ops", "deploy", "pull", "list", "rm"}) {
    app.get_subcommand(name)->group("")->preparse_callback([name](size_t /*arguments*/) { host_for(name); });
  }
}

}  // namespace

Invocation parse_command_line(int argc, char** argv) {
  const std::string program = is_host_build() ? "hexcast" : "hexcast-run";
  CLI::App app("Runs language, vision, speech and ONNX models on a Snapdragon's Hexagon NPU, and on the CPU", program);
  app.formatter(std::make_shared<BriefHelp>());
  app.set_version_flag("--version", [&program] { return program + " " HEXCAST_VERSION "\n" + qnn_version(); });
  app.require_subcommand(0, 1);
  Invocation invocation;
  add_commands(app, invocation);
  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& shown) {
    app.exit(shown);
    return {};
  } catch (const CLI::ParseError& error) {
    const std::vector<CLI::App*> chosen = app.get_subcommands();
    throw UsageError(error.what(), "see " + program + (chosen.empty() ? "" : " " + chosen[0]->get_name()) + " --help");
  }
  if (!invocation.command) throw UsageError("no command was given", "see " + program + " --help");
  return invocation;
}

}  // namespace hexcast::cli
