#include <fmt/format.h>

#include <algorithm>

#include "backend/cpu/decoder/cpu_decoder.h"
#include "backend/cpu/decoder/kv_cache.h"
#include "backend/htp/run/port_data.h"
#include "bundle/layout.h"
#include "graph/layers.h"
#include "report/charts.h"
#include "report/sections.h"
#include "soc/npu_limits.h"

namespace hexcast::report {
namespace {

Segment bytes_segment(const std::string& name, size_t colour, uint64_t bytes) {
  const auto size = static_cast<double>(bytes);
  return {{fmt::format("{} {}", name, bytes_text(size)), colour}, size};
}

// Without a limit, the bar only shows the shares.
Html usage(const std::string& label, const std::vector<Segment>& segments, double limit = 0) {
  double total = 0;
  std::vector<Key> keys;
  for (const Segment& segment : segments) {
    total += segment.size;
    keys.push_back(segment.key);
  }
  const std::string figure = bytes_text(total) + (limit > 0 ? " of " + bytes_text(limit) : "");
  return draw(Bar{label, figure, limit, segments}) + (keys.size() > 1 ? legend(keys) : Html());
}

Segment buffers_of(const Bundle& bundle, const Target& target) {
  const Component& component = bundle.component();
  if (component.is_decoder()) {
    return bytes_segment("Cache", 1, Layers(bundle.graph()).kv_size() * component.context);
  }
  uint64_t bytes = 0;
  for (const CompiledGraph& graph : target.graphs) {
    for (const std::vector<Port>* ports : {&graph.inputs, &graph.outputs}) {
      for (const Port& port : *ports) bytes += htp::bytes_of(port);
    }
  }
  return bytes_segment("Inputs and outputs", 1, bytes);
}

Html npu_memory(const Bundle& bundle, const Target& target) {
  uint64_t all = 0, largest = 0;
  std::vector<Cells> rows;
  for (const std::string& binary : target.binaries) {
    const uint64_t bytes = bundle.size_of(binary);
    all += bytes;
    largest = std::max(largest, bytes);
    rows.push_back({binary, bytes_text(static_cast<double>(bytes))});
  }
  const Segment buffers = buffers_of(bundle, target);
  const bool fits_one_session = static_cast<double>(all) + buffers.size <= kSessionBytes;
  return usage("With every binary loaded", {bytes_segment("Binaries", 0, all), buffers},
               fits_one_session ? kSessionBytes : process_bytes(target.arch)) +
         usage("The largest binary", {bytes_segment("Binary", 0, largest)}, kContextBytes) +
         folded("Each binary", table({"File", "Size"}, rows));
}

Html cpu_memory(const Bundle& bundle) {
  const Component& component = bundle.component();
  if (!bundle.has_cpu_weights()) return paragraph("This copy was deployed without the CPU's weights.");
  if (!component.is_decoder()) {
    return paragraph(
        fmt::format("The weights take {}.", bytes_text(static_cast<double>(bundle.size_of(bundle_file::kWeights)))));
  }
  const Layers parts(bundle.graph());
  return usage("With a full context", {bytes_segment("Weights", 0, cpu::matrix_bytes(bundle.graph())),
                                       bytes_segment("Cache", 1, cpu::cache_bytes(parts, component.context))});
}

}  // namespace

Html memory_section(const Bundle& bundle) {
  const std::vector<Target>& targets = bundle.component().targets;
  Html html;
  if (!targets.empty()) {
    html += paragraph(
        "Against what the NPU maps in one DSP session, or in all that the chip opens, and for one binary. Other tools' "
        "users report those limits; they "
        "are untested here. QNN's own working memory is left out.");
  }
  for (const Target& target : targets) html += element("h3", target.soc) + npu_memory(bundle, target);
  return html + element("h3", "CPU") + cpu_memory(bundle);
}

}  // namespace hexcast::report
