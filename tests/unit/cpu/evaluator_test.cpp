// The Evaluator's fast steps against the references, on random graphs.
#include "backend/cpu/tensor/evaluator.h"

#include <gmock/gmock.h>

#include <cfloat>

#include "backend/cpu/tensor/planner.h"
#include "base/error.h"
#include "cpu/support.h"
#include "graph/builder.h"
#include "graph/indexing.h"

namespace hexcast::cpu {
namespace {

const Floats kWild{NAN, INFINITY, -INFINITY, 0.F};

// Gives a test a graph to write, with a tensor for each of its inputs.
class Steps : public testing::TestWithParam<TensorKernelChoice> {
 protected:
  void SetUp() override {
    if (!GetParam().supported()) GTEST_SKIP() << "this CPU cannot run " << GetParam().name;
  }

  int64_t between(int64_t low, int64_t high) { return low + static_cast<int64_t>(random() % (high - low + 1)); }
  bool maybe() { return between(0, 1) == 1; }
  template <class T>
  T one_of(std::initializer_list<T> choices) {
    return choices.begin()[between(0, std::ssize(choices) - 1)];
  }
  Shape any_shape(int64_t rank, int64_t last) {
    Shape shape(rank);
    for (int64_t& dim : shape) dim = between(1, 4);
    if (rank > 0) shape[maybe() ? rank - 1 : between(0, rank - 1)] = between(1, last);
    return shape;
  }
  // One that broadcasts to `shape`.
  Shape narrower(Shape shape) {
    for (int64_t& dim : shape) dim = between(0, 2) == 0 ? 1 : dim;
    return shape;
  }

  ValueId input(const Tensor& tensor) {
    inputs.push_back(tensor);
    return graph.input("input" + std::to_string(inputs.size()), tensor.shape(), tensor.dtype());
  }
  ValueId input(const Shape& shape, float deviation = 1) {
    Floats values = random_floats(random, element_count(shape), deviation);
    for (int i = 0; i < wild_values; ++i) values[random() % values.size()] = kWild[random() % kWild.size()];
    return input(Tensor(DType::F32, shape, values));
  }
  ValueId constant(const Shape& shape) { return graph.floats(shape, random_floats(random, element_count(shape))); }
  ValueId matrix(int64_t rows, int64_t columns) {
    return graph.constant(random_matrix(random, one_of({DType::F32, DType::I8}), rows, columns));
  }
  // An input that may be read through a Transpose.
  ValueId strided(const Shape& shape) {
    Shape order = identity_order(rank_of(shape));
    if (maybe()) std::ranges::shuffle(order, random);
    return graph.transpose(input(permuted(shape, order)), inverse_order(order));
  }

  ValueId relu(ValueId x) { return graph.add(Op::Clip, {x}, {{"low", 0}}); }
  // Some of the nodes that a step may take on.
  ValueId ending(ValueId x) {
    if (maybe()) x = graph.add(Op::Add, {strided(maybe() ? graph.shape(x) : narrower(graph.shape(x))), x});
    if (maybe()) x = relu(x);
    if (between(0, 5) == 0) graph.graph().add_output("inner", x);
    if (between(0, 3) == 0) x = graph.add(Op::Gelu, {x});
    if (between(0, 3) == 0) x = graph.add(Op::Mul, {x, graph.add(Op::Sigmoid, {x})});
    return x;
  }

  // Makes `image` large enough for it.
  Attributes any_window(Shape& image) {
    Shape kernel, strides, dilations, pads, size;
    for (size_t axis = 1; axis + 1 < image.size(); ++axis) {
      kernel.push_back(between(1, image.size() > 4 ? 2 : 3));
      strides.push_back(one_of({1, 1, 2, 3}));
      dilations.push_back(one_of({1, 1, 2}));
      pads.push_back(between(-1, 3));
      image[axis] = between(1, axis + 2 == image.size() ? 14 : 4);
      size.push_back(std::max<int64_t>(1, image[axis] / strides.back() + between(-2, 1)));
    }
    return Window(kernel, strides, dilations, pads, size).attributes();
  }
  Shape any_image(int64_t channels) {
    Shape image(one_of({3, 4, 4, 5}), between(1, 2));
    image.back() = channels;
    return image;
  }

  std::vector<Tensor> run(int threads, ValueObserver observer = {}) {
    ThreadPool pool(threads);
    Program program = make_program(graph.graph(), pool, *GetParam().kernels, std::move(observer));
    // The second run meets what the first has left in every buffer.
    if (threads == 1) program.run(inputs);
    return program.run(inputs);
  }

  void expect_near(const std::vector<Tensor>& results, const std::vector<Tensor>& wanted) const {
    ASSERT_EQ(results.size(), wanted.size());
    for (size_t i = 0; i < wanted.size(); ++i) {
      ASSERT_EQ(results[i].shape(), wanted[i].shape());
      ASSERT_EQ(results[i].dtype(), wanted[i].dtype());
      const Floats ours = results[i].to_floats(), theirs = wanted[i].to_floats();
      for (size_t at = 0; at < ours.size(); ++at) {
        const float a = ours[at], b = theirs[at];
        const bool near = std::isfinite(b) ? std::abs(a - b) <= tolerance + 1e-4F * std::abs(b)
                                           : a == b || (std::isnan(a) && std::isnan(b));
        ASSERT_TRUE(near) << a << " for " << b << " at " << at << " of " << to_string(wanted[i].shape());
      }
    }
  }

  // Fused, on more threads, and observed. Then starts a new graph.
  void check(ValueId result) {
    graph.graph().add_output("result", result);
    std::string nodes;
    for (const Node& node : graph.graph().nodes()) {
      nodes += std::string(info_of(node.op).name) + to_string(graph.shape(node.inputs[0])) +
               to_string(node.attributes) + "\n";
    }
    SCOPED_TRACE(nodes);
    const std::vector<Tensor> wanted = run_reference(graph.graph(), inputs), alone = run(1), shared = run(3);
    expect_near(alone, wanted);
    for (size_t i = 0; i < alone.size(); ++i) {
      const auto same = [](float a, float b) { return a == b || (std::isnan(a) && std::isnan(b)); };
      EXPECT_TRUE(std::ranges::equal(alone[i].to_floats(), shared[i].to_floats(), same));
    }
    if (between(0, 3) == 0) expect_near(run(2, [](ValueId, std::span<float>) {}), wanted);
    graph = {};
    inputs.clear();
  }

  // Every third graph gets NaNs and infinities.
  template <class Write>
  void check_many(int count, const Write& write) {
    for (int i = 0; i < count && !HasFailure(); ++i) {
      wild_values = i % 3 == 2 ? 2 : 0;
      check(write());
    }
  }

  std::mt19937 random{7};
  Builder graph;
  std::vector<Tensor> inputs;
  int wild_values = 0;
  float tolerance = 3e-5F;
};

INSTANTIATE_TEST_SUITE_P(, Steps, testing::ValuesIn(tensor_kernel_table().begin(), tensor_kernel_table().end()),
                         [](const auto& row) { return row.param.name; });

TEST_P(Steps, UnaryOpsKeepTheirRelativePrecision) {
  tolerance = 1e-7F;
  Floats values{NAN, INFINITY, -INFINITY, 0, FLT_MAX, -FLT_MAX, 88.5F, 89, -100, 1e-20F};
  for (int i = -400; i <= 400; ++i) values.push_back(static_cast<float>(i * std::abs(i)) / 16000);
  const auto check_op = [&](Op op, const Attributes& attributes = {}) {
    check(graph.add(op, {input(Tensor(DType::F32, {std::ssize(values)}, values))}, attributes));
  };
  for (const Op op : {Op::Abs, Op::Neg, Op::Exp, Op::Sqrt, Op::Erf, Op::Sigmoid, Op::HardSwish, Op::Tanh, Op::Gelu}) {
    check_op(op);
  }
  check_op(Op::Round);
  check_op(Op::Gelu, {{"tanh", 1}});
  check_op(Op::Clip, {{"low", -1}, {"high", 6}});
  check_op(Op::Clip, {{"low", 2}, {"high", 1}});
  check_op(Op::Snap, {{"scale", 0.05}, {"low", -128}, {"high", 127}});
}

TEST_P(Steps, AnIntegerLinearIsWithinAThousandthOfItsLargestResult) {
  ThreadPool pool(2);
  for (int round = 0; round < 18; ++round, graph = {}, inputs.clear()) {
    const int64_t columns = one_of({2, 34, 512, 514, 1100}), outputs = between(1, 100);
    const int64_t rows = columns < 100 || round < 3 ? between(1, 300) : between(1, 14);
    const ValueId bias = maybe() ? constant({outputs}) : kAbsent;
    const DType dtype = std::array{DType::F32, DType::I8, DType::I4}[round % 3];
    const ValueId x = input({rows, columns}), weight = graph.constant(random_matrix(random, dtype, outputs, columns));
    graph.graph().add_output("result", ending(graph.add(Op::Linear, {x, weight, bias})));
    const std::vector<Tensor> wanted = run_reference(graph.graph(), inputs);
    tolerance = 1e-3F;
    for (const float value : wanted.back().to_floats()) tolerance = std::max(tolerance, 1e-3F * std::abs(value));
    const auto weights = std::make_shared<PackedWeights>(CpuPrecision::Int16);
    // The second program finds the weights packed.
    for (int use = 0; use < 2; ++use)
      expect_near(make_program(graph.graph(), pool, *GetParam().kernels, {}, weights).run(inputs), wanted);
  }
}

TEST_P(Steps, FloatWeightsAtEightBitsLeaveFortyDecibelsOrSo) {
  ThreadPool pool(2);
  for (int round = 0; round < 8; ++round, graph = {}, inputs.clear()) {
    const int64_t columns = one_of({33, 64, 513}), outputs = between(20, 100), rows = one_of({1, 5, 70});
    const ValueId x = input({rows, columns});
    graph.graph().add_output("result", graph.add(Op::Linear, {x, matrix(outputs, columns), constant({outputs})}));
    const Floats wanted = run_reference(graph.graph(), inputs).back().to_floats();
    const auto weights = std::make_shared<PackedWeights>(CpuPrecision::Int8);
    const Floats found =
        make_program(graph.graph(), pool, *GetParam().kernels, {}, weights).run(inputs).back().to_floats();
    double signal = 0, noise = 0;
    for (size_t i = 0; i < wanted.size(); ++i) {
      signal += wanted[i] * wanted[i];
      noise += (wanted[i] - found[i]) * (wanted[i] - found[i]);
    }
    EXPECT_LT(noise, 3e-4 * signal);
  }
}

TEST_P(Steps, BinaryOpsBroadcast) {
  check_many(60, [&] {
    const Shape shape = any_shape(between(0, 4), 40);
    const Op op = one_of({Op::Add, Op::Sub, Op::Mul, Op::Div, Op::Min, Op::Max, Op::PRelu, Op::Pow, Op::Where});
    const ValueId a = strided(narrower(shape));
    if (op == Op::Pow) return graph.with(op, a, between(2, 3));
    const ValueId b = maybe() ? strided(narrower(shape)) : constant(narrower(shape));
    if (op == Op::Where) return graph.add(op, {graph.with(Op::Less, input(narrower(shape)), 0), a, b});
    return ending(graph.add(op, {a, b}));
  });
  check(relu(graph.add(Op::Mul, {input({3, 9000}), strided({3, 9000})})));
}

TEST_P(Steps, MovesInAnyOrder) {
  check_many(100, [&] {
    ValueId x = input(any_shape(between(1, 4), 24));
    for (int i = 0; i < 4; ++i) {
      Shape shape = graph.shape(x), order = identity_order(rank_of(shape));
      const int64_t axis = between(0, rank_of(shape) - 1), extent = shape[axis];
      switch (between(0, 5)) {
        case 0:
          std::ranges::shuffle(order, random);
          x = graph.transpose(x, order);
          break;
        case 1:
          std::ranges::shuffle(shape, random);
          x = graph.reshape(x, maybe() ? shape : Shape{extent, 1, -1});
          break;
        case 2:
          x = maybe() ? graph.slice(x, axis, extent - 1, (extent + 1) / 2, -2)
                      : graph.slice(x, axis, extent / 2, between(1, extent - extent / 2));
          break;
        case 3:
          std::ranges::replace(shape, 1, 2);
          x = graph.expand(x, shape);
          break;
        case 4:
          shape[axis] = between(1, 2);
          x = graph.concat({x, strided(shape), x}, axis);
          break;
        default:
          x = graph.add(Op::Gather, {x, input(Tensor(DType::I64, {2}, Shape{between(-extent, -1), extent - 1}))},
                        {{"axis", axis}});
      }
    }
    return x;
  });
  check(graph.transpose(input({70, 2, 150}), {2, 1, 0}));
}

TEST_P(Steps, Pad) {
  check_many(40, [&] {
    const Shape shape = any_shape(between(1, 3), 12);
    Shape before(shape.size()), after(shape.size());
    for (size_t i = 0; i < shape.size(); ++i) before[i] = between(0, 2), after[i] = between(0, 1);
    return graph.add(Op::Pad, {strided(shape), input(Shape{})},
                     {{"before", before}, {"after", after}, {"mode", one_of({"constant", "edge", "reflect", "wrap"})}});
  });
}

TEST_P(Steps, GatherReadsAQuantizedTableAndRefusesAWildIndex) {
  const Weight table = random_matrix(random, DType::I8, 9, 20);
  const Floats rows = table.to_floats();
  const ValueId index = input(Tensor(DType::I64, {}, Shape{-2}));
  graph.graph().add_output("row", graph.add(Op::Gather, {graph.constant(table), index}, {{"axis", 0}}));
  EXPECT_EQ(run(1)[0].to_floats(), Floats(rows.begin() + 140, rows.begin() + 160));
  inputs[0] = Tensor(DType::I64, {}, Shape{9});
  EXPECT_THAT([&] { run(1); }, testing::ThrowsMessage<Error>(testing::HasSubstr("the index 9 is out of range")));
}

TEST_P(Steps, NormsAndSoftmax) {
  check_many(40, [&] {
    Shape shape = any_shape(between(2, 4), 40);
    const Op op = one_of({Op::LayerNorm, Op::RmsNorm, Op::GroupNorm, Op::Softmax});
    const int64_t groups = between(1, 3), width = shape.back() *= groups;
    const ValueId x = strided(shape);
    if (op == Op::Softmax) return graph.add(op, {x});
    if (op == Op::RmsNorm) return graph.add(op, {x, maybe() ? constant({width}) : kAbsent}, {{"epsilon", 1e-3}});
    return ending(graph.add(op, {x, constant({width}), constant({width})}, {{"epsilon", 1e-3}, {"groups", groups}}));
  });
  wild_values = 0;
  check(graph.add(Op::Softmax, {input({10, 2100}, 30)}));
  check(
      graph.add(Op::GroupNorm, {input({1, 300, 64}), constant({64}), constant({64})}, {{"epsilon", 0}, {"groups", 4}}));
}

TEST_P(Steps, Reductions) {
  check_many(60, [&] {
    const Shape shape = any_shape(between(1, 4), 300);
    Shape axes = identity_order(rank_of(shape));
    std::erase_if(axes, [&](int64_t) { return maybe(); });
    const Op op = one_of({Op::ReduceSum, Op::ReduceMean, Op::ReduceMax, Op::ReduceMin});
    return graph.add(op, {strided(shape)}, {{"axes", axes}});
  });
}

TEST_P(Steps, Linear) {
  const auto linear = [&](int64_t rows, int64_t depth, int64_t outputs) {
    const ValueId x = strided({rows, depth});
    return ending(graph.add(Op::Linear, {x, matrix(outputs, depth), maybe() ? constant({outputs}) : kAbsent}));
  };
  check_many(24, [&] { return linear(between(1, 14), between(1, maybe() ? 20 : 300), between(1, 140)); });
  check(linear(280, 30, 70));
}

TEST_P(Steps, MatMul) {
  check_many(30, [&] {
    const Shape batch = any_shape(between(0, 2), 3);
    const int64_t depth = between(1, 20), columns = between(1, 70);
    const bool transposed = maybe();
    Shape a = narrower(batch), b = narrower(batch);
    a.insert(a.end(), {between(1, 9), depth});
    b.insert(b.end(), {transposed ? columns : depth, transposed ? depth : columns});
    const ValueId left = strided(a), right = maybe() ? strided(b) : constant(b);
    return ending(graph.add(Op::MatMul, {left, right}, {{"transposed", transposed}}));
  });
}

TEST_P(Steps, Attention) {
  check_many(18, [&] {
    const int64_t batch = between(1, 2), heads = between(1, 2), queries = one_of({1, 7, 53}),
                  cells = one_of({1, 9, 70});
    const int64_t depth = between(1, 10), width = between(1, 20);
    const Shape mask_shape = narrower({batch, heads, queries, cells});
    Floats mask(element_count(mask_shape));
    for (float& value : mask) value = one_of({0.F, 0.5F, -FLT_MAX, -INFINITY});
    const std::vector ids{strided({batch, heads, queries, depth}), strided({batch, heads, cells, depth}),
                          strided({batch, heads, cells, width}),
                          between(0, 3) > 0 ? input(Tensor(DType::F32, mask_shape, mask)) : kAbsent};
    const ValueId y = graph.add(Op::Attention, ids, {{"scale", 0.3}});
    return maybe() ? y : graph.reshape(graph.transpose(y, {0, 2, 1, 3}), {batch, queries, -1});
  });
}

TEST_P(Steps, Convolutions) {
  check_many(72, [&] {
    const bool depthwise = between(0, 2) == 0;
    const int64_t groups = depthwise ? one_of({3, 20, 70}) : between(1, 3);
    const int64_t depth = depthwise ? 1 : between(1, 6), outputs = groups * (depthwise ? 1 : between(1, 20));
    Shape image = any_image(groups * depth);
    Attributes attributes = any_window(image);
    attributes["groups"] = groups;
    const int64_t columns = element_count(Window(attributes).kernel) * depth;
    const ValueId x = strided(image);
    const ValueId filter = wild_values == 0 && maybe() ? input({outputs, columns}) : matrix(outputs, columns);
    const Op op = one_of({Op::Conv, Op::Conv, Op::ConvTranspose});
    return ending(graph.add(op, {x, filter, maybe() ? constant({outputs}) : kAbsent}, attributes));
  });
}

TEST_P(Steps, AnInfiniteWeightDoesNotMeetThePads) {
  Attributes attributes = Window({2}, {1}, {1}, {1}, {3}).attributes();
  attributes["groups"] = 1;
  check(graph.add(Op::Conv, {input({1, 3, 2}), graph.floats({1, 4}, {INFINITY, 1, 2, 3})}, attributes));
}

TEST_P(Steps, ConvolutionsByWinogradsTiles) {
  tolerance = 1e-4F;
  // Small tiles and large ones, in one band and in several, with and without a NaN to send it the direct way.
  for (const auto& [batch, side, wild] : {std::tuple{1, 11, 0}, {2, 9, 3}, {1, 22, 0}, {2, 21, 0}, {1, 27, 3}}) {
    wild_values = wild;
    const int64_t channels = between(16, 19), outputs = between(16, 19), pad = between(0, 1);
    Attributes attributes = Window({3, 3}, {1, 1}, {1, 1}, {pad, 1}, {side, side + 1}).attributes();
    attributes["groups"] = 1;
    const ValueId x = input({batch, side + 2 - 2 * pad, side + 1, channels});
    check(ending(graph.add(Op::Conv, {x, matrix(outputs, 9 * channels), constant({outputs})}, attributes)));
  }
}

TEST_P(Steps, Pools) {
  check_many(48, [&] {
    Shape image = any_image(one_of({1, 5, 20, 70}));
    Attributes attributes = any_window(image);
    const Op op = one_of({Op::MaxPool, Op::AveragePool});
    if (op == Op::AveragePool && maybe()) attributes["counted_pads"] = Shape(image.size() - 2, between(0, 2));
    return graph.add(op, {strided(image)}, attributes);
  });
}

TEST_P(Steps, BuffersLastAsLongAsTheyAreRead) {
  check_many(20, [&] {
    const ValueId weight = matrix(6, 6);
    std::vector values{input({6, 6})};
    const auto earlier = [&] { return values[random() % values.size()]; };
    for (int i = 0; i < 25; ++i) {
      const ValueId x = maybe() ? values.back() : earlier();
      const int64_t choice = between(0, 5);
      values.push_back(choice == 0   ? graph.add(Op::Linear, {x, weight})
                       : choice == 1 ? graph.add(Op::Add, {x, earlier()})
                       : choice == 2 ? graph.transpose(x, {1, 0})
                       : choice == 3 ? graph.add(Op::Tanh, {x})
                       : choice == 4 ? graph.add(Op::Sin, {x})
                                     : graph.graph().add_node(Op::Cast, "same bytes", {x},
                                                              {{"to", std::string(name_of(DType::F32))}}));
    }
    for (int i = 0; i < 3; ++i) graph.graph().add_output("earlier", earlier());
    return values.back();
  });
}

TEST_P(Steps, OutputsMayBeInputsConstantsEmptyOrTwice) {
  check(input({2, 3}));
  check(constant({4}));
  check(relu(input({0, 3})));
  const ValueId twice = relu(input({5}));
  graph.graph().add_output("once", twice);
  check(twice);
}

TEST(Evaluator, AnObserverChangesOneValueAndNoOther) {
  Builder graph;
  const ValueId x = graph.input("x", {2}, DType::F32);
  const ValueId negated = graph.add(Op::Neg, {x}), reshaped = graph.reshape(negated, {1, 2});
  const ValueId floored = graph.add(Op::Floor, {reshaped}), sum = graph.add(Op::Add, {floored, negated});
  graph.graph().add_output("sum", sum);
  std::vector<ValueId> seen;
  ThreadPool threads(1);
  Evaluator evaluator(graph.graph(), threads, [&](ValueId id, std::span<float> values) {
    seen.push_back(id);
    if (id == reshaped) values[0] = 10;
    if (id == floored) values[1] = 20;
  });
  const std::vector<Tensor> first = evaluator.run({Tensor(DType::F32, {2}, Floats{1, 2})});
  EXPECT_EQ(seen, (std::vector{negated, reshaped, floored, sum}));
  EXPECT_EQ(evaluator.run({Tensor(DType::F32, {2}, Floats{3, 4})})[0].to_floats(), (Floats{7, 16}));
  EXPECT_EQ(first[0].to_floats(), (Floats{9, 18}));
}

}  // namespace
}  // namespace hexcast::cpu
