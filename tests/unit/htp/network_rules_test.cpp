#include "backend/htp/lower/tensor/rules.h"
#include "graph/random_graph.h"
#include "graph/rewrite/simplify.h"

namespace hexcast::htp::tensor {
namespace {

TEST(NetworkRules, LowerRanksAndKeepTheFunction) {
  for (uint64_t seed = 0; seed < 600 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    const Graph graph = RandomGraph(seed, 7).graph();
    const Graph lowered = Rewriter::rewrite(with_plain_indices(Rewriter::rewrite(graph, {substitute})), {lower_rank});
    expect_same_function(graph, lowered);
    for (const Node& node : lowered.nodes()) {
      if (node.op == Op::Reshape) continue;
      EXPECT_LE(rank_of(lowered.shape(node.output)), node.op == Op::Transpose ? 5 : 4) << info_of(node.op).name;
    }
  }
}

// A strided stem, and attention that blends its shares with fixed ones.
Graph small_vision_transformer() {
  Builder b;
  Random random(3);
  const auto numbers = [&](const Shape& shape) {
    std::vector<float> values(element_count(shape));
    for (float& value : values) value = static_cast<float>(random.uniform() - 0.5);
    return b.floats(shape, values);
  };
  Attributes stem = Window({5, 3}, {2, 2}, {1, 1}, {3, 0}, {3, 2}).attributes();
  stem["groups"] = 1;
  const ValueId x =
      b.reshape(b.add(Op::Conv, {b.input("x", {2, 6, 4, 3}, DType::F32), numbers({8, 45})}, stem), {2, 6, 8});
  const auto heads = [&] {
    return b.transpose(b.reshape(b.add(Op::Linear, {x, numbers({8, 8}), numbers({8})}), {2, 6, 2, 4}), {0, 2, 1, 3});
  };
  const auto joined = [&](ValueId id) { return b.reshape(b.transpose(id, {0, 2, 1, 3}), {2, 6, 8}); };
  const ValueId shares = b.add(Op::Softmax, {b.add(Op::MatMul, {heads(), heads()}, {{"transposed", 1}})});
  const ValueId blend = b.add(Op::Add, {b.add(Op::Mul, {shares, numbers({2, 1, 1})}), numbers({2, 2, 6, 6})});
  b.graph().add_output("blended", joined(b.add(Op::MatMul, {blend, heads()})));
  b.graph().add_output("masked",
                       joined(b.add(Op::Attention, {heads(), heads(), heads(), numbers({6, 6})}, {{"scale", 0.5}})));
  return simplify(b.graph());
}

TEST(NetworkRules, EveryVariantIsAnotherGraphOfTheSameFunction) {
  const Graph graph = small_vision_transformer();
  const size_t plain = in_variant(graph, {}).nodes().size();
  for (const TensorVariant& variant : neighbours(TensorVariant())) {
    const Graph formed = in_variant(graph, variant);
    expect_same_function(graph, formed);
    EXPECT_EQ(formed.nodes().size() == plain, variant.linear != TensorVariant::kConvLinear);
  }
  expect_same_function(graph, in_variant(graph, TensorVariant().usual_best()));
}

}  // namespace
}  // namespace hexcast::htp::tensor
