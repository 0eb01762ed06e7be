#include "models/encoder/pre_norm_layer.h"

#include <cmath>

#include "graph/expand.h"

namespace hexcast {

ValueId PreNormLayer::normed(const std::string& name, ValueId x) const {
  return weights.layer_norm(builder, part + name, x, epsilon);
}

ValueId PreNormLayer::heads_of(const std::string& name, ValueId x, bool has_bias) const {
  return split_heads(builder, weights.linear(builder, part + name, x, builder.shape(x).back(), has_bias), heads);
}

ValueId PreNormLayer::attend(const std::string& out, std::vector<ValueId> operands, ValueId x) const {
  const auto head_size = static_cast<double>(builder.shape(operands[0]).back());
  builder.name_after(part + out.substr(0, out.find('.')));
  const ValueId context = builder.add(Op::Attention, std::move(operands), {{"scale", 1 / std::sqrt(head_size)}});
  const ValueId branch = weights.linear(builder, part + out, join_heads(builder, context), builder.shape(x).back());
  return builder.add(Op::Add, {branch, x});
}

ValueId PreNormLayer::self_attention(ValueId x) const {
  const ValueId in = normed(names.attention_norm, x);
  return attend(names.out, {heads_of(names.q, in), heads_of(names.k, in, has_key_bias), heads_of(names.v, in)}, x);
}

ValueId PreNormLayer::mlp(ValueId x) const {
  const ValueId inner = weights.linear(builder, part + names.up, normed(names.mlp_norm, x), mlp_width);
  const ValueId active = builder.add(Op::Gelu, {inner}, gelu);
  return builder.add(Op::Add, {weights.linear(builder, part + names.down, active, builder.shape(x).back()), x});
}

Attributes gelu_of(const Settings& config, const std::string& key, const std::string& usual) {
  const std::string name = config.text(key, usual);
  if (name == "gelu") return {};
  if (name == "gelu_new" || name == "gelu_pytorch_tanh") return {{"tanh", 1}};
  throw config.unsupported(key, "use a model with gelu or gelu_pytorch_tanh");
}

}  // namespace hexcast
