#include "cli/options/options.h"

namespace hexcast::cli {

void add_cache_commands(Commands& commands) {
  const auto [pull, pulled] =
      commands.add<PullOptions>("pull", "Download a model and compile it into the cache", &HostBuild::pull_command);
  pull->add_option("MODEL", pulled->model, "A hub id, a hub URL or a checkpoint")->required();
  add_device_kind(pull, pulled->device);
  pull->add_option("-m,--soc,--soc_model", pulled->device.soc,
                   "The chip (default: this machine's, or else the CPU alone)");
  pull->add_option("--context", pulled->device.context, "Tokens that the KV cache holds")
      ->check(between(4, kLargestCount));
  add_qnn(pull, pulled->device.qnn);

  const auto [list, only_names] = commands.add<bool>("list", "List the models in the cache", &HostBuild::list_command);
  list->add_flag("--names", *only_names, "Print only their names");

  const auto [remove, removed] =
      commands.add<RemoveOptions>("rm", "Remove models from the cache", &HostBuild::remove_command);
  remove->add_option("NAME", removed->names, "As hexcast list has it")->required();
}

}  // namespace hexcast::cli
