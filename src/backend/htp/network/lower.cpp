#include "backend/htp/network/lower.h"

#include <fmt/format.h>

#include <algorithm>

#include "backend/htp/network/rules.h"
#include "backend/htp/network/trust.h"
#include "backend/htp/network/writer.h"
#include "base/error.h"
#include "graph/indexing.h"

namespace hexcast::htp::network {
namespace {

Lowered write(const Graph& source, const Soc& soc, CompiledGraph wanted) {
  for (const Value& value : source.values()) {
    if (std::ranges::count(value.shape, kTokens) != 0) throw Obstacle("its size is known only at run time");
    if (!is_filled(value.shape)) throw Obstacle("it works on an empty tensor");
  }
  const Form form = Form::from(wanted.form);
  Graph graph = in_form(source, form);
  graph = with_safe_forms(Rewriter::rewrite(graph, {substitute}), form);
  graph = with_plain_indices(with_split_filters(graph, form));
  graph = Rewriter::rewrite(graph, {lower_rank, rules::transpose_as_reshape});
  spread_ranges(graph);
  Writer writer(graph, soc, form);
  for (const Node& node : graph.nodes()) {
    if (node.op != Op::Reshape &&
        std::max(rank_of(graph.shape(node.inputs[0])), rank_of(graph.shape(node.output))) > kHighestRank) {
      throw Obstacle(fmt::format("it has over {} axes", kHighestRank));
    }
    write_node(writer, node);
  }
  std::map encodings = std::move(writer.encodings);
  NpuGraph npu = std::move(writer).finish(std::move(wanted));
  return {std::move(graph), std::move(encodings), std::move(npu)};
}

std::string outline_of(const NpuGraph& graph) {
  std::string outline;
  for (const NpuOp& op : graph.ops) outline += op.spelling.type + to_string(graph.tensor(op.outputs[0]).shape);
  return outline;
}

}  // namespace

Lowered lower_in_full(const Graph& graph, const Soc& soc, const CompiledGraph& wanted) {
  try {
    return write(graph, soc, wanted);
  } catch (const Obstacle& obstacle) {
    throw Error(fmt::format("{} cannot run on the {}: {}", wanted.name, soc.name, obstacle.what()),
                "compile the model again");
  }
}

NpuGraph lower(const Graph& graph, const Soc& soc, const CompiledGraph& wanted) {
  return lower_in_full(graph, soc, wanted).npu;
}

NpuGraph lower_part(const Graph& whole, const Soc& soc, const CompiledGraph& description) {
  return lower(subgraph(whole, values_at(whole, description.inputs), values_at(whole, description.outputs)), soc,
               description);
}

Graph node_alone(const Graph& graph, const Node& node) {
  std::vector<ValueId> given;
  for (const ValueId id : node.inputs) {
    if (id != kAbsent && !graph.value(id).is_constant() && std::ranges::count(given, id) == 0) given.push_back(id);
  }
  return subgraph(graph, given, {node.output});
}

std::optional<std::string> obstacle(const Graph& graph, const Soc& soc, const FormChoices& form) {
  try {
    write(graph, soc, {.form = form});
    for (const Node& node : graph.nodes()) check_trust(graph, node);
    return std::nullopt;
  } catch (const Obstacle& found) {
    return found.what();
  }
}

std::vector<FormChoices> forms_to_try(const Graph& whole, const Soc& soc, const CompiledGraph& description) {
  const Graph part = subgraph(whole, values_at(whole, description.inputs), values_at(whole, description.outputs));
  const Form guess = Form::from(description.form).first_guess();
  const Form start = obstacle(part, soc, guess.choices()) ? Form::from(description.form) : guess;
  const std::string first = outline_of(write(part, soc, {.form = start.choices()}).npu);
  std::vector<FormChoices> forms{start.choices()};
  for (const Form& form : start.neighbours()) {
    const FormChoices choices = form.choices();
    if (!obstacle(part, soc, choices) && outline_of(write(part, soc, {.form = choices}).npu) != first)
      forms.push_back(choices);
  }
  return forms;
}

std::vector<ValueId> values_at(const Graph& graph, const std::vector<Port>& ports) {
  std::vector<ValueId> ids;
  for (const Port& port : ports) {
    const auto found = std::ranges::find(graph.values(), port.role, &Value::name);
    if (found == graph.values().end() || element_count(found->shape) != element_count(port.shape)) {
      throw Error(fmt::format("the manifest and the graph disagree about {}", port.role), "compile the model again");
    }
    ids.push_back(static_cast<ValueId>(found - graph.values().begin()));
  }
  return ids;
}

}  // namespace hexcast::htp::network
