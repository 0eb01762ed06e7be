#include "cases.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "graph/builder.h"
#include "graph/indexing.h"

namespace hexcast::sweep {
namespace {

struct Operand {
  Shape shape;
  DType dtype = DType::F32;
  std::function<double(Random&, double magnitude, int64_t index)> number;
  bool is_constant = false;

  [[nodiscard]] Tensor draw(Random& random, double magnitude) const {
    std::vector<double> numbers(element_count(shape));
    for (int64_t i = 0; i < std::ssize(numbers); ++i) numbers[i] = number(random, magnitude, i);
    const Tensor exact(DType::F64, shape, std::move(numbers));
    // Numbers that fp16 holds, where it has room, so that ties and roundings fall alike everywhere.
    const bool fits = dtype == DType::F32 && magnitude > 1e-4 && magnitude < 1e4;
    return fits ? exact.cast(DType::F16).cast(dtype) : exact.cast(dtype);
  }
};

double about_one(Random& random) { return 0.2 + 1.8 * random.uniform(); }
double either_sign(Random& random) { return random.uniform() < 0.5 ? -about_one(random) : about_one(random); }

// One in sixteen is zero.
Operand reals(Shape shape) {
  return {std::move(shape), DType::F32,
          [](Random& random, double size, int64_t i) { return i % 16 == 5 ? 0 : size * either_sign(random); }};
}

Operand positives(Shape shape) {
  return {std::move(shape), DType::F32,
          [](Random& random, double size, int64_t /*i*/) { return size * about_one(random); }};
}

Operand unscaled(Shape shape, double size = 1) {
  return {std::move(shape), DType::F32,
          [size](Random& random, double /*size*/, int64_t /*i*/) { return size * either_sign(random); }};
}

Operand constant(Operand operand) {
  operand.is_constant = true;
  return operand;
}

Operand weights(Shape shape) { return constant(unscaled(shape, 1 / std::sqrt(static_cast<double>(shape.back())))); }

Operand number(double value, DType dtype = DType::F32) {
  return {{}, dtype, [value](Random& /*random*/, double /*size*/, int64_t /*i*/) { return value; }, true};
}

Operand integers(Shape shape, int64_t most) {
  return {std::move(shape), DType::I64,
          [most](Random& random, double /*size*/, int64_t /*i*/) { return static_cast<double>(random.below(most)); }};
}

// All different, from both ends of the axis.
Operand indices(Shape shape, int64_t extent) {
  return {std::move(shape), DType::I64, [extent](Random& /*random*/, double /*size*/, int64_t i) {
            return static_cast<double>(i % 2 == 0 ? extent - 1 - i / 2 : i / 2);
          }};
}

Operand truths(Shape shape) {
  return {std::move(shape), DType::Bool,
          [](Random& random, double /*size*/, int64_t /*i*/) { return static_cast<double>(random.below(2)); }};
}

// The largest and the least stand clear of the others, near the end.
Operand ranked(int64_t length) {
  return {{1, length}, DType::F32, [length](Random& random, double size, int64_t i) {
            const auto place = static_cast<double>(length - i);
            return size * (place <= 6 ? (i % 2 == 0 ? 1 : -1) * (2 - place / 8) : random.uniform() - 0.5);
          }};
}

Attributes window(const Shape& image, const Shape& kernel, const Shape& strides, const Shape& dilations,
                  const Shape& before, const Shape& after) {
  Shape size(2);
  for (size_t i = 0; i < 2; ++i)
    size[i] = (image[i + 1] + before[i] + after[i] - (kernel[i] - 1) * dilations[i] - 1) / strides[i] + 1;
  return Window(kernel, strides, dilations, before, size).attributes();
}

class Cases {
 public:
  std::vector<Case> all() && {
    elementwise();
    whole_numbers();
    products();
    rows();
    moves();
    samplers();
    is_scaled_ = false;
    for (const int64_t length : {500, 2047, 2049, 65535, 65536, 65537}) {
      is_quick_ = length == 65537 || length == 500;
      long_axes(length);
    }
    padded_convolutions();
    return std::move(cases_);
  }

 private:
  void add(Op op, const std::vector<Operand>& operands, const Attributes& attributes = {}, const std::string& note = "",
           std::optional<Op> then = {}) {
    Case made{.name = fmt::format("{}{}{}", info_of(op).name, note.empty() ? "" : " ", note),
              .is_scaled = is_scaled_,
              .is_quick = is_quick_};
    Builder builder;
    Random random(cases_.size());
    std::vector<ValueId> inputs;
    for (const Operand& operand : operands) {
      builder.name_after(fmt::format("operand{}", inputs.size()));
      inputs.push_back(operand.is_constant
                           ? builder.constant(operand.draw(random, 1))
                           : builder.input(fmt::format("x{}", inputs.size()), operand.shape, operand.dtype));
      if (!operand.is_constant)
        made.inputs.emplace_back([operand](Random& own, double size) { return operand.draw(own, size); });
    }
    builder.name_after("y");
    const ValueId result = builder.add(op, inputs, attributes);
    builder.graph().add_output("y", then ? builder.add(*then, {result}) : result);
    made.graph = builder.graph();
    cases_.push_back(std::move(made));
  }

  void elementwise() {
    using enum Op;
    const Shape shape{4, 64};
    for (const Op op : {Abs, Neg, Sign, Ceil, Floor, Round, Exp,  Erf,  Sigmoid, Softplus, HardSwish,
                        Sin, Cos, Tan,  Asin, Acos,  Atan,  Sinh, Cosh, Tanh,    Gelu})
      add(op, {reals(shape)});
    for (const Op op : {Log, Sqrt}) add(op, {positives(shape)});
    add(Elu, {reals(shape)}, {{"alpha", 1}});
    add(Clip, {reals(shape)}, {{"low", 0}}, "at 0");
    add(Clip, {reals(shape)}, {{"low", 0.5}, {"high", 6}}, "above 0");
    add(Snap, {reals(shape)}, {{"scale", 1.0 / 64}, {"low", -128}, {"high", 127}});
    for (const Op op : {Add, Sub, Mul, Min, Max, Less, LessOrEqual, Equal}) add(op, {reals(shape), reals(shape)});
    add(Div, {reals(shape), positives(shape)});
    add(Div, {unscaled(shape), positives(shape)}, {}, "of 1");
    for (const double divisor : {1e-6, 3.0, 3e4, 1e7})
      add(Div, {reals(shape), number(divisor)}, {}, fmt::format("by {}", divisor));
    for (const double power : {-2.0, -0.5, 0.3, 1.5, 7.5})
      add(Pow, {positives(shape), number(power)}, {}, fmt::format("to {}", power));
    for (const int power : {5, 12}) add(Pow, {reals(shape), number(power)}, {}, fmt::format("to {}", power));
    add(Pow, {number(10), reals(shape)}, {}, "of 10");
    add(Mod, {positives(shape), number(0.5)});
    add(PRelu, {reals(shape), constant(unscaled({64}, 0.2))});
    add(Where, {truths(shape), reals(shape), reals(shape)});
  }

  void whole_numbers() {
    using enum Op;
    const Shape shape{4, 64};
    is_scaled_ = false;
    for (const Op op : {And, Or, Xor}) add(op, {truths(shape), truths(shape)});
    add(Not, {truths(shape)});
    add(Cast, {truths(shape)}, {{"to", "F32"}}, "of truths");
    add(Cast, {integers(shape, 2048)}, {{"to", "F32"}}, "of integers");
    for (const Op op : {Add, Sub, Min, Max, Less, Equal})
      add(op, {integers(shape, 1 << 23), integers(shape, 1 << 23)}, {}, "of integers");
    add(Mul, {integers(shape, 1 << 12), integers(shape, 1 << 12)}, {}, "of integers");
    add(ReduceSum, {integers(shape, 1 << 18)}, {{"axes", Shape{1}}}, "of integers");
    add(CumSum, {integers({1, 4096}, 1 << 12)}, {{"axis", 1}}, "of integers");
    is_scaled_ = true;
  }

  void convolution(const Shape& image, int64_t groups, Attributes attributes, const std::string& note) {
    const int64_t taps = element_count(list_attribute(attributes, "kernel"));
    attributes["groups"] = groups;
    add(Op::Conv, {reals(image), weights({8, taps * image[3] / groups})}, attributes, note);
  }

  void products() {
    const Shape image{1, 9, 10, 8};
    add(Op::Linear, {reals({4, 64}), weights({32, 64})});
    Operand fading = weights({32, 64});
    fading.number = [](Random& random, double /*size*/, int64_t i) {
      return std::ldexp(either_sign(random), -static_cast<int>(i / 64));
    };
    add(Op::Linear, {reals({4, 64}), fading}, {}, "with rows of next to nothing");
    // QNN fuses these.
    for (const Op op :
         {Op::Tanh, Op::Sigmoid, Op::Gelu, Op::HardSwish, Op::Softplus, Op::Exp, Op::Abs, Op::Neg, Op::Softmax}) {
      for (const Shape& shape : {Shape{16, 32}, Shape{1, 32}, Shape{1, 5, 7, 32}}) {
        add(Op::Linear, {reals(shape), weights({32, 32})}, {},
            fmt::format("of {}, then {}", to_string(shape), info_of(op).name), op);
      }
    }
    add(Op::MatMul, {reals({2, 4, 64}), unscaled({2, 64, 8}, 0.1)});
    add(Op::Attention, {unscaled({1, 2, 6, 8}), unscaled({1, 2, 6, 8}), reals({1, 2, 6, 8})}, {{"scale", 0.3}});
    convolution(image, 1, window(image, {3, 3}, {2, 1}, {1, 1}, {1, 0}, {2, 1}), "");
    convolution(image, 8, window(image, {3, 3}, {1, 1}, {2, 2}, {2, 2}, {2, 2}), "by depth");
    Attributes spread = Window({3, 3}, {2, 2}, {1, 1}, {1, 1}, {17, 19}).attributes();
    spread["groups"] = 1;
    add(Op::ConvTranspose, {reals(image), weights({4, 72})}, spread);
    for (const Op op : {Op::MaxPool, Op::AveragePool})
      add(op, {reals(image)}, window(image, {3, 3}, {2, 2}, {1, 1}, {1, 1}, {1, 1}));
  }

  void rows() {
    using enum Op;
    const Shape shape{4, 64};
    for (const Op op : {Softmax, LogSoftmax}) add(op, {reals(shape)});
    add(RmsNorm, {reals(shape), constant(positives({64}))}, {{"epsilon", 1e-6}});
    add(LayerNorm, {reals(shape), constant(positives({64})), weights({64})}, {{"epsilon", 1e-5}});
    for (const int groups : {2, 8}) {
      add(GroupNorm, {reals({2, 4, 4, 8}), constant(positives({8})), weights({8})},
          {{"epsilon", 1e-5}, {"groups", groups}}, fmt::format("of {}", groups));
    }
    for (const Op op : {ReduceSum, ReduceMean, ReduceMax, ReduceMin}) {
      add(op, {positives(shape)}, {{"axes", Shape{1}}});
      add(op, {reals({16, 20, 3})}, {{"axes", Shape{2}}}, "of 3");
    }
    add(ReduceProd, {positives({16, 5})}, {{"axes", Shape{1}}});
    add(CumSum, {positives(shape)}, {{"axis", 1}});
  }

  void moves() {
    using enum Op;
    const Shape shape{2, 6, 8};
    add(Reshape, {reals(shape)}, {{"shape", Shape{12, 8}}});
    add(Transpose, {reals(shape)}, {{"order", Shape{2, 0, 1}}});
    add(Slice, {reals(shape)}, {{"starts", Shape{0, 1, 7}}, {"steps", Shape{1, 2, -2}}, {"shape", Shape{2, 3, 4}}});
    add(Expand, {reals({2, 1, 8})}, {{"shape", shape}});
    add(Concat, {reals(shape), reals(shape)}, {{"axis", 2}});
    for (const char* mode : {"constant", "reflect", "edge", "wrap"})
      add(Pad, {reals(shape), number(0)}, {{"before", Shape{0, 1, 2}}, {"after", Shape{0, 2, 1}}, {"mode", mode}},
          mode);
    add(GatherND, {reals({6, 8}), indices({3, 1}, 6)}, {{"batch_axes", 0}});
    add(ScatterND, {reals({6, 8}), indices({3, 1}, 6), reals({3, 8})}, {{"reduction", "none"}});
  }

  void samplers() {
    const Shape image{1, 9, 10, 4};
    for (const char* mode : {"nearest", "linear"})
      add(Op::Resize, {reals(image)}, {{"size", Shape{18, 20}}, {"mode", mode}, {"half_pixel", 1}}, mode);
    add(Op::GridSample, {reals(image), unscaled({1, 5, 6, 2}, 0.5)}, {{"mode", "linear"}, {"padding", "zeros"}});
    const Operand boxes{{2, 4}, DType::F32, [](Random& random, double /*size*/, int64_t i) {
                          return (i % 4 < 2 ? 0 : 5) + about_one(random);
                        }};
    add(Op::RoiAlign, {reals(image), boxes, integers({2}, 1)}, {{"size", Shape{3, 3}}, {"scale", 1}, {"samples", 2}});
  }

  void long_axes(int64_t length) {
    using enum Op;
    const std::string note = fmt::format("along {}", length);
    const Shape row{1, length};
    for (const Op op : {ArgMax, ArgMin}) add(op, {ranked(length)}, {{"axis", 1}}, note);
    add(TopK, {ranked(length)}, {{"count", 3}}, note);
    add(Gather, {reals(row), indices({40}, length)}, {{"axis", 1}}, note);
    add(Gather, {reals({length, 4}), indices({40}, length)}, {{"axis", 0}}, note + " rows");
    add(GatherElements, {reals(row), indices({1, 40}, length)}, {{"axis", 1}}, note);
    add(GatherND, {reals({length, 2}), indices({40, 1}, length)}, {{"batch_axes", 0}}, note);
    add(ScatterElements, {unscaled(row, 0.01), indices({1, 40}, length), reals({1, 40})},
        {{"axis", 1}, {"reduction", "none"}}, note);
    add(ScatterND, {unscaled({length, 2}, 0.01), indices({40, 1}, length), reals({40, 2})}, {{"reduction", "none"}},
        note);
    add(CumSum, {unscaled(row, 0.1)}, {{"axis", 1}}, note);
    for (const Op op : {ReduceMean, ReduceMax}) add(op, {positives(row)}, {{"axes", Shape{1}}}, note);
    for (const Op op : {Softmax, LogSoftmax}) add(op, {unscaled(row, 4)}, {}, note);
    add(RmsNorm, {reals(row), constant(positives({length}))}, {{"epsilon", 1e-6}}, note);
    add(Slice, {reals(row)}, {{"starts", Shape{0, length - 9}}, {"steps", Shape{1, 1}}, {"shape", Shape{1, 8}}}, note);
  }

  void padded_convolutions() {
    Random random(1);
    for (int index = 0; index < 120; ++index) {
      is_quick_ = index < 16;
      const int64_t length = index % 4 == 3 ? 20 + random.below(80) : 8 * (1 + random.below(16));
      const int64_t taps = 2 + random.below(9), dilation = 1 + random.below(10), reach = (taps - 1) * dilation;
      const int64_t before = index % 3 == 0 ? reach / 2 : random.below(reach + 1), stride = index % 5 == 4 ? 2 : 1;
      const Shape image{index % 7 == 6 ? 2 : 1, index % 8 == 5 ? 2 : 1, length, 8};
      const int64_t groups = index % 6 == 2 ? 8 : 1;
      const std::string note = fmt::format("of {}, {} taps by {}, pads {} and {}, stride {}, {} groups",
                                           to_string(image), taps, dilation, before, reach - before, stride, groups);
      convolution(image, groups, window(image, {1, taps}, {1, stride}, {1, dilation}, {0, before}, {0, reach - before}),
                  note);
      if (index % 10 != 0) continue;
      const int64_t pad = std::min(length - 1, 2 + random.below(6));
      for (const Op op : {Op::MaxPool, Op::AveragePool})
        add(op, {reals(image)}, window(image, {1, 2 * pad + 1}, {1, 1}, {1, 1}, {0, pad}, {0, pad}),
            fmt::format("of {}, pads {}", to_string(image), pad));
    }
  }

  std::vector<Case> cases_;
  bool is_scaled_ = true;
  bool is_quick_ = true;
};

}  // namespace

std::vector<Case> all_cases() { return Cases().all(); }

}  // namespace hexcast::sweep
