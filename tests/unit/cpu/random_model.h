#pragma once

#include "cpu/support.h"
#include "graph/graph.h"

namespace hexcast::cpu {

using Tokens = std::vector<int32_t>;
inline constexpr int64_t kVocabulary = 37;

struct Design {
  int64_t width = 22;
  int64_t heads = 6;
  int64_t kv_heads = 2;
  int64_t head_size = 10;
  bool extras = true;      // biases and gains
  bool norm_gains = true;  // a compile folds them away
  int layers = 2;
  // If not 0, the layers take turns: this window and a second table; no angles; as usual. All get GELU and post-norms.
  int32_t window = 0;
  size_t nodes = SIZE_MAX;  // where to stop
  std::vector<DType> dtypes{DType::I8, DType::I4, DType::I8};
  int64_t taps = 0;      // if not 0, the even layers have a short convolution
  bool doubled = false;  // the stream is added to itself at the end, which only the CPU takes
  int64_t mlp_width = 34;
  int64_t delta_size = 0;  // if not 0, the even layers have a DeltaNet with values of this size
  int64_t experts = 0;     // if not 0, in the place of each MLP; both widths must then be multiples of 32
  bool is_gated = false;   // attention has a gate, and norms its values
  bool borrows = false;    // the last layer attends to the first one's cache
  bool per_layer = false;  // each layer ends with an input of its own, and a scale
};

inline Graph make_graph(const Design& design) {
  std::mt19937 random(7);
  Graph graph;
  size_t matrices = 0;
  const auto matrix = [&](int64_t rows, int64_t columns) {
    return graph.add_constant("w",
                              random_matrix(random, design.dtypes[matrices++ % design.dtypes.size()], rows, columns));
  };
  const auto list = [&](int64_t size, float mean) {
    Floats values = random_floats(random, size, 0.2F);
    for (float& value : values) value += mean;
    return graph.add_constant("list", {Tensor(DType::F32, {size}, values)});
  };
  const auto extra = [&](int64_t size, float mean) { return design.extras ? list(size, mean) : kAbsent; };
  Attributes attributes{{"epsilon", 1e-5},
                        {"heads", design.heads},
                        {"kv_heads", design.kv_heads},
                        {"head_size", design.head_size},
                        {"score_scale", 1 / std::sqrt(design.head_size)},
                        {"value_norm", design.is_gated},
                        {"key_heads", 2},
                        {"value_heads", 4},
                        {"key_size", 6},
                        {"value_size", design.delta_size},
                        {"taps", 3},
                        {"chosen", 2},
                        {"renormalize", 1}};
  const auto node = [&](Op op, const std::vector<ValueId>& inputs) {
    return graph.nodes().size() < design.nodes ? graph.add_node(op, "node", inputs, attributes) : kAbsent;
  };

  const int64_t width = design.width;
  const int64_t q_width = design.heads * design.head_size;
  const int64_t kv_width = design.kv_heads * design.head_size;
  const ValueId tokens = graph.add_input("tokens", {kTokens});
  const ValueId positions = graph.add_input("positions", {kTokens});
  ValueId x =
      node(Op::Embedding, {tokens, graph.add_constant("e", random_matrix(random, DType::F16, kVocabulary, width))});
  const ValueId embedded = x;
  const ValueId layer_rows =
      design.per_layer ? node(Op::Embedding, {tokens, matrix(kVocabulary, int64_t{6} * design.layers)}) : kAbsent;
  ValueId lender = kAbsent;
  const ValueId angles = node(Op::RotaryAngles, {positions, list(design.head_size / 2, 0.3F)});
  const ValueId other_angles =
      design.window != 0 ? node(Op::RotaryAngles, {positions, list(design.head_size / 2, 0.8F)}) : angles;
  const auto add = [&](ValueId branch) {
    x = node(Op::Add, {x, design.window != 0 ? node(Op::RmsNorm, {branch, list(width, 0.7F)}) : branch});
  };
  if (design.window != 0) attributes["activation"] = static_cast<int>(Activation::TanhGelu);
  const auto normed = [&] { return node(Op::RmsNorm, {x, design.norm_gains ? extra(width, 1) : kAbsent}); };
  for (int layer = 0; layer < design.layers; ++layer) {
    const int kind = design.window != 0 ? layer % 3 : 2;
    attributes["window"] = kind == 0 ? design.window : kNoWindow;
    if (design.taps != 0 && layer % 2 == 0) {
      add(node(Op::ShortConv, {normed(), matrix(26, width), matrix(26, width), matrix(26, width),
                               list(design.taps * 26, 0.3F), matrix(width, 26)}));
    } else if (design.delta_size != 0 && layer % 2 == 0) {
      const int64_t values = 4 * design.delta_size;
      add(node(Op::DeltaNet,
               {normed(), matrix(12, width), matrix(12, width), matrix(values, width), matrix(values, width),
                matrix(4, width), matrix(4, width), matrix(width, values), list(36, 0.3F), list(36, 0.3F),
                list(3 * values, 0.3F), list(4, -3), list(4, 1), list(values, 2), list(values, 1)}));
    } else if (design.borrows && layer + 1 == design.layers) {
      add(node(Op::SelfAttention, {normed(), angles, matrix(q_width, width), kAbsent, kAbsent, matrix(width, q_width),
                                   kAbsent, kAbsent, kAbsent, kAbsent, kAbsent, kAbsent, kAbsent, lender}));
    } else {
      const ValueId result =
          node(Op::SelfAttention,
               {normed(), std::array{other_angles, kAbsent, angles}[kind], matrix(q_width, width),
                matrix(kv_width, width), matrix(kv_width, width), matrix(width, q_width), extra(q_width, 0),
                extra(kv_width, 0), extra(kv_width, 0), extra(width, 0), extra(design.head_size, 1),
                extra(design.head_size, 1), design.is_gated ? matrix(q_width, width) : kAbsent});
      if (layer == 0) lender = result;
      add(result);
    }
    const int64_t experts = design.experts, inner = design.mlp_width;
    attributes["sigmoid"] = layer % 2;
    add(experts != 0
            ? node(Op::Experts, {normed(), matrix(experts, width), matrix(experts * inner, width),
                                 matrix(experts * inner, width), matrix(experts * width, inner), list(experts, 0)})
            : node(Op::GatedMlp, {normed(), matrix(inner, width), matrix(inner, width), matrix(width, inner)}));
    if (!design.per_layer) continue;
    attributes["first"] = 6 * layer;
    const ValueId own = node(
        Op::PerLayerInput, {x, embedded, layer_rows, matrix(6, width), matrix(6, width), list(6, 1), matrix(width, 6)});
    x = graph.add_node(Op::Add, "node", {x, own}, {{"layer_scale", 0.5}});
  }
  if (design.per_layer) attributes["softcap"] = 2;
  if (design.doubled) x = node(Op::Add, {x, x});
  node(Op::Linear, {normed(), matrix(kVocabulary, width), extra(kVocabulary, 0)});
  return graph;
}

inline Tokens random_tokens(size_t count, unsigned seed) {
  std::mt19937 random(seed);
  Tokens tokens(count);
  for (int32_t& token : tokens) token = static_cast<int32_t>(random() % kVocabulary);
  return tokens;
}

inline Floats expected_rows(const Graph& graph, const Tokens& tokens, int64_t first = 0) {
  const Floats all = run_reference(graph, tokens).to_floats();
  return {all.begin() + first * graph.width(graph.output()), all.end()};
}

}  // namespace hexcast::cpu
