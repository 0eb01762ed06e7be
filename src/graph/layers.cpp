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

// Of the last of `mixers`.
int source_layer(const std::vector<Mixer>& mixers) {
  const Mixer& last = mixers.back();
  if (last.state.kind != BlockState::Borrowed) return last.has_cache() ? static_cast<int>(mixers.size()) - 1 : -1;
  const auto found = std::ranges::find_if(mixers, [&](const Mixer& other) {
    return other.node->output == last.node->inputs[attention::Source] && other.has_cache() &&
           HeadLayout(other.node->attributes) == HeadLayout(last.node->attributes);
  });
  if (found == mixers.end()) throw out_of_place(*last.node);
  return static_cast<int>(found - mixers.begin());
}

// The graph's last node must be no part of a branch, so that the search ends there at the latest.
Branch branch_at(const std::vector<Node>& nodes, size_t first, ValueId stream) {
  const auto is_norm_of = [&](size_t index, ValueId x) {
    return nodes[index].op == Op::RmsNorm && nodes[index].inputs[0] == x;
  };
  const size_t op = is_norm_of(first, stream) ? first + 1 : first;
  const Node& block = nodes[op];
  const bool is_normed = block.op != Op::PerLayerInput;
  if (!is_block(block.op) || is_normed != (op > first) || block.inputs[0] != (is_normed ? nodes[first].output : stream))
    throw out_of_place(block);
  const size_t add = is_norm_of(op + 1, block.output) ? op + 2 : op + 1;
  if (nodes[add].op != Op::Add || nodes[add].inputs != std::vector{stream, nodes[add - 1].output}) {
    throw out_of_place(nodes[add]);
  }
  return {first, op, add};
}

}  // namespace

Layers::Layers(const Graph& graph)
    : embedding(&first_of(graph, Op::Embedding)),
      angles(&first_of(graph, Op::RotaryAngles)),
      head{graph.nodes().size() - 2, graph.nodes().size()},
      width(graph.width(embedding->output)),
      vocabulary(graph.width(graph.output())) {
  const std::vector<Node>& nodes = graph.nodes();
  if (nodes[head.first].op != Op::RmsNorm || nodes.back().op != Op::Linear) throw not_a_language_model();
  size_t next = 0;
  while (nodes[next].op == Op::Embedding || nodes[next].op == Op::RotaryAngles) ++next;

  ValueId stream = embedding->output;
  while (next < head.first) {
    const Branch branch = branches.emplace_back(branch_at(nodes, next, stream));
    const Node& block = nodes[branch.op];
    if (BlockState state = state_of(graph, block); state.kind != BlockState::None) {
      mixers.push_back({&block, std::move(state), mixers.empty() ? 0 : cell_size()});
      layers.push_back({.first = branch.norm});
      mixers.back().source = source_layer(mixers);
    }
    if (layers.empty()) throw out_of_place(block);
    next = layers.back().end = branch.add + 1;
    stream = nodes[branch.add].output;
  }
  if (std::ranges::none_of(mixers, &Mixer::attends)) throw not_a_language_model();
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
  int64_t size = 0;
  for (const Mixer& mixer : mixers) size += mixer.has_cache() ? mixer.state.width() : 0;
  return size;
}

bool Layers::is_recurrent() const {
  return std::ranges::any_of(mixers, [](const Mixer& mixer) { return mixer.state.kind == BlockState::Recurrent; });
}

int Layers::keeping_count() const {
  int end = count();
  while (mixers[end - 1].state.kind == BlockState::Borrowed) --end;
  return end;
}

}  // namespace hexcast
