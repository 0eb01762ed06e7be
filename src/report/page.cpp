#include "report/page.h"

#include <fmt/format.h>

#include "base/shell.h"
#include "report/sections.h"
#include "report/style.h"

namespace hexcast::report {
namespace {

Html facts_of(const Manifest& manifest) {
  const Component& component = manifest.components.front();
  Html facts;
  const auto add = [&](std::string_view name, const std::string& value) {
    facts += element("div", element("dt", name) + element("dd", value));
  };
  add("Family", manifest.family);
  const auto parameters = static_cast<double>(manifest.parameters);
  add("Parameters", parameters < 1e6 ? fmt::to_string(fmt::group_digits(manifest.parameters))
                                     : fmt::format("{:.1f} M", parameters / 1e6));
  add("Recipe", component.kept_at_8_bits.empty() ? std::string(component.recipe.name)
                                                 : fmt::format("{}, with {} at 8 bits", component.recipe.name,
                                                               counted(component.kept_at_8_bits.size(), "weight")));
  if (component.is_decoder()) {
    add("Context", counted(component.context, "token"));
    add("Prefill", counted(component.prefill, "token"));
  }
  for (const Target& target : component.targets) {
    add(target.soc, fmt::format("Hexagon v{}, QNN {}", target.arch, target.qnn_build));
  }
  return element("dl", facts);
}

Html section(std::string_view id, std::string_view heading, const Html& content) {
  return element(fmt::format("section id={}", id), element("h2", heading) + content) + Html{"\n"};
}

}  // namespace

std::string command_to_add(const Bundle& bundle, std::string_view soc) {
  return fmt::format("hexcast compile {} --soc {}", shell_word(fs::canonical(bundle.folder()).filename().string()),
                     soc);
}

std::string page_of(const Bundle& bundle) {
  const Manifest& manifest = bundle.manifest();
  const Html head = Html{R"(<meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
)"} + element("title", manifest.name + ", compiled by hexcast") +
                    element("style", Html{std::string(kStyle)});
  Html body = element("header", element("h1", manifest.name) + facts_of(manifest));
  body += section("error", "Error", error_section(bundle));
  body += section("cycles", "Cycles", cycles_section(bundle));
  body += section("memory", "Memory", memory_section(bundle));
  body += section("placement", "Where each node runs", placement_section(bundle));
  return "<!DOCTYPE html>\n" + element("html lang=en", element("head", head) + element("body", body)).markup + "\n";
}

}  // namespace hexcast::report
