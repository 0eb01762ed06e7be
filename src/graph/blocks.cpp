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

// A gate multiplies each channel of the values by itself, so they cannot be rotated.
constexpr auto kGatedAttentionReaders = std::to_array<Projection>({
    {.weight = attention::Q, .bias = attention::QBias},
    {.weight = attention::K, .bias = attention::KBias},
    {.weight = attention::V, .bias = attention::VBias, .group = 1},
    {.weight = attention::Gate, .group = 2},
});

BlockState borrowed_state(const Graph& /*graph*/, const Node& /*node*/) { return {.kind = BlockState::Borrowed}; }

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

constexpr auto kDeltaReaders = std::to_array<Projection>({
    {.weight = delta_net::Q},
    {.weight = delta_net::K},
    {.weight = delta_net::V, .group = 1},
    {.weight = delta_net::Z, .group = 2},
    {.weight = delta_net::Decay, .bias = delta_net::DecayBias, .keeps_8_bits = true},
    {.weight = delta_net::Beta, .keeps_8_bits = true},
});
constexpr auto kDeltaRescalings = std::to_array<Rescaling>({
    {inner::kQ, delta_net::Q, delta_net::QTaps, Rescaling::InRows},
    {inner::kK, delta_net::K, delta_net::KTaps, Rescaling::InRows},
    {inner::kV, delta_net::V, delta_net::VTaps, Rescaling::InRows},
    {inner::kProduct, delta_net::Gain, delta_net::Out, Rescaling::InColumns},
});

BlockState delta_state(const Graph& /*graph*/, const Node& node) {
  const DeltaLayout layout(node.attributes);
  const auto [queries, keys, values] = layout.widths();
  return {.kind = BlockState::Recurrent,
          .parts = {{inner::kQ, queries},
                    {inner::kK, keys},
                    {inner::kV, values},
                    {inner::kKNormed, keys},
                    {inner::kUpdates, values},
                    {inner::kDecays, layout.value_heads}},
          .depth = layout.taps - 1};
}

constexpr auto kExpertReaders = std::to_array<Projection>(
    {{.weight = experts::Gate}, {.weight = experts::Up}, {.weight = experts::Router, .keeps_8_bits = true}});
constexpr auto kPerLayerReaders = std::to_array<Projection>({{.weight = per_layer::Gate, .keeps_8_bits = true}});

// The first row that suits a node is its own.
constexpr auto kBlocks = std::to_array<BlockInfo>({
    {.op = Op::SelfAttention,
     .readers = std::span(kAttentionReaders).first(1),
     .writer = {.weight = attention::Out, .bias = attention::OutBias, .on_head_values = true},
     .writer_input = inner::kContext,
     .state = borrowed_state,
     .expand = expand_attention,
     .telling_input = attention::Source},
    {.op = Op::SelfAttention,
     .readers = kGatedAttentionReaders,
     .writer = {.weight = attention::Out, .bias = attention::OutBias},
     .writer_input = inner::kProduct,
     .state = attention_state,
     .expand = expand_attention,
     .telling_input = attention::Gate},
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
    {.op = Op::DeltaNet,
     .readers = kDeltaReaders,
     .writer = {.weight = delta_net::Out},
     .writer_input = inner::kProduct,
     .rescalings = kDeltaRescalings,
     .state = delta_state},
    {.op = Op::Experts,
     .readers = kExpertReaders,
     .writer = {.weight = experts::Down},
     .writer_input = inner::kProduct},
    {.op = Op::PerLayerInput,
     .readers = kPerLayerReaders,
     .writer = {.weight = per_layer::Out, .keeps_8_bits = true},
     .writer_input = inner::kProduct},
});

}  // namespace

int64_t BlockState::width() const {
  int64_t total = 0;
  for (const Part& part : parts) total += part.width;
  return total;
}

bool is_block(Op op) { return std::ranges::count(kBlocks, op, &BlockInfo::op) != 0; }

const BlockInfo* find_block(const Node& node) {
  const auto* found = std::ranges::find_if(kBlocks, [&](const BlockInfo& block) {
    return block.op == node.op && (block.telling_input == kNoInput || node.inputs[block.telling_input] != kAbsent);
  });
  return found != kBlocks.end() ? found : nullptr;
}

const BlockInfo& block_of(const Node& node) {
  if (const BlockInfo* block = find_block(node)) return *block;
  throw internal_error(node.name + " is no block");
}

BlockState state_of(const Graph& graph, const Node& node) {
  const BlockInfo* block = find_block(node);
  return block != nullptr && block->state != nullptr ? block->state(graph, node) : BlockState();
}

std::vector<ValueId> matrices_of(const Node& node) {
  const BlockInfo& block = block_of(node);
  std::vector<ValueId> matrices;
  for (const Projection& reader : block.readers) {
    if (!reader.keeps_8_bits) matrices.push_back(node.inputs[reader.weight]);
  }
  if (!block.writer.keeps_8_bits) matrices.push_back(node.inputs[block.writer.weight]);
  return matrices;
}

}  // namespace hexcast
