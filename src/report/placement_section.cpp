#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <set>

#include "backend/htp/lower/decoder/lower.h"
#include "graph/layers.h"
#include "report/charts.h"
#include "report/sections.h"
#include "runtime/tensor/bundled_network.h"

namespace hexcast::report {
namespace {

struct Place {
  std::string part;    // of the NPU's; empty on the CPU
  std::string reason;  // for the CPU

  [[nodiscard]] std::string text() const { return part.empty() ? "CPU" : "NPU, " + part; }
};
// By node.
using Places = std::vector<Place>;

// Without the number that tells apart the nodes that one ONNX node has become.
std::string given_name(const Node& node) { return node.name.substr(0, node.name.rfind('#')); }

Places language_places(const Graph& graph, const Target& target) {
  const Layers parts(graph);
  Places places(graph.nodes().size(), {"", "a lookup is quicker on the host"});
  const auto put = [&](const NodeSpan& span, const std::string& part) {
    for (size_t node = span.first; node < span.end; ++node) {
      if (graph.nodes()[node].op != Op::RotaryAngles) places[node] = {part};
    }
  };
  put(parts.head, "head");
  for (const CompiledGraph& compiled : target.graphs) {
    if (htp::is_head(compiled)) continue;
    const auto start_of = [&](int shard) { return htp::first_layer(shard, compiled.shards, parts.count()); };
    for (int layer = start_of(compiled.shard); layer < start_of(compiled.shard + 1); ++layer) {
      put(parts.layers[layer], fmt::format("shard {}", compiled.shard + 1));
    }
  }
  return places;
}

Places network_places(const Graph& graph, const Target& target, size_t size) {
  Places places(graph.nodes().size());
  for (const NpuCall& call : plan_of(graph, target, size).calls) {
    std::set<ValueId> seen(call.inputs.begin(), call.inputs.end());
    for (std::vector<ValueId> wanted = call.outputs; !wanted.empty();) {
      const ValueId id = wanted.back();
      wanted.pop_back();
      const Node* node = seen.insert(id).second ? graph.find_producer(id) : nullptr;
      if (node == nullptr) continue;
      places[node - graph.nodes().data()].part = fmt::format("part {}", call.graph.shard + 1);
      wanted.insert(wanted.end(), node->inputs.begin(), node->inputs.end());
    }
  }
  std::map<std::pair<std::string, std::string>, std::string> reasons;
  for (const auto& [node, op, reason] : target.cpu_nodes) reasons[{node, op}] = reason;
  for (size_t i = 0; i < places.size(); ++i) {
    const Node& node = graph.nodes()[i];
    if (places[i].part.empty()) places[i].reason = reasons[{given_name(node), std::string(info_of(node.op).name)}];
  }
  return places;
}

Html draw_places(const std::string& label, const Graph& graph, const Places& places) {
  const Key npu{"NPU", 0}, cpu{"CPU", 1};
  Bar bar{.label = label, .full = 0};
  std::vector<Cells> all, on_cpu;
  for (size_t i = 0; i < places.size(); ++i) {
    const Place& place = places[i];
    const std::string name = given_name(graph.nodes()[i]), op(info_of(graph.nodes()[i].op).name);
    all.push_back({name, op, place.text()});
    if (place.part.empty()) on_cpu.push_back({name, op, place.reason});
    if (i == 0 || place.part != places[i - 1].part) {
      bar.segments.push_back({{place.text(), (place.part.empty() ? cpu : npu).colour}, 0});
    }
    ++bar.segments.back().size;
  }
  bar.figure =
      fmt::format("{} of {} on the NPU", fmt::group_digits(all.size() - on_cpu.size()), counted(all.size(), "node"));
  Html html = draw(bar) + legend({npu, cpu});
  if (!on_cpu.empty()) {
    constexpr size_t kMostUnfolded = 12;
    const Html reasons = table({"On the CPU", "Op", "Why"}, on_cpu);
    html += on_cpu.size() <= kMostUnfolded ? reasons : folded("The CPU's nodes, and why", reasons);
  }
  return html + folded("Each node", table({"Node", "Op", "Runs on"}, all));
}

}  // namespace

Html placement_section(const Bundle& bundle) {
  const Component& component = bundle.component();
  if (component.targets.empty()) {
    return advice("Every node runs on the CPU. To add a chip that hexcast socs lists:", command_to_add(bundle, "SOC"));
  }
  Html html;
  for (const Target& target : component.targets) {
    html += element("h3", target.soc);
    if (component.is_decoder()) {
      html += draw_places("In order", bundle.graph(), language_places(bundle.graph(), target));
      continue;
    }
    const std::vector<Graph>& sizes = bundle.sizes();
    for (size_t size = 0; size < sizes.size(); ++size) {
      html += draw_places(sizes.size() > 1 ? fmt::format("Size {}, in order", size + 1) : "In order", sizes[size],
                          network_places(sizes[size], target, size));
    }
  }
  return html;
}

}  // namespace hexcast::report
