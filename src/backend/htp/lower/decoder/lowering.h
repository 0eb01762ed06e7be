#pragma once

#include <map>
#include <optional>
#include <string_view>

#include "backend/htp/lower/decoder/variant.h"
#include "backend/htp/lower/npu_builder.h"
#include "graph/adapters.h"
#include "graph/layers.h"
#include "soc/soc.h"

namespace hexcast::htp {

// Ordinary text takes a product to nearly twice what calibration saw, and an attention sink to hundreds of times.
// With this much room on either side, only the second saturates.
inline constexpr float kProductHeadroom = 3;

// What the lowerings of single ops share while one graph is written.
struct Lowering {
  const Graph& graph;
  const Layers& parts;
  const Soc& soc;
  DecoderVariant variant;
  int64_t tokens;
  int64_t past;
  bool is_short;
  Adapters adapters{graph};
  NpuBuilder npu;
  std::map<ValueId, TensorId> results;
  std::map<std::string, TensorId> common_inputs;  // by name; and constants that layers share
  std::vector<TensorId> probes;                   // for the overflow port
  // By the layer that has the cache: each head's cells, for each block of queries.
  struct Cells {
    std::vector<std::vector<TensorId>> keys, values;
  };
  std::map<int, Cells> cells;

  [[nodiscard]] Shape rows_of(int64_t width) const {
    return {1, variant.token_rows, tokens / variant.token_rows, width};
  }
  [[nodiscard]] TensorId input(const Node& node, size_t index) const { return results.at(node.inputs[index]); }

  // An input that layers share. `encode` is called only for the first use.
  template <class Encode>
  TensorId common_input(std::string_view role, int layer, const Shape& shape, Encode encode,
                        const std::string& suffix = "") {
    const std::string name = std::string(role) + (layer < 0 ? "" : "_" + std::to_string(layer)) + suffix;
    if (!common_inputs.contains(name))
      common_inputs[name] = npu.input({name, std::string(role), layer}, shape, encode());
    return common_inputs[name];
  }

  // A 16-bit encoding for values that calibration saw in `seen`, with room for text that it did not see.
  [[nodiscard]] Encoding with_headroom(Range seen) const;
  [[nodiscard]] Encoding encoding_of(const Node& node, std::string_view inner_name) const;

  // Multiplies x by some of a node's matrices, side by side, with their biases and their adapter.
  TensorId project(const Node& node, TensorId x, std::initializer_list<Projection> matrices, Encoding result);
  // Adds to y, which is that product without the adapter, the adapter's part.
  TensorId with_adapter(const Node& node, TensorId x, std::initializer_list<Projection> matrices, TensorId y);
};

// What calibration saw, over all columns.
Range range_of(const Node& node, std::string_view inner_name);
Range joined(Range a, Range b);
float largest_of(const Weight& eight_bit);
// An 8-bit filter that holds these whole numbers, times `scale`.
Filter fixed_filter(int64_t outputs, std::vector<int8_t> values, float scale);

// QNN's own norm, times the gains.
TensorId norm_with_gains(Lowering& lowering, TensorId x, std::vector<float> gains, float epsilon, Encoding result);
TensorId lower_rms_norm(Lowering& lowering, const Node& node);
TensorId lower_attention(Lowering& lowering, const Node& node, int layer);
TensorId lower_short_conv(Lowering& lowering, const Node& node, int layer);
TensorId lower_delta_net(Lowering& lowering, const Node& node, int layer);
TensorId lower_experts(Lowering& lowering, const Node& node);
TensorId activate(NpuBuilder& npu, Activation activation, TensorId gate);
// For a block's result, with headroom.
Encoding branch_encoding(const Lowering& lowering, const Node& block);
// Ends a gated block: its writer reads a * b, which are its channels from `first_channel` on. `projections` are its
// first readers' results, in the order of their table.
TensorId project_product(Lowering& lowering, const Node& node, TensorId a, TensorId b,
                         std::vector<TensorId> projections, int64_t first_channel = 0);

struct GatedTensors {
  std::vector<TensorId> projections;
  TensorId product;
  TensorId output;
  int64_t first_channel;
};
// Adds the probes that show which rows overflow in a gated block.
void probe_gated_block(Lowering& lowering, const Node& node, const GatedTensors& tensors);
// For one expert: they are to be summed with the others'.
TensorId probe_product(Lowering& lowering, const Node& node, TensorId product);
// The same for a norm with gains after a branch, whose `result` must have a symmetric range.
void probe_post_norm(Lowering& lowering, const Node& node, TensorId result);

}  // namespace hexcast::htp
