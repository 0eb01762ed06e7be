#include "graph/expand.h"

#include <cfloat>
#include <cmath>
#include <map>

#include "base/error.h"
#include "graph/blocks.h"

namespace hexcast {
ValueId Expansion::with_rope(ValueId heads, ValueId table) {
  const Node& angles = decoder_.producer(table);
  const std::vector<float> frequencies = decoder_.weight(angles, 1)->to_floats();
  const auto half = std::ssize(frequencies);
  const auto [tables, is_new] = rope_tables_.try_emplace(angles.output);
  if (is_new) {
    std::vector<float> cosines, sines;
    for (int64_t i = 0; i < length * 2 * half; ++i) {
      const int64_t position = i / (2 * half);
      const double angle = static_cast<double>(position) * frequencies[i % half];
      cosines.push_back(static_cast<float>(std::cos(angle)));
      sines.push_back(static_cast<float>(i % (2 * half) < half ? -std::sin(angle) : std::sin(angle)));
    }
    tables->second = {builder.floats({length, 2 * half}, cosines), builder.floats({length, 2 * half}, sines)};
  }
  return apply_rope(builder, heads, tables->second.first, tables->second.second);
}

ValueId apply_rope(Builder& builder, ValueId heads, ValueId cosines, ValueId sines) {
  const int64_t half = builder.shape(heads).back() / 2;
  const ValueId swapped = builder.concat({builder.slice(heads, 3, half, half), builder.slice(heads, 3, 0, half)}, 3);
  const ValueId straight = builder.add(Op::Mul, {heads, cosines});
  return builder.add(Op::Add, {straight, builder.add(Op::Mul, {swapped, sines})});
}

ValueId Expansion::mask(int64_t window) {
  if (masks_.contains(window)) return masks_.at(window);
  ValueId seen = builder.reshape(is_token_, {1, 1, 1, length});
  if (sight_ == Sight::Causal || window < length) {
    std::vector<uint8_t> near;
    for (int64_t i = 0; i < length * length; ++i) {
      const int64_t back = i / length - i % length;
      near.push_back(std::abs(back) < window && (back >= 0 || sight_ == Sight::Bidirectional) ? 1 : 0);
    }
    seen = builder.add(Op::And, {seen, builder.constant(Tensor(DType::Bool, {1, 1, length, length}, std::move(near)))});
  }
  return masks_[window] = builder.add(Op::Where, {seen, builder.scalar(0), builder.scalar(-FLT_MAX)});
}

ValueId expand_gated_mlp(Expansion& expansion, const Node& node, const std::vector<ValueId>& in) {
  Builder& b = expansion.builder;
  const ValueId gate = b.add(Op::Linear, {in[mlp::X], in[mlp::Gate]});
  const ValueId active = activation_of(node.attributes) == Activation::Silu
                             ? b.add(Op::Mul, {gate, b.add(Op::Sigmoid, {gate})})
                             : b.add(Op::Gelu, {gate}, {{"tanh", 1}});
  const ValueId up = b.add(Op::Linear, {in[mlp::X], in[mlp::Up]});
  return b.add(Op::Linear, {b.add(Op::Mul, {active, up}), in[mlp::Down]});
}

ValueId expand_attention(Expansion& expansion, const Node& node, const std::vector<ValueId>& in) {
  Builder& b = expansion.builder;
  using namespace attention;
  const HeadLayout layout(node.attributes);
  const auto project = [&](Input matrix, Input bias, int64_t heads) {
    return split_heads(b, b.add(Op::Linear, {in[X], in[matrix], in[bias]}), heads);
  };
  const auto place = [&](ValueId heads, Input gain) {
    if (in[gain] != kAbsent) heads = b.add(Op::RmsNorm, {heads, in[gain]}, {{"epsilon", node.number("epsilon")}});
    return node.inputs[Angles] == kAbsent ? heads : expansion.with_rope(heads, node.inputs[Angles]);
  };
  const auto for_each_query = [&](ValueId heads) {
    if (layout.heads == layout.kv_heads) return heads;
    const ValueId column = b.reshape(heads, {1, layout.kv_heads, 1, expansion.length, layout.head_size});
    const ValueId copies =
        b.expand(column, {1, layout.kv_heads, layout.heads / layout.kv_heads, expansion.length, layout.head_size});
    return b.reshape(copies, {1, layout.heads, expansion.length, layout.head_size});
  };
  const ValueId q = place(project(Q, QBias, layout.heads), QGain);
  if (node.inputs[Source] == kAbsent) {
    const ValueId k = for_each_query(place(project(K, KBias, layout.kv_heads), KGain));
    ValueId v = project(V, VBias, layout.kv_heads);
    if (node.flag("value_norm")) v = b.add(Op::RmsNorm, {v}, {{"epsilon", node.number("epsilon")}});
    expansion.keys_and_values[node.output] = {k, for_each_query(v)};
  }
  const auto [k, v] = expansion.keys_and_values.at(node.inputs[Source] == kAbsent ? node.output : node.inputs[Source]);
  ValueId context = join_heads(b, b.add(Op::Attention, {q, k, v, expansion.mask(window_of(node.attributes))},
                                        {{"scale", node.number("score_scale")}}));
  if (in[Gate] != kAbsent)
    context = b.add(Op::Mul, {context, b.add(Op::Sigmoid, {b.add(Op::Linear, {in[X], in[Gate]})})});
  return b.add(Op::Linear, {context, in[Out], in[OutBias]});
}

// Padding must follow the text, since each token reads the rows before it.
ValueId expand_short_conv(Expansion& expansion, const Node& /*node*/, const std::vector<ValueId>& in) {
  using namespace short_conv;
  Builder& b = expansion.builder;
  const auto project = [&](Input matrix) { return b.add(Op::Linear, {in[X], in[matrix]}); };
  const ValueId inner_gate = project(B);
  const ValueId gated = b.add(Op::Mul, {inner_gate, project(V)});
  const int64_t width = b.shape(gated).back(), taps = b.shape(in[Taps]).back() / width;
  const ValueId padded = b.concat({b.expand(b.scalar(0), {1, taps - 1, width}), gated}, 1);
  ValueId sum = kAbsent;
  for (int64_t tap = 0; tap < taps; ++tap) {
    const ValueId rows = b.slice(padded, 1, tap, expansion.length);
    const ValueId term = b.add(Op::Mul, {rows, b.slice(in[Taps], 0, tap * width, width)});
    sum = sum == kAbsent ? term : b.add(Op::Add, {sum, term});
  }
  return b.add(Op::Linear, {b.add(Op::Mul, {sum, project(C)}), in[Out]});
}

ValueId expand_decoder(Builder& builder, const Graph& decoder, ValueId tokens, ValueId is_token, Sight sight) {
  Expansion expansion(builder, decoder, is_token, sight);
  std::map<ValueId, ValueId> written;
  const auto operand = [&](ValueId id) {
    if (written.contains(id)) return written.at(id);
    if (id == kAbsent || !decoder.value(id).is_constant()) return kAbsent;
    builder.name_after(decoder.value(id).name);
    return written[id] = builder.constant(decoder.value(id).constant);
  };
  ValueId last = kAbsent;
  for (const Node& node : std::span(decoder.nodes()).first(decoder.nodes().size() - 1)) {
    if (node.op == Op::RotaryAngles) continue;
    std::vector<ValueId> in;
    for (const ValueId id : node.inputs) in.push_back(operand(id));
    builder.name_after(node.name);
    const BlockInfo* block = find_block(node);
    if ((block != nullptr && block->expand == nullptr) || scale_of_sum(node.attributes) != 1)
      throw Error(node.name + " is of a kind that no text encoder has", "use this model to generate text");
    last = written[node.output] = block != nullptr           ? block->expand(expansion, node, in)
                                  : node.op == Op::Embedding ? builder.add(Op::Gather, {in[1], tokens}, {{"axis", 0}})
                                                             : builder.add(node.op, in, node.attributes);
  }
  return last;
}

ValueId split_heads(Builder& builder, ValueId x, int64_t heads) {
  return builder.transpose(builder.reshape(x, {1, builder.shape(x)[1], heads, -1}), {0, 2, 1, 3});
}

ValueId join_heads(Builder& builder, ValueId x) {
  return builder.reshape(builder.transpose(x, {0, 2, 1, 3}), {1, builder.shape(x)[2], -1});
}

}  // namespace hexcast
