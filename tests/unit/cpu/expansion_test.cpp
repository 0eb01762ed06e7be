#include <gmock/gmock.h>

#include "backend/cpu/decoder/cpu_decoder.h"
#include "backend/cpu/tensor/evaluator.h"
#include "cpu/random_model.h"
#include "graph/expand.h"

namespace hexcast::cpu {
namespace {

TEST(Expansion, AnEncodersBlockComputesInPlainOpsWhatItDoesFused) {
  constexpr int64_t kLength = 9;
  for (const Design& design : {Design{}, Design{.layers = 3, .window = 4}, Design{.taps = 3}, Design{.is_gated = true},
                               Design{.borrows = true}}) {
    Graph decoder = make_graph(design);
    const ValueId table = decoder.nodes().front().inputs[1];
    decoder.replace_constant(table, {decoder.value(table).constant.values.cast(DType::F32)});
    Builder builder;
    const ValueId ids = builder.input("tokens", {1, kLength}, DType::I64);
    const ValueId is_token = builder.constant(Tensor(DType::Bool, {1, kLength}, std::vector<uint8_t>(kLength, 1)));
    const ValueId normed = expand_decoder(builder, decoder, ids, is_token, Sight::Causal);
    const auto head = [&](size_t input) { return builder.constant(*decoder.weight(decoder.nodes().back(), input)); };
    builder.graph().add_output("logits", builder.add(Op::Linear, {normed, head(1), head(2)}));

    const Tokens tokens = random_tokens(kLength, 1);
    ThreadPool threads(1);
    const Tensor input(DType::I64, {1, kLength}, std::vector<int64_t>(tokens.begin(), tokens.end()));
    CellPool pool(kLength);
    std::vector<Row> rows;
    for (int32_t i = 0; i < kLength; ++i) rows.push_back({tokens[i], i, 0, true, pool.claim(0, i)});
    Floats fused(kLength * kVocabulary);
    make_decoder(decoder, threads, {.arithmetic = Arithmetic::Float, .cells = kLength})->forward(rows, pool, fused);
    EXPECT_THAT(Evaluator(pruned(builder.graph()), threads).run({input}).front().to_floats(),
                testing::Pointwise(testing::FloatNear(1e-4F), fused));
  }
}

}  // namespace
}  // namespace hexcast::cpu
