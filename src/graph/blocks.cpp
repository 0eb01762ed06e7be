#include "graph/blocks.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "graph/expand.h"

namespace hexcast {
namespace {

// Q and K are one convolution on the NPU.
constexpr auto kAttentionReaders = std::to_array<Projection>({
    {.weight = attention::Q, .bias = attention::QBias},
    {.weight = attention::K, .bias = attention::KBias},
    {.weight = attention::V, .bias = attention::VBias, .group = 1, .on_head_values = true},
});

BlockState attention_state(const Graph& /*graph*/, const Node& node) {
  const HeadLayout heads(node.attributes);
  const int64_t width = heads.kv_heads * heads.head_size;
  return {.kind = BlockState::KeysAndValues, .parts = {{inner::kKRope, width}, {inner::kV, width}}};
}

constexpr auto kMlpReaders = std::to_array<Projection>({{.weight = mlp::Gate}, {.weight = mlp::Up}});
constexpr auto kMlpRescalings = std::to_array<Rescaling>({{inner::kProduct, mlp::Up, mlp::Down, Rescaling::InColumns}});

constexpr auto kShortConvReaders = std::to_array<Projection>(
    {{.weight = short_conv::B}, {.weight = short_conv::V}, {.weight = short_conv::C, .group = 1}});
constexpr auto kShortConvRescalings = std::to_array<Rescaling>({
    {inner::kB, short_conv::B, short_conv::V, Rescaling::InRows},
    {inner::kGated, short_conv::V, short_conv::Taps, Rescaling::InRows},
    {inner::kConvolved, short_conv::Taps, short_conv::C, Rescaling::InRows},
    {inner::kProduct, short_conv::C, short_conv::Out, Rescaling::InColumns},
});

BlockState short_conv_state(const Graph& graph, const Node& node) {
  const int64_t width = graph.width(node.inputs[short_conv::Out]);
  const int64_t taps = graph.width(node.inputs[short_conv::Taps]) / width;
  return {.kind = BlockState::History, .parts = {{inner::kGated, width}}, .depth = taps - 1};
}

constexpr auto kBlocks = std::to_array<BlockInfo>({
    {.op = Op::SelfAttention,
     .readers = kAttentionReaders,
     .writer = {.weight = attention::Out, .bias = attention::OutBias, .on_head_values = true},
     .writer_input = inner::kContext,
     .state = attention_state,
     .expand = expand_attention},
    {.op = Op::GatedMlp,
     .readers = kMlpReaders,
     .writer = {.weight = mlp::Down},
     .writer_input = inner::kProduct,
     .linear_reader = mlp::Up,
     .activated_reader = mlp::Gate,
     .rescalings = kMlpRescalings,
     .expand = expand_gated_mlp},
    {.op = Op::ShortConv,
     .readers = kShortConvReaders,
     .writer = {.weight = short_conv::Out},
     .writer_input = inner::kProduct,
     .linear_reader = short_conv::C,
     .rescalings = kShortConvRescalings,
     .state = short_conv_state,
     .expand = expand_short_conv},
});

}  // namespace

int64_t BlockState::width() const {
  int64_t total = 0;
  for (const Part& part : parts) total += part.width;
  return total;
}

const BlockInfo* find_block(Op op) {
  const auto* found = std::ranges::find(kBlocks, op, &BlockInfo::op);
  return found != kBlocks.end() ? found : nullptr;
}

const BlockInfo& block_of(const Node& node) {
  if (const BlockInfo* block = find_block(node.op)) return *block;
  throw internal_error(node.name + " is no block");
}

BlockState state_of(const Graph& graph, const Node& node) {
  const BlockInfo* block = find_block(node.op);
  return block != nullptr && block->state != nullptr ? block->state(graph, node) : BlockState();
}

std::vector<ValueId> matrices_of(const Node& node) {
  const BlockInfo& block = block_of(node);
  std::vector<ValueId> matrices;
  for (const Projection& reader : block.readers) matrices.push_back(node.inputs[reader.weight]);
  matrices.push_back(node.inputs[block.writer.weight]);
  return matrices;
}

}  // namespace hexcast
