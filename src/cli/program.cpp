#include "cli/program.h"

#include <fmt/format.h>

#include "base/error.h"

namespace hexcast::cli {

const HostBuild& host_for(const std::string& what) {
  if (is_host_build()) return *host_build();
  throw Error(fmt::format("{} needs the whole hexcast, and this is hexcast-run", what), "use hexcast, on a computer");
}

const HostBuild& host_to_import(const std::string& model) {
  if (is_host_build()) return *host_build();
  if (std::error_code ignored; !fs::exists(model, ignored))
    throw Error(fmt::format("{} does not exist", model), "give a bundle's folder; hexcast-run downloads nothing");
  throw Error(fmt::format("{} is not a bundle, and hexcast-run has no importers", model),
              "make one with hexcast compile on a computer, and bring it here with hexcast deploy");
}

fs::path bundle_for(const fs::path& model, const ModelOptions& options, const Environment& environment,
                    std::optional<bool> hears) {
  return is_host_build() ? host_build()->cached_bundle(model, options, environment, hears) : model;
}

}  // namespace hexcast::cli
