#include "cli/commands/serve_command.h"
#include "cli/options/options.h"

namespace hexcast::cli {

void add_serve(Commands& commands) {
  const auto [command, o] =
      commands.add<ServeOptions>("serve", "Serve the OpenAI, Anthropic and Ollama APIs, and a chat page",
                                 here_or_there(serve_command, &HostBuild::serve_on_device));
  command
      ->add_option("MODEL", o->models, "Bundles, hub ids or folders of language models, embedding models and rerankers")
      ->required();
  server::Access& access = o->http.access;
  command->add_option("--host", access.host, "Where to listen; 0.0.0.0 is everywhere")->capture_default_str();
  command->add_option("--port", o->http.port, "0 takes any free one")->check(between(0, 65535))->capture_default_str();
  CLI::Option* key_file = command->add_option("--api-key-file", o->key_file,
                                              "A file with the key that clients must send (default: HEXCAST_API_KEY)");
  CLI::Option* key =
      command->add_option("--api-key", o->key, "The key itself, which the process list then shows")->excludes(key_file);
  command->add_flag("--no-api-key", o->http.is_open_to_all, "Let anyone in, even beyond loopback")
      ->excludes(key, key_file);
  command->add_option("--allow-origin", access.origins, "A site whose pages may call the server; may be repeated")
      ->allow_extra_args(false)
      ->check([](const std::string& text) {
        return text == "*" || text.find("://") != std::string::npos ? "" : "write it as in https://example.com";
      });
  command->add_option("--parallel", o->service.parallel, "Answers that are written at once")
      ->check(between(1, Scheduler::kMostParallel))
      ->capture_default_str();
  command->add_option("--queue", o->http.queue, "Further requests that may wait; the next gets 429")
      ->check(between(0, 512))
      ->capture_default_str();
  command->add_flag("!--no-guess", o->service.speculate, "Run one token of each answer per call");
  add_prompt_cache(command, o->service.model);
  add_device(command, o->service.model);
  for (CLI::Option* option : add_remote(command, o->remote)) option->excludes("--host");
}

}  // namespace hexcast::cli
