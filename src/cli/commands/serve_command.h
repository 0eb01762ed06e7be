#pragma once

#include "cli/commands.h"
#include "server/http/http_server.h"

namespace hexcast::cli {

struct ServeOptions {
  std::vector<fs::path> models;
  server::ServiceOptions service;
  server::HttpOptions http;
  std::optional<std::string> key;
  fs::path key_file;
  Remote remote;
};
void serve_command(const ServeOptions& options, const Environment& environment);

struct ApiKey {
  // On a phone every app can reach loopback, so there a key is made up unless the user has chosen.
  ApiKey(const ServeOptions& options, bool is_on_phone);

  std::string text;  // empty for none
  bool is_made_up = false;
};
void announce_server(const std::string& url, int port, const OrderedJson& models, const ApiKey& key,
                     const Environment& environment);

}  // namespace hexcast::cli
