#include "cli/commands/serve_command.h"

#include <fmt/format.h>

#include <algorithm>
#include <system_error>

#include "base/console.h"
#include "base/json.h"
#include "base/platform.h"
#include "cli/program.h"
#include "cli/terminal.h"

namespace hexcast::cli {
namespace {

// Empty for none. A key that was meant but is blank must not leave the server open.
std::string api_key_of(const ServeOptions& options) {
  if (options.http.is_open_to_all) return "";
  const bool is_in_file = !options.key_file.empty();
  const std::optional<std::string> given = is_in_file    ? read_text(options.key_file)
                                           : options.key ? options.key
                                                         : get_variable("HEXCAST_API_KEY");
  if (!given) return "";
  const std::string source = is_in_file ? options.key_file.string() : options.key ? "--api-key" : "HEXCAST_API_KEY";
  constexpr const char* kBlanks = " \t\r\n";
  const size_t first = given->find_first_not_of(kBlanks);
  if (first == std::string::npos) throw UsageError(source + " is empty", "put a key there, or give --no-api-key");
  std::string key = given->substr(first, given->find_last_not_of(kBlanks) + 1 - first);
  if (std::ranges::none_of(key, [](unsigned char c) { return c < ' '; })) return key;
  throw UsageError(source + " holds several lines, or a character that no client can send", "put just the key there");
}

void serve_models(const ServeOptions& options, const Environment& environment) {
  server::HttpOptions listening = options.http;
  const ApiKey key(options, kHostSystem == HostSystem::Android);
  listening.access.api_key = key.text;
  server::HttpServer http(listening, options.service.parallel, environment.reporter);
  std::vector<Bundle> bundles;
  bundles.reserve(options.models.size());
  for (const fs::path& model : options.models)
    bundles.push_back(open_or_compile(model, options.service.model, environment, std::nullopt));
  const auto writes = [](const Bundle& bundle) { return bundle.component().is_decoder(); };
  if (!options.service.model.prompt_cache.empty() && std::ranges::count_if(bundles, writes) != 1)
    throw UsageError("--prompt-cache is for one language model", "serve just one, or leave it out");
  std::vector<server::OpenBundle> open;
  for (size_t i = 0; i < bundles.size(); ++i) {
    open.emplace_back(bundles[i], options.service, environment.threads, environment.reporter).argument =
        (options.models[i] / "").parent_path().generic_string();
  }
  server::Service service(open, options.service, environment.threads, environment.reporter);
  outlive_cut_files();
  catch_interrupts();
  announce_server(http.url(), http.port(), service.models(), key, environment);
  http.serve(service, [] { return interrupt() != 0; });
}

}  // namespace

ApiKey::ApiKey(const ServeOptions& options, bool is_on_phone)
    : text(api_key_of(options)), is_made_up(is_on_phone && text.empty() && !options.http.is_open_to_all) {
  if (is_made_up) text = server::random_id(32);
}

void announce_server(const std::string& url, int port, const OrderedJson& models, const ApiKey& key,
                     const Environment& environment) {
  if (environment.json) {
    OrderedJson facts{{"url", url}, {"port", port}, {"models", models}};
    if (key.is_made_up) facts["api_key"] = key.text;
    return print_json(facts);
  }
  for (const OrderedJson& model : models) {
    print(fmt::format("{}: on {}, up to {} tokens\n", model["id"].get<std::string>(),
                      model["device"].get<std::string>(), model["context"].get<size_t>()));
  }
  if (key.is_made_up)
    print(fmt::format("Other apps on a phone can reach the server, so it needs this API key: {}\n", key.text));
  print(fmt::format("Listening on {0}; the OpenAI API is at {0}/v1\n", url));
}

void serve_command(const ServeOptions& options, const Environment& environment) {
  try {
    serve_models(options, environment);
  } catch (const std::system_error& error) {
    if (error.code() != std::errc::resource_unavailable_try_again) throw;
    throw Error("the server cannot start its threads",
                "raise the limits on memory (ulimit -v) and on processes (ulimit -u)");
  }
}

}  // namespace hexcast::cli
