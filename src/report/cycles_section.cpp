#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <map>
#include <tuple>

#include "backend/htp/lower/decoder/lower.h"
#include "report/charts.h"
#include "report/sections.h"

namespace hexcast::report {
namespace {

// The graphs that run one after the other for a call: a language model's shards, or an ONNX model's parts.
using Call = std::vector<const CompiledGraph*>;

std::string call_name(const CompiledGraph& graph) {
  if (graph.tokens == 0) return fmt::format("Size {}", graph.size + 1);
  const std::string tokens = counted(graph.tokens, "token");
  return htp::is_head(graph) ? "Head, " + tokens : fmt::format("{}, context {}", tokens, graph.context);
}

Bar bar_of(const Call& call) {
  Bar bar{.label = call_name(*call.front()), .full = 0};
  uint64_t microseconds = 0;
  for (const CompiledGraph* graph : call) {
    const auto cycles = static_cast<double>(graph->cycles.value_or(0));
    bar.segments.push_back({{graph->name, graph->shard % 2 == 0 ? 0U : 2U}, cycles});
    bar.full += cycles;
    microseconds += graph->microseconds.value_or(0);
  }
  bar.figure = bar.full < 1e6 ? fmt::format("{:.0f} k", bar.full / 1e3) : fmt::format("{:.2f} M", bar.full / 1e6);
  if (microseconds != 0) bar.figure += fmt::format(", {:.2f} ms", static_cast<double>(microseconds) / 1e3);
  return bar;
}

Html cycles_of(const Target& target) {
  std::map<std::tuple<bool, int32_t, int32_t, int32_t>, Call> calls;
  std::vector<Cells> rows;
  for (const CompiledGraph& graph : target.graphs) {
    calls[{graph.context == 0, graph.size, graph.tokens, graph.context}].push_back(&graph);
    rows.push_back({graph.name, graph.cycles ? fmt::to_string(fmt::group_digits(*graph.cycles)) : "none"});
  }
  std::vector<Bar> bars;
  bars.reserve(calls.size());
  for (const auto& [order, call] : calls) bars.push_back(bar_of(call));
  const double longest = std::ranges::max(bars, {}, &Bar::full).full;
  Html html;
  for (Bar& bar : bars) {
    bar.full = longest;
    html += draw(bar);
  }
  return html + folded("Each graph", table({"Graph", "Cycles (estimate)"}, rows));
}

// Each costs a compile, so of a language model's graphs only the largest and the smallest at the whole context.
Html borrowed_cycles(const Bundle& bundle, const Target& target, const Borrower& borrow) {
  Target shown = target;
  const int32_t context = std::ranges::max(shown.graphs, {}, &CompiledGraph::context).context;
  std::erase_if(shown.graphs, [&](const CompiledGraph& graph) { return graph.context != context; });
  const auto [least, most] = std::ranges::minmax(shown.graphs, {}, &CompiledGraph::tokens);
  const std::array ends{least.tokens, most.tokens};
  std::erase_if(shown.graphs, [&](const CompiledGraph& graph) { return std::ranges::count(ends, graph.tokens) == 0; });
  if (const auto head = std::ranges::find_if(target.graphs, htp::is_head); head != target.graphs.end())
    shown.graphs.push_back(*head);
  const std::string text = "QNN gives no estimates for this chip";
  try {
    for (CompiledGraph& graph : shown.graphs) graph = borrow(bundle, target, graph);
  } catch (const Error&) {
    return advice(fmt::format("{}. It was tuned on the {}; to see that one's:", text, target.variants_from),
                  command_to_add(bundle, target.variants_from));
  }
  return paragraph(
             fmt::format("{}. These are for the same graphs on its nearest, the {}.", text, target.variants_from)) +
         cycles_of(shown);
}

}  // namespace

Html cycles_section(const Bundle& bundle, const Borrower& borrow) {
  const std::vector<Target>& targets = bundle.component().targets;
  if (targets.empty()) {
    return advice("The bundle is for the CPU alone. To add a chip for which QNN estimates cycles:",
                  command_to_add(bundle, "SA8255"));
  }
  Html html = paragraph("QNN's estimates for one call, not timings. A bar has a segment for each graph of the call.");
  for (const Target& target : targets) {
    html += element("h3", target.soc);
    const std::string& nearest = target.variants_from;
    if (target.graphs.empty()) {
      html += paragraph("Nothing runs on the NPU.");
    } else if (std::ranges::any_of(target.graphs,
                                   [](const CompiledGraph& graph) { return graph.cycles.has_value(); })) {
      html += cycles_of(target);
    } else if (nearest == target.soc || nearest.empty()) {
      html += paragraph("QNN gave no estimates.");
    } else if (std::ranges::count(targets, nearest, &Target::soc) != 0) {
      html += paragraph(fmt::format("QNN gives no estimates for this chip. It was tuned on the {}.", nearest));
    } else {
      html += borrowed_cycles(bundle, target, borrow);
    }
  }
  return html;
}

}  // namespace hexcast::report
