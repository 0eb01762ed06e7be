#include "backend/htp/lower/decoder/lower.h"

#include <fmt/format.h>

#include <algorithm>

#include "backend/htp/lower/decoder/lowering.h"
#include "base/error.h"
#include "graph/coarse_head.h"
#include "graph/layers.h"

namespace hexcast::htp {
namespace {

// QNN schedules several narrow convolutions better than one as wide as a vocabulary.
constexpr int64_t kLogitsPerPort = 8192;
// The least values that the activations give.
constexpr float kLeastSilu = -0.28F, kLeastGelu = -0.18F;

const Node* sum_reading(const Graph& graph, const Node& branch) {
  const auto found = std::ranges::find_if(graph.nodes(), [&](const Node& node) {
    return node.op == Op::Add && std::ranges::count(node.inputs, branch.output) != 0;
  });
  return found != graph.nodes().end() ? &*found : nullptr;
}

// A branch that is added to the stream is rounded to the stream's steps anyway, so it may as well have that range.
Range branch_range(const Graph& graph, const Node& branch) {
  const Range own = range_of(branch, inner::kOutput);
  const Node* sum = sum_reading(graph, branch);
  return sum != nullptr ? joined(own, range_of(*sum, inner::kOutput).times(1 / scale_of_sum(sum->attributes))) : own;
}

TensorId lower_norm(Lowering& l, const Node& node) {
  const TensorId result = lower_rms_norm(l, node);
  if (sum_reading(l.graph, node) != nullptr && l.graph.weight(node, 1) != nullptr) probe_post_norm(l, node, result);
  return result;
}

TensorId lower_gated_mlp(Lowering& l, const Node& node) {
  const int64_t width = l.graph.width(node.inputs[mlp::Down]) / l.variant.slices;
  const auto slice = [&](int64_t first) {
    const auto project = [&](size_t weight, std::string_view inner_name) {
      const TensorId x = l.input(node, mlp::X);
      return l.with_adapter(
          node, x, {{weight}},
          l.npu.conv(x, {{*l.graph.weight(node, weight), first, width}}, {}, l.encoding_of(node, inner_name)));
    };
    const TensorId gate = project(mlp::Gate, inner::kGate);
    const TensorId up = project(mlp::Up, inner::kUp);
    return project_product(l, node, activate(l.npu, activation_of(node.attributes), gate), up, {gate, up}, first);
  };
  TensorId sum = slice(0);
  for (int64_t index = 1; index < l.variant.slices; ++index)
    sum = l.npu.apply(QnnOpType::ElementWiseAdd, {sum, slice(index * width)}, l.npu.encoding(sum));
  return sum;
}

TensorId lower_per_layer_input(Lowering& l, const Node& node, int layer) {
  using namespace per_layer;
  const TensorId embedded = l.common_input(role::kEmbedded, -1, l.rows_of(l.parts.width),
                                           [&] { return l.encoding_of(*l.parts.embedding, inner::kOutput); });
  const TensorId projected =
      l.project(node, embedded, {{per_layer::Projection}}, l.encoding_of(node, inner::kProjected));
  const std::vector<float> gains = l.graph.weight(node, Gain)->to_floats();
  const TensorId normed =
      norm_with_gains(l, projected, gains, node.number("epsilon"), l.encoding_of(node, inner::kNormed));
  // Any token may come.
  const float largest = largest_of(*l.graph.weight(l.graph.producer(node.inputs[Rows]), 1));
  const TensorId rows =
      l.common_input(role::kLayerRows, layer, l.npu.shape(normed), [&] { return Encoding::symmetric(largest, 16); });
  const TensorId up = l.npu.apply(QnnOpType::ElementWiseAdd, {normed, rows},
                                  Encoding::symmetric(largest + l.npu.encoding(normed).range().magnitude(), 16));
  const TensorId gate = l.project(node, l.input(node, X), {{Gate}}, l.encoding_of(node, inner::kGate));
  return project_product(l, node, activate(l.npu, Activation::TanhGelu, gate), up, {gate});
}

TensorId lower_sum(Lowering& l, const Node& node) {
  const std::vector terms{l.input(node, 0), l.input(node, 1)};
  const Encoding result = l.encoding_of(node, inner::kOutput);
  const auto index = static_cast<int>(addition_of(node.attributes));
  if (const float scale = scale_of_sum(node.attributes); scale != 1) {
    const TensorId sum =
        l.npu.apply(QnnOpType::ElementWiseAdd, terms, Encoding::covering(result.range().times(1 / scale)));
    return l.npu.apply(QnnOpType::ElementWiseMultiply, {sum, l.npu.scalar(scale, Encoding::covering({0, scale}))},
                       result);
  }
  if (index < 0) return l.npu.apply(QnnOpType::ElementWiseAdd, terms, result);
  // Calibration sees only the whole sum.
  const float reach = l.npu.encoding(terms[0]).range().magnitude() + l.npu.encoding(terms[1]).range().magnitude();
  const Encoding wide = Encoding::symmetric(std::max(reach, result.range().magnitude()), 16);
  const TensorId addition = l.common_input(role::kAdditions, index, l.npu.shape(terms[0]), [&] { return wide; });
  return l.npu.apply(QnnOpType::ElementWiseAdd, {l.npu.apply(QnnOpType::ElementWiseAdd, terms, wide), addition},
                     result);
}

TensorId lower_node(Lowering& l, const Node& node, int layer) {
  l.npu.enter(node.name);
  switch (node.op) {
    case Op::RmsNorm:
      return lower_norm(l, node);
    case Op::SelfAttention:
      return lower_attention(l, node, layer);
    case Op::GatedMlp:
      return lower_gated_mlp(l, node);
    case Op::ShortConv:
      return lower_short_conv(l, node, layer);
    case Op::DeltaNet:
      return lower_delta_net(l, node, layer);
    case Op::Experts:
      return lower_experts(l, node);
    case Op::PerLayerInput:
      return lower_per_layer_input(l, node, layer);
    case Op::Add:
      return lower_sum(l, node);
    default:
      throw Error(fmt::format("{} ({}) cannot stand inside a layer on the NPU", node.name, info_of(node.op).name),
                  "compile the model again");
  }
}

// The stream keeps its producer's encoding, so one graph's output is the next one's input as it is.
void take_stream(Lowering& l, const Node& reader) {
  const ValueId stream = reader.inputs[0];
  l.results[stream] = l.npu.input({"hidden_in", std::string(role::kHidden)}, l.rows_of(l.graph.width(stream)),
                                  l.encoding_of(l.graph.producer(stream), inner::kOutput));
}

void lower_layers(Lowering& l, const Layers& parts, int first, int end) {
  const std::vector<Node>& nodes = l.graph.nodes();
  take_stream(l, nodes[parts.layers.at(first).first]);
  TensorId last = 0;
  for (int layer = first; layer < end; ++layer) {
    for (size_t i = parts.layers[layer].first; i < parts.layers[layer].end; ++i) {
      last = l.results[nodes[i].output] = lower_node(l, nodes[i], layer);
    }
  }
  l.npu.output(last, {"hidden_out", std::string(role::kHidden)});
  if (l.probes.empty()) return;
  l.npu.output(l.npu.concat(l.probes, NpuBuilder::kLastAxis), {"overflow", std::string(role::kOverflow)});
}

void lower_head(Lowering& l, const Layers& parts) {
  const Node& norm = l.graph.nodes()[parts.head.first];
  const Node& head = l.graph.nodes().back();
  take_stream(l, norm);
  const TensorId x = lower_node(l, norm, 0);
  l.npu.enter(head.name);
  const std::optional<CoarseHead> coarse = coarse_head_of(l.graph);
  const Weight& weight = coarse ? *coarse->rows : *l.graph.weight(head, 1);
  const Weight* bias = l.graph.weight(head, 2);
  const std::vector<float> biases = bias != nullptr ? bias->to_floats() : std::vector<float>();
  for (int64_t first = 0; first < parts.vocabulary; first += kLogitsPerPort) {
    const int64_t count = std::min(kLogitsPerPort, parts.vocabulary - first);
    std::vector<float> part_biases;
    if (bias != nullptr) part_biases.assign(&biases[first], &biases[first] + count);
    const TensorId logits = l.npu.conv(x, {{weight, first, count}}, std::move(part_biases),
                                       l.encoding_of(head, coarse ? inner::kCoarseLogits : inner::kOutput));
    l.npu.output(logits, {fmt::format("logits_{}", first / kLogitsPerPort),
                          std::string(coarse ? role::kCoarseLogits : role::kLogits)});
  }
}

}  // namespace

TensorId activate(NpuBuilder& npu, Activation activation, TensorId gate) {
  const float greatest = npu.encoding(gate).range().high;
  // GELU's tanh variant lies within 0.0005 of the exact one.
  if (activation == Activation::TanhGelu) {
    return npu.apply(QnnOpType::Gelu, {gate}, Encoding::covering({kLeastGelu, greatest}));
  }
  const TensorId opening = npu.apply(QnnOpType::Sigmoid, {gate}, Encoding::unit());
  return npu.apply(QnnOpType::ElementWiseMultiply, {gate, opening}, Encoding::covering({kLeastSilu, greatest}));
}

Encoding branch_encoding(const Lowering& lowering, const Node& block) {
  return lowering.with_headroom(branch_range(lowering.graph, block));
}

TensorId project_product(Lowering& lowering, const Node& node, TensorId a, TensorId b,
                         std::vector<TensorId> projections, int64_t first_channel) {
  const Range products = range_of(node, inner::kProduct).mirrored().times(kProductHeadroom);
  const TensorId product = lowering.npu.apply(QnnOpType::ElementWiseMultiply, {a, b}, Encoding::covering(products));
  const Projection& writer = block_of(node).writer;
  const Weight& weight = *lowering.graph.weight(node, writer.weight);
  const TensorId output =
      lowering.with_adapter(node, product, {writer},
                            lowering.npu.conv(product, {{weight, 0, weight.values.rows(), 1, first_channel}}, {},
                                              branch_encoding(lowering, node)));
  probe_gated_block(lowering, node, {std::move(projections), product, output, first_channel});
  return output;
}

bool suits(const DecoderVariant& variant, const Graph& graph, const Soc& soc, int32_t tokens) {
  // QNN computes an MLP of 32 channels or fewer wrongly.
  constexpr int64_t kSliceStep = 64;
  const auto can_be_sliced = [&](const Node& node) {
    return node.op != Op::GatedMlp || variant.slices == 1 ||
           graph.width(node.inputs[mlp::Down]) % (kSliceStep * variant.slices) == 0;
  };
  // A block is whole tiles of scores. On v69 QNN gets attention wrong even with some of those.
  constexpr int32_t kBlockStep = 32;
  const bool has_whole_blocks =
      variant.blocks == 1 || (soc.arch != 69 && tokens % (kBlockStep * variant.blocks) == 0 && mutual_rows(graph) == 0);
  return tokens % variant.token_rows == 0 && variant.token_rows % variant.blocks == 0 && has_whole_blocks &&
         std::ranges::all_of(graph.nodes(), can_be_sliced) && (variant.slices == 1 || Adapters(graph).names.empty());
}

NpuGraph lower(const Graph& graph, const Soc& soc, const CompiledGraph& wanted) {
  const Layers parts(graph);
  Lowering lowering{
      graph, parts, soc, DecoderVariant::from(wanted.variant), wanted.tokens, past_cells(wanted), is_short(wanted)};
  if (!suits(lowering.variant, graph, soc, wanted.tokens) || wanted.shards > parts.count() ||
      (!is_head(wanted) && !has_layers(wanted, parts))) {
    throw Error(fmt::format("the graph {} does not suit the model", wanted.name), "compile the model again");
  }
  if (is_head(wanted)) {
    lower_head(lowering, parts);
  } else {
    const auto [first, end] = layers_of(wanted, parts);
    lower_layers(lowering, parts, first, end);
  }
  NpuGraph lowered = std::move(lowering.npu).finish(wanted);
  lowered.schedule = lowering.variant.schedule;
  return lowered;
}

}  // namespace hexcast::htp
