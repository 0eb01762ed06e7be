#include "graph/layers.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/error.h"

namespace hexcast {
namespace {

Error not_a_language_model() { return {"the graph is not that of a language model", "compile the model again"}; }

Error out_of_place(const Node& node) {
  return {fmt::format("{} ({}) has no place in a language model's layers", node.name, info_of(node.op).name),
          "compile the model again"};
}

const Node& first_of(const Graph& graph, Op op) {
  const auto found = std::ranges::find(graph.nodes(), op, &Node::op);
  if (found == graph.nodes().end()) throw not_a_language_model();
  return *found;
}

HeadLayout first_head_layout(const Graph& graph) {
  for (const Node& node : graph.nodes()) {
    if (state_of(graph, node).kind == BlockState::KeysAndValues) return HeadLayout(node.attributes);
  }
  throw not_a_language_model();
}

// The graph's last node must be no part of a branch, so that the search ends there at the latest.
Branch branch_at(const std::vector<Node>& nodes, size_t first, ValueId stream) {
  const auto is_norm_of = [&](size_t index, ValueId x) {
    return nodes[index].op == Op::RmsNorm && nodes[index].inputs[0] == x;
  };
  if (!is_norm_of(first, stream)) throw out_of_place(nodes[first]);
  const Node& block = nodes[first + 1];
  if (find_block(block.op) == nullptr || block.inputs[0] != nodes[first].output) throw out_of_place(block);
  const size_t add = is_norm_of(first + 2, block.output) ? first + 3 : first + 2;
  if (nodes[add].op != Op::Add || nodes[add].inputs != std::vector{stream, nodes[add - 1].output}) {
    throw out_of_place(nodes[add]);
  }
  return {first, first + 1, add};
}

}  // namespace

Layers::Layers(const Graph& graph)
    : embedding(&first_of(graph, Op::Embedding)),
      angles(&first_of(graph, Op::RotaryAngles)),
      heads(first_head_layout(graph)),
      head{graph.nodes().size() - 2, graph.nodes().size()},
      width(graph.width(embedding->output)),
      vocabulary(graph.width(graph.output())) {
  const std::vector<Node>& nodes = graph.nodes();
  if (nodes[head.first].op != Op::RmsNorm || nodes.back().op != Op::Linear) throw not_a_language_model();
  size_t next = 0;
  while (&nodes[next] == embedding || nodes[next].op == Op::RotaryAngles) ++next;

  ValueId stream = embedding->output;
  while (next < head.first) {
    const Branch branch = branches.emplace_back(branch_at(nodes, next, stream));
    const Node& block = nodes[branch.op];
    if (BlockState state = state_of(graph, block); state.kind != BlockState::None) {
      mixers.push_back({&block, std::move(state), mixers.empty() ? 0 : cell_size()});
      layers.push_back({.first = branch.norm});
      if (mixers.back().attends() && HeadLayout(block.attributes) != heads) throw not_a_language_model();
    }
    if (layers.empty()) throw out_of_place(block);
    next = layers.back().end = branch.add + 1;
    stream = nodes[branch.add].output;
  }
  if (nodes[head.first].inputs[0] != stream) throw out_of_place(nodes[head.first]);
  if (nodes.back().inputs[0] != nodes[head.first].output) throw out_of_place(nodes.back());
}

std::vector<Branch> Layers::branches_of(NodeSpan nodes) const {
  std::vector<Branch> inside;
  std::ranges::copy_if(branches, std::back_inserter(inside),
                       [&](const Branch& branch) { return branch.norm >= nodes.first && branch.add < nodes.end; });
  return inside;
}

// A rotation needs the norms' gains folded away, and a published model always has them.
bool has_rotated_stream(const Graph& graph) { return graph.nodes().end()[-2].inputs[1] == kAbsent; }

int32_t mutual_rows(const Graph& graph) {
  return static_cast<int32_t>(attribute_or(first_of(graph, Op::Embedding).attributes, picture_rows::kMutual, 0));
}

int64_t addition_count(const Graph& graph) {
  int64_t count = 0;
  for (const Node& node : graph.nodes()) count = std::max(count, addition_of(node.attributes) + 1);
  return count;
}

int64_t Layers::kv_size() const {
  return 2 * std::ranges::count_if(mixers, &Mixer::attends) * heads.kv_heads * heads.head_size;
}

}  // namespace hexcast
