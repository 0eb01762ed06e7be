#include <fmt/format.h>

#include "base/json.h"
#include "base/shell.h"
#include "cli/options/options.h"
#include "cli/terminal.h"

namespace hexcast::cli {
namespace {

// Those that the help shows.
std::vector<const CLI::App*> listed_commands(const CLI::App& app) {
  return app.get_subcommands(
      [](const CLI::App* each) { return !each->get_group().empty() && !each->get_name().empty(); });
}

std::vector<const CLI::Option*> listed_options(const CLI::App& command) {
  auto options = command.get_options(
      [](const CLI::Option* each) { return !each->get_group().empty() && !each->get_lnames().empty(); });
  for (const CLI::App* group : listed_commands(command))
    std::ranges::copy(listed_options(*group), std::back_inserter(options));
  return options;
}

// Of an option that takes one of a few words, which CLI11 lists as {a,b}.
std::string choices_of(const CLI::Option& option) {
  const std::string type = option.get_type_name();
  const size_t start = type.find('{');
  std::string words = start == std::string::npos ? "" : type.substr(start + 1, type.find('}') - start - 1);
  std::ranges::replace(words, ',', ' ');
  return words;
}

// Models' names are matched as text, since compgen would expand them.
std::string bash_completion(const CLI::App& app) {
  std::string commands, options, choices;
  for (const CLI::App* command : listed_commands(app)) {
    commands += command->get_name() + " ";
    options += fmt::format("      {}) words='", command->get_name());
    for (const CLI::Option* option : listed_options(*command)) {
      options += option->get_name() + " ";
      if (const std::string words = choices_of(*option); !words.empty())
        choices += fmt::format("    '{} {}') words='{}' ;;\n", command->get_name(), option->get_name(), words);
    }
    options += "' ;;\n";
  }
  return fmt::format(R"script(_hexcast() {{
  local word=${{COMP_WORDS[COMP_CWORD]}} words= name
  case "${{COMP_WORDS[1]}} ${{COMP_WORDS[COMP_CWORD-1]}}" in
{3}  esac
  if [[ $COMP_CWORD == 1 ]]; then
    words='{1}'
  elif [[ $word == -* ]]; then
    case ${{COMP_WORDS[1]}} in
{2}    esac
  fi
  COMPREPLY=($(compgen -W "$words" -- "$word"))
  [[ $COMP_CWORD == 2 && $word != -* && -n $word ]] || return 0
  while IFS= read -r name; do
    [[ $name == "$word"* ]] && COMPREPLY+=("$(printf %q "$name")")
  done < <({0} list --names 2>/dev/null)
  return 0
}}
complete -o default -F _hexcast {0}
)script",
                     app.get_name(), commands, options, choices);
}

std::string fish_completion(const CLI::App& app) {
  std::string script;
  for (const CLI::App* command : listed_commands(app)) {
    script += fmt::format("complete -c {} -f -n __fish_use_subcommand -a {} -d {}\n", app.get_name(),
                          command->get_name(), shell_word(command->get_description()));
    for (const CLI::Option* option : listed_options(*command)) {
      const std::string words = choices_of(*option);
      script += fmt::format("complete -c {} -n '__fish_seen_subcommand_from {}' -l {} -d {}{}\n", app.get_name(),
                            command->get_name(), option->get_lnames()[0], shell_word(option->get_description()),
                            words.empty() ? "" : " -x -a " + shell_word(words));
    }
  }
  return script + fmt::format("complete -c {0} -n 'not __fish_use_subcommand' -a '({0} list --names 2>/dev/null)'\n",
                              app.get_name());
}

void print_completion(const std::string& script, const Environment& environment) {
  environment.json ? print_json({{"script", script}}) : print(script);
}

}  // namespace

void add_completion(Commands& commands) {
  const auto [command, script] =
      commands.add<std::string>("completion", "Print a shell's script for completing commands", print_completion);
  const auto write = [app = command->get_parent(), written = script](const std::string& shell) {
    *written = shell == "fish"
                   ? fish_completion(*app)
                   : (shell == "zsh" ? "autoload -U +X bashcompinit && bashcompinit\n" : "") + bash_completion(*app);
  };
  command->add_option_function<std::string>("SHELL", write, "The shell")
      ->check(CLI::IsMember({"bash", "zsh", "fish"}))
      ->required();
}

}  // namespace hexcast::cli
