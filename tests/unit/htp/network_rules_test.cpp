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

ValueId random_constant(Builder& b, Random& random, const Shape& shape) {
  std::vector<float> values(element_count(shape));
  for (float& value : values) value = static_cast<float>(random.uniform() - 0.5);
  return b.floats(shape, values);
}

// A strided stem, and attention that blends its shares with fixed ones.
Graph small_vision_transformer() {
  Builder b;
  Random random(3);
  const auto numbers = [&](const Shape& shape) { return random_constant(b, random, shape); };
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
    // The other choices need longer inputs, or change no node.
    const bool is_rewritten = variant.heads != TensorVariant::kBatchedHeads ||
                              variant.blend != TensorVariant::kBlendedProbabilities ||
                              variant.stem != TensorVariant::kPlainStem;
    EXPECT_EQ(formed.nodes().size() != plain, is_rewritten);
  }
  expect_same_function(graph, in_variant(graph, TensorVariant().usual_best()));
}

TEST(NetworkRules, AFoldedLineIsTheSameConvolution) {
  for (uint64_t seed = 0; seed < 12; ++seed) {
    SCOPED_TRACE(seed);
    Builder b;
    Random random(seed);
    const auto taps = static_cast<int64_t>(1 + seed % 4), stride = static_cast<int64_t>(1 + seed % 3);
    const int64_t length = seed % 2 == 0 ? 300 : 264, dilation = seed < 6 ? 1 : 2;
    Attributes window = Window({1, taps}, {1, stride}, {1, dilation}, {0, taps / 2}, {1, length}).attributes();
    window["groups"] = 1;
    const ValueId x = b.input("x", {1, 1, length * stride, 2}, DType::F32);
    const ValueId filter = random_constant(b, random, {3, 2 * taps}), bias = random_constant(b, random, {3});
    b.graph().add_output("y", b.add(Op::Gelu, {b.add(Op::Conv, {x, filter, bias}, window)}));
    const Graph folded = in_variant(b.graph(), {.lines = TensorVariant::kFoldedLines});
    expect_same_function(b.graph(), folded);
    EXPECT_GT(folded.shape(std::ranges::find(folded.nodes(), Op::Gelu, &Node::op)->output)[1], 1);
  }
}

TEST(NetworkRules, TokensInRowsAreTheSameLayer) {
  Builder b;
  Random random(5);
  const auto numbers = [&](const Shape& shape) { return random_constant(b, random, shape); };
  const ValueId x = b.input("x", {1, 512, 4}, DType::F32);
  const ValueId placed = b.add(Op::Add, {b.add(Op::Linear, {x, numbers({4, 4})}), numbers({512, 4})});
  const ValueId normed = b.add(Op::LayerNorm, {placed, numbers({4}), numbers({4})}, {{"epsilon", 1e-5}});
  const ValueId scaled = b.add(Op::Mul, {b.add(Op::Gelu, {normed}), numbers({512, 1})});
  b.graph().add_output("y", b.add(Op::Add, {b.add(Op::Sub, {scaled, numbers({4})}), x}));
  const Graph laid = in_variant(b.graph(), {.token_rows = 16});
  expect_same_function(b.graph(), laid);
  EXPECT_EQ(laid.shape(std::ranges::find(laid.nodes(), Op::Gelu, &Node::op)->output), (Shape{1, 16, 32, 4}));
}

TEST(NetworkRules, AProductWithAPrecisionOfItsOwnKeepsItsName) {
  Builder b;
  Random random(5);
  const ValueId x = b.input("x", {2, 4}, DType::F32);
  b.name_after("product");
  const ValueId product = b.add(Op::Linear, {x, random_constant(b, random, {4, 4})});
  b.name_after("scale");
  b.graph().add_output("y", b.add(Op::Mul, {product, b.scalar(0.5)}));
  const Graph formed = in_variant(b.graph(), {Precision::Fixed16, {{"product", Precision::Fixed16}}});
  EXPECT_EQ(name_in_model(std::ranges::find(formed.nodes(), Op::Linear, &Node::op)->name), "product");
  EXPECT_EQ(in_variant(b.graph(), {Precision::Fixed16}).nodes().size(), 1);
}

TEST(NetworkRules, TilesOfQueriesAreTheSameAttention) {
  const Graph graph = small_vision_transformer();
  const auto softmaxes = [](const Graph& each) { return std::ranges::count(each.nodes(), Op::Softmax, &Node::op); };
  for (const int heads : {TensorVariant::kBatchedHeads, TensorVariant::kProjectedHeads}) {
    const Graph tiled = in_variant(graph, {.heads = heads, .queries = 4});
    expect_same_function(graph, tiled);
    EXPECT_GT(softmaxes(tiled), softmaxes(in_variant(graph, {.heads = heads})));
  }
}

}  // namespace
}  // namespace hexcast::htp::tensor
