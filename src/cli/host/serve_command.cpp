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
  listening.access.api_key = api_key_of(options);
  server::HttpServer http(listening, options.service.parallel, environment.reporter);
  std::vector<Bundle> bundles;
  bundles.reserve(options.models.size());
  for (const fs::path& model : options.models)
    bundles.push_back(open_or_compile(model, options.service.model, environment, std::nullopt));
  server::Service service(bundles, options.models, options.service, environment.threads, environment.reporter);
  outlive_cut_files();
  catch_interrupts();
  const OrderedJson models = service.models();
  if (environment.json) {
    print_json({{"url", http.url()}, {"port", http.port()}, {"models", models}});
  } else {
    for (const OrderedJson& model : models) {
      print(fmt::format("{}: on {}, up to {} tokens\n", model["id"].get<std::string>(),
                        model["device"].get<std::string>(), model["context"].get<size_t>()));
    }
    print(fmt::format("Listening on {0}; the OpenAI API is at {0}/v1\n", http.url()));
  }
  http.serve(service, [] { return interrupt() != 0; });
}

}  // namespace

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
