#include "report/page.h"

#include <fmt/format.h>

#include "base/shell.h"
#include "report/sections.h"
#include "report/style.h"

namespace hexcast::report {
namespace {

Html facts_of(const Bundle& bundle, bool of_model, bool of_component) {
  const Manifest& manifest = bundle.manifest();
  const Component& component = bundle.component();
  Html facts;
  const auto add = [&](std::string_view name, const std::string& value) {
    facts += element("div", element("dt", name) + element("dd", value));
  };
  if (of_model) {
    add("Family", manifest.family);
    const auto parameters = static_cast<double>(manifest.parameters);
    add("Parameters", parameters < 1e6 ? fmt::to_string(fmt::group_digits(manifest.parameters))
                                       : fmt::format("{:.1f} M", parameters / 1e6));
    for (const auto& [device, accuracy] : manifest.whole)
      add(fmt::format("Whole model, {}", device == Manifest::kOnCpu ? "CPU" : device),
          fmt::format("KL {:.4f}", accuracy.kl));
  }
  if (!of_component) return element("dl", facts);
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

std::string page_of(const Bundle& bundle, const Borrower& borrow) {
  const Manifest& manifest = bundle.manifest();
  const Html head = Html{R"(<meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
)"} + element("title", manifest.name + ", compiled by hexcast") +
                    element("style", Html{std::string(kStyle)});
  const bool is_lone = manifest.components.size() == 1;
  Html body = element("header", element("h1", manifest.name) + facts_of(bundle, true, is_lone));
  for (size_t index = 0; index < manifest.components.size(); ++index) {
    const Bundle part = bundle.open_component(index);
    // A name comes from the bundle, and an id is markup.
    const std::string id = index == 0 ? "" : fmt::format("-{}", index);
    if (!is_lone)
      body += element("header", element("h1", fmt::format("The {} component", part.component().name)) +
                                    facts_of(part, false, true));
    body += section("error" + id, "Error", error_section(part));
    body += section("cycles" + id, "Cycles", cycles_section(part, borrow));
    body += section("memory" + id, "Memory", memory_section(part));
    body += section("placement" + id, "Where each node runs", placement_section(part));
  }
  return "<!DOCTYPE html>\n" + element("html lang=en", element("head", head) + element("body", body)).markup + "\n";
}

}  // namespace hexcast::report
