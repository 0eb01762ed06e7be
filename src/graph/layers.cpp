#include "graph/layers.h"

#include <algorithm>

#include "base/error.h"

namespace hexcast {
namespace {

Error not_a_language_model() { return {"the graph is not that of a language model", "compile the model again"}; }

const Node& first_of(const Graph& graph, Op op) {
  const auto found = std::ranges::find(graph.nodes(), op, &Node::op);
  if (found == graph.nodes().end()) throw not_a_language_model();
  return *found;
}

}  // namespace

Layers::Layers(const Graph& graph)
    : embedding(&first_of(graph, Op::Embedding)),
      angles(&first_of(graph, Op::RotaryAngles)),
      heads(first_of(graph, Op::SelfAttention).attributes),
      head{graph.nodes().size() - 2, graph.nodes().size()},
      width(graph.width(embedding->output)),
      vocabulary(graph.width(graph.output())) {
  const std::vector<Node>& nodes = graph.nodes();
  if (nodes[head.first].op != Op::RmsNorm || nodes.back().op != Op::Linear) throw not_a_language_model();
  for (size_t i = 1; i < nodes.size(); ++i) {
    if (nodes[i].op != Op::SelfAttention) continue;
    if (nodes[i - 1].op != Op::RmsNorm || HeadLayout(nodes[i].attributes) != heads) throw not_a_language_model();
    if (!layers.empty()) layers.back().end = i - 1;
    attentions.push_back(&nodes[i]);
    layers.push_back({i - 1, head.first});
  }
}

}  // namespace hexcast
