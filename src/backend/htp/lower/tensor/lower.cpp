#include "backend/htp/lower/tensor/lower.h"

#include <fmt/format.h>

#include <algorithm>

#include "backend/htp/lower/tensor/rules.h"
#include "backend/htp/lower/tensor/trust.h"
#include "backend/htp/lower/tensor/writer.h"
#include "base/error.h"
#include "graph/indexing.h"

namespace hexcast::htp::tensor {
namespace {

Lowered write(const Graph& source, const Soc& soc, CompiledGraph wanted) {
  for (const Value& value : source.values()) {
    if (std::ranges::count(value.shape, kTokens) != 0) throw Obstacle("its size is known only at run time");
    if (!is_filled(value.shape)) throw Obstacle("it works on an empty tensor");
  }
  const TensorVariant variant = TensorVariant::from(wanted.variant);
  Graph graph = in_variant(source, variant);
  graph = with_safe_forms(Rewriter::rewrite(graph, {substitute}), variant);
  graph = with_plain_indices(with_split_filters(graph, variant));
  graph = Rewriter::rewrite(graph, {lower_rank, rules::transpose_as_reshape});
  spread_ranges(graph);
  Writer writer(graph, soc, variant);
  for (const Node& node : graph.nodes()) {
    if (node.op != Op::Reshape &&
        std::max(rank_of(graph.shape(node.inputs[0])), rank_of(graph.shape(node.output))) > kHighestRank) {
      throw Obstacle(fmt::format("it has over {} axes", kHighestRank));
    }
    write_node(writer, node);
  }
  std::map encodings = std::move(writer.encodings);
  NpuGraph npu = std::move(writer).finish_with_ports(std::move(wanted));
  npu.schedule = variant.schedule;
  return {std::move(graph), std::move(encodings), std::move(npu)};
}

std::string outline_of(const NpuGraph& graph) {
  std::string outline;
  for (const NpuOp& op : graph.ops) outline += qnn_name(op.type) + to_string(graph.tensor(op.outputs[0]).shape);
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

std::optional<std::string> obstacle(const Graph& graph, const Soc& soc, const VariantChoices& variant) {
  try {
    write(graph, soc, {.variant = variant});
    for (const Node& node : graph.nodes()) check_trust(graph, node);
    return std::nullopt;
  } catch (const Obstacle& found) {
    return found.what();
  }
}

std::vector<VariantChoices> variants_to_try(const Graph& whole, const Soc& soc, const CompiledGraph& description) {
  const Graph part = subgraph(whole, values_at(whole, description.inputs), values_at(whole, description.outputs));
  const TensorVariant usual = TensorVariant::from(description.variant).usual_best();
  const TensorVariant start = obstacle(part, soc, usual.choices()) ? TensorVariant::from(description.variant) : usual;
  const std::string first = outline_of(write(part, soc, {.variant = start.choices()}).npu);
  const bool spills = std::ranges::any_of(part.nodes(), [&](const Node& node) {
    constexpr int64_t kManyQueries = 512;
    return node.op == Op::Attention && part.shape(node.output)[2] > kManyQueries;
  });
  std::vector<VariantChoices> variants{start.choices()};
  for (const TensorVariant& variant : neighbours(start)) {
    // Another order of the ops matters only where attention's scores spill.
    if (variant.schedule != start.schedule && spills) variants.push_back(variant.choices());
    const VariantChoices choices = variant.choices();
    if (!obstacle(part, soc, choices) && outline_of(write(part, soc, {.variant = choices}).npu) != first)
      variants.push_back(choices);
  }
  return variants;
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

}  // namespace hexcast::htp::tensor
