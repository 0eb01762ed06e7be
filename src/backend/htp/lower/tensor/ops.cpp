// How each op is spelled in QNN. One that has no row here is rewritten into those that do, or left to the CPU.
#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <cmath>

#include "backend/htp/lower/tensor/trust.h"
#include "backend/htp/lower/tensor/writer.h"
#include "graph/indexing.h"

namespace hexcast::htp::tensor {
namespace {

using abi::Type;
using Scalar = QnnOp::Scalar;
using param::list, param::real, param::table, param::truth, param::whole;

int64_t last_axis(const Writer& w) { return rank_of(w.input(0).shape) - 1; }

TensorId plain(Writer& w, QnnOpType type) {
  std::vector<TensorId> inputs;
  for (size_t i = 0; i < w.node().inputs.size(); ++i) inputs.push_back(w.read(i));
  return w.emit({type}, inputs);
}

// The result keeps the encoding of the first input.
TensorId move(Writer& w, QnnOp qnn_op, const std::vector<TensorId>& others = {}) {
  std::vector<TensorId> inputs{w.read(0)};
  inputs.insert(inputs.end(), others.begin(), others.end());
  return w.emit(std::move(qnn_op), inputs, w.output().shape, w.encoding(inputs[0]));
}

TensorId arithmetic(Writer& w, QnnOpType type) {
  if (w.input(0).dtype != w.input(1).dtype) throw Obstacle("its inputs are of two types");
  return plain(w, type);
}

TensorId to_unit(Writer& w, QnnOp qnn_op) {
  return w.emit(std::move(qnn_op), {w.read(0)}, w.output().shape,
                w.is_fixed() ? Encoding::unit(w.bits()) : Encoding::half());
}

TensorId sigmoid(Writer& w, QnnOpType type) { return to_unit(w, {type}); }
TensorId softmax(Writer& w, QnnOpType type) { return to_unit(w, {type, {whole("axis", last_axis(w))}}); }
TensorId log_softmax(Writer& w, QnnOpType type) { return w.emit({type, {whole("axis", last_axis(w))}}, {w.read(0)}); }

TensorId tanh(Writer& w, QnnOpType type) {
  const int32_t middle = w.is_fixed() ? 1 << (w.bits() - 1) : 0;
  const Encoding result = w.is_fixed() ? Encoding{w.bits(), 1 / static_cast<float>(middle), -middle} : Encoding::half();
  return w.emit({type}, {w.read(0)}, w.output().shape, result);
}

TensorId softplus(Writer& w, QnnOpType type) {
  constexpr int64_t kSoftplus = 7;
  return w.emit({type, {whole("operation", kSoftplus)}}, {w.read(0)});
}

TensorId elu(Writer& w, QnnOpType type) {
  return w.emit({type, {real("alpha", w.node().number("alpha"))}}, {w.read(0)});
}

TensorId clip_to(Writer& w, float low, float high) {
  if (low == 0 && high >= kLargestHalf) return w.emit({QnnOpType::Relu}, {w.read(0)});
  high = std::min(high, kLargestHalf);
  low = std::min(std::max(low, -kLargestHalf), high);
  return w.emit({QnnOpType::ReluMinMax, {real("min_value", low), real("max_value", high)}}, {w.read(0)});
}

TensorId clip(Writer& w, QnnOpType /*type*/) {
  const Attributes& attributes = w.node().attributes;
  return clip_to(w, static_cast<float>(attribute_or(attributes, "low", -kLargestHalf)),
                 static_cast<float>(attribute_or(attributes, "high", kLargestHalf)));
}

// In fixed point its grid is its range. With more bits than the model's own, only the clipping is left.
TensorId snap(Writer& w, QnnOpType /*type*/) {
  if (w.is_fixed()) return w.read(0, w.natural(w.output()));
  const float scale = w.node().number("scale");
  return clip_to(w, scale * w.node().number("low"), scale * w.node().number("high"));
}

TensorId cast(Writer& w, QnnOpType /*type*/) {
  if (w.output().dtype == DType::Bool) {
    const TensorId x = w.read(0);
    return w.emit({QnnOpType::ElementWiseNotEqual},
                  {x, w.constant(Tensor(DType::F32, {1}, std::vector{0.F}), w.encoding(x))});
  }
  if (!w.is_fixed() || w.input(0).dtype != DType::Bool || w.output().dtype != DType::F32) {
    return w.convert(w.read(0), w.natural(w.output()));
  }
  const auto number = [&](float value) {
    return w.constant(Tensor(DType::F32, {1}, std::vector{value}), w.natural(w.output()));
  };
  return w.emit({QnnOpType::ElementWiseSelect}, {w.read(0), number(1), number(0)});
}

TensorId prelu(Writer& w, QnnOpType type) {
  if (w.input(0).shape != w.output().shape) throw Obstacle("its slopes are larger than its input");
  if (!w.is_fixed() || element_count(w.input(1).shape) == 1) return plain(w, type);
  return w.emit({type}, {w.read(0), w.read(1, Encoding::covering(w.natural(w.input(1)).range(), 8))});
}

TensorId where(Writer& w, QnnOpType type) {
  const Encoding result = w.natural(w.output());
  return w.emit({type}, {w.read(0), w.read(1, result), w.read(2, result)});
}

Window image_window(const Writer& w) {
  Window window(w.node().attributes);
  if (window.kernel.size() != 2) throw Obstacle("the NPU takes images of two dimensions");
  if (std::ranges::min(window.pads) < 0) throw Obstacle("a pad is negative");
  return window;
}

QnnOp::List pad_amount(const Writer& w, const Window& window) {
  const auto after = [&](size_t axis) {
    return std::max<int64_t>(0, window.overhang(axis, w.input(0).shape[axis + 1]));
  };
  return table("pad_amount", {window.pads, {after(0), after(1)}});
}

Shape filter_shape(const Writer& w, const Window& window) {
  const Shape& rows = w.input(1).shape;
  return {window.kernel[0], window.kernel[1], rows[1] / element_count(window.kernel), rows[0]};
}

TensorId convolve(Writer& w, QnnOp qnn_op, TensorId x, const Shape& filter_dims, const Shape& shape) {
  const TensorId filter = w.filter(1, filter_dims);
  return w.emit(std::move(qnn_op), {x, filter, w.bias(2, x, filter)}, shape, w.natural(w.output()));
}

TensorId conv(Writer& w, QnnOpType type) {
  const Window window = image_window(w);
  const int64_t groups = w.node().integer("groups");
  const bool is_depthwise = groups > 1 && groups == w.input(0).shape.back() && groups == w.output().shape.back();
  QnnOp qnn_op{is_depthwise ? QnnOpType::DepthWiseConv2d : type};
  if (!is_depthwise) qnn_op.scalars = {whole("group", groups)};
  qnn_op.lists = {list("stride", window.strides), list("dilation", window.dilations), pad_amount(w, window)};
  return convolve(w, qnn_op, w.read(0), filter_shape(w, window), w.output().shape);
}

TensorId conv_transpose(Writer& w, QnnOpType type) {
  const Window window = image_window(w);
  if (window.dilations != Shape{1, 1}) throw Obstacle("the NPU has no dilated transposed convolution");
  const int64_t groups = w.node().integer("groups");
  if (groups != 1 && (groups != w.input(0).shape.back() || groups != w.output().shape.back()))
    throw Obstacle("it has too many groups to work out one by one");
  Shape after, extra;
  for (size_t axis = 0; axis < 2; ++axis) {
    const int64_t cut = (w.input(0).shape[axis + 1] - 1) * window.strides[axis] + window.kernel[axis] -
                        window.pads[axis] - window.size[axis];
    after.push_back(std::max<int64_t>(cut, 0));
    extra.push_back(std::max<int64_t>(-cut, 0));
  }
  QnnOp qnn_op{type, {whole("group", groups)}};
  qnn_op.lists = {list("stride", window.strides), table("pad_amount", {window.pads, after}),
                  list("output_padding", extra)};
  return convolve(w, qnn_op, w.read(0), filter_shape(w, window), w.output().shape);
}

TensorId linear(Writer& w, QnnOpType /*type*/) {
  Shape image = w.input(0).shape;
  if (w.variant.linear == TensorVariant::kFullyConnectedLinear && !w.is_fixed()) {
    const int64_t rows = element_count(image) / image.back();
    const TensorId x = w.reshape(w.read(0), {rows, image.back()});
    const TensorId weights = w.read(1);
    return w.reshape(w.emit({QnnOpType::FullyConnected}, {x, weights, w.bias(2, x, weights)},
                            {rows, w.output().shape.back()}, Encoding::half()),
                     w.output().shape);
  }
  if (image.size() != 4) image = {1, 1, element_count(image) / image.back(), image.back()};
  Shape result = image;
  result.back() = w.output().shape.back();
  const TensorId x = w.reshape(w.read(0), image);
  return w.reshape(convolve(w, pointwise_conv(), x, {1, 1, image.back(), result.back()}, result), w.output().shape);
}

// The width of a second operand in fixed point: 16 bits against 16 came with v73.
int operand_bits(const Writer& w) { return w.soc.arch >= 73 ? w.bits() : 8; }

TensorId matmul(Writer& w, QnnOpType type) {
  const TensorId a = w.read(0);
  const bool is_centred = w.is_fixed() && w.bits() == 16;
  const TensorId b = is_centred
                         ? w.read(1, Encoding::symmetric(w.natural(w.input(1)).range().magnitude(), operand_bits(w)))
                         : w.read(1);
  return w.emit({type, {truth("transpose_in1", w.node().flag("transposed"))}}, {a, b});
}

TensorId pool(Writer& w, QnnOpType type) {
  const Window window = image_window(w);
  if (window.dilations != Shape{1, 1}) throw Obstacle("the NPU has no dilated pool");
  QnnOp qnn_op{type};
  qnn_op.lists = {list("filter_size", window.kernel), list("stride", window.strides), pad_amount(w, window)};
  if (w.node().op == Op::MaxPool) return move(w, qnn_op);
  qnn_op.scalars = {truth("count_pad_for_edges", true)};
  return w.emit(qnn_op, {w.read(0)});
}

// The bias is counted in 32 bits, in steps of x's times the gain's, so a small x needs a coarser gain.
Encoding gain_encoding(const Writer& w, const Value& gains, TensorId x) {
  float magnitude = w.natural(gains).range().magnitude();
  if (w.node().op != Op::RmsNorm) {
    const float room = std::ldexp(w.encoding(x).scale, 31 - operand_bits(w));
    magnitude = std::max(magnitude, w.natural(w.input(2)).range().magnitude() / room);
  }
  return Encoding::symmetric(magnitude, operand_bits(w));
}

TensorId norm(Writer& w, QnnOpType type) {
  const int64_t width = w.output().shape.back();
  Value gains{.shape = {width}};
  gains.constant.values = w.node().inputs[1] != kAbsent ? w.input(1).constant.values
                                                        : Tensor(DType::F32, {width}, std::vector<float>(width, 1));
  const TensorId x = w.read(0);
  const TensorId gain = w.constant(gains.constant.values, w.is_fixed() ? gain_encoding(w, gains, x) : Encoding::half());
  QnnOp qnn_op{type, {real("epsilon", w.node().number("epsilon"))}};
  if (w.node().op != Op::GroupNorm) {
    qnn_op.lists = {list("axes", {last_axis(w)})};
  } else if (w.node().integer("groups") == width) {
    qnn_op.type = QnnOpType::InstanceNorm;
  } else {
    qnn_op.scalars.push_back(whole("group", w.node().integer("groups")));
  }
  if (w.node().op == Op::RmsNorm) return w.emit(qnn_op, {x, gain});
  return w.emit(qnn_op, {x, gain, w.bias(2, x, gain)});
}

TensorId reduce(Writer& w, QnnOpType type) {
  const QnnOp qnn_op{type, {truth("keep_dims", true)}, {list("axes", w.node().list("axes"))}};
  return w.node().op == Op::ReduceMax || w.node().op == Op::ReduceMin ? move(w, qnn_op) : w.emit(qnn_op, {w.read(0)});
}

TensorId arg(Writer& w, QnnOpType type) {
  if (w.node().flag("last")) throw Obstacle("the NPU finds only the first of equal values");
  return w.emit({type, {whole("axis", w.node().integer("axis")), truth("keep_dims", true)}}, {w.read(0)});
}

TensorId top_k(Writer& w, QnnOpType type) {
  const TensorId x = w.read(0);
  const TensorId indices = w.emit({type, {whole("k", w.node().integer("count"))}}, {x});
  w.add_result(indices, w.output().shape, w.encoding(x));
  return indices;
}

TensorId cum_sum(Writer& w, QnnOpType type) {
  const std::vector scalars{whole("axis", w.node().integer("axis")), truth("exclusive", false),
                            truth("reverse", false)};
  return w.emit({type, scalars}, {w.read(0)});
}

TensorId reshape(Writer& w, QnnOpType /*type*/) { return w.reshape(w.read(0), w.output().shape); }
TensorId transpose(Writer& w, QnnOpType type) { return move(w, {type, {}, {list("perm", w.node().list("order"))}}); }

TensorId slice(Writer& w, QnnOpType type) {
  const Shape& starts = w.node().list("starts");
  const Shape& steps = w.node().list("steps");
  if (std::ranges::min(steps) <= 0) throw Obstacle("the NPU does not slice backward");
  Shape ends;
  for (size_t axis = 0; axis < starts.size(); ++axis)
    ends.push_back(starts[axis] + (w.output().shape[axis] - 1) * steps[axis] + 1);
  return move(w, {type, {}, {table("ranges", {starts, ends, steps}, Type::I32)}});
}

TensorId expand(Writer& w, QnnOpType type) {
  Shape multiples = w.output().shape;
  std::ranges::transform(multiples, w.input(0).shape, multiples.begin(), std::divides());
  return move(w, {type, {}, {list("multiples", multiples)}});
}

TensorId concat(Writer& w, QnnOpType type) {
  std::vector<TensorId> parts;
  for (size_t i = 0; i < w.node().inputs.size(); ++i) parts.push_back(w.read(i, w.natural(w.output())));
  return w.emit({type, {whole("axis", w.node().integer("axis"))}}, parts);
}

TensorId pad(Writer& w, QnnOpType type) {
  constexpr int64_t kConstant = 0, kReflect = 2;
  const std::string& mode = w.node().word("mode");
  if (!w.input(1).is_constant()) throw Obstacle("its value is not a constant");
  const Encoding result = w.natural(w.output());
  QnnOp qnn_op{type, {whole("scheme", mode == "constant" ? kConstant : kReflect)}};
  qnn_op.lists = {table("pad_amount", {w.node().list("before"), w.node().list("after")})};
  if (mode == "constant") {
    const float value = std::clamp(w.input(1).constant.to_floats()[0], -kLargestHalf, kLargestHalf);
    const int64_t stored = to_port(w.input(1).constant.values, result.port("", "its value", {})).to_integers()[0];
    qnn_op.scalars.push_back(result == Encoding::half()
                                 ? real("pad_constant_value", value)
                                 : Scalar{"pad_constant_value", Type::I32, static_cast<uint32_t>(stored)});
  }
  return w.emit(qnn_op, {w.read(0, result)});
}

TensorId gather(Writer& w, QnnOpType type) {
  const Type kind = w.node().op == Op::Gather ? Type::I32 : Type::U32;
  return move(w, {type, {{"axis", kind, static_cast<uint32_t>(w.node().integer("axis"))}}}, {w.read(1)});
}

TensorId gather_nd(Writer& w, QnnOpType type) {
  return move(w, {type, {whole("batch_dims", w.node().integer("batch_axes"))}}, {w.read(1)});
}

TensorId scatter(Writer& w, QnnOpType type) {
  const std::string& reduction = w.node().word("reduction");
  if (reduction != "none" && reduction != "add" && reduction != "mul")
    throw Obstacle("the NPU does not scatter by " + reduction);
  QnnOp qnn_op{type, {whole("reduction", reduction == "none" ? 0 : reduction == "add" ? 1 : 2)}};
  if (w.node().op == Op::ScatterElements) qnn_op.scalars.push_back(whole("axis", w.node().integer("axis")));
  const Encoding result = w.natural(w.output());
  return w.emit(qnn_op, {w.read(0, result), w.read(1), w.read(2, result)});
}

TensorId resize(Writer& w, QnnOpType /*type*/) {
  const Node& node = w.node();
  const std::vector scalars{truth("align_corners", node.flag("align_corners")),
                            truth("half_pixel_centers", node.flag("half_pixel"))};
  return move(w,
              {node.word("mode") == "nearest" ? QnnOpType::ResizeNearestNeighbor : QnnOpType::ResizeBilinear, scalars});
}

TensorId grid_sample(Writer& w, QnnOpType type) {
  const std::string& mode = w.node().word("mode");
  const std::string& padding = w.node().word("padding");
  if (mode == "cubic") throw Obstacle("the NPU has no cubic sampling");
  const std::vector scalars{truth("align_corners", w.node().flag("align_corners")),
                            whole("mode", mode == "linear" ? 0 : 1),
                            whole("padding_mode", padding == "zeros"    ? 0
                                                  : padding == "border" ? 1
                                                                        : 2)};
  return w.emit({type, scalars}, {w.read(0), w.read(1)});
}

TensorId roi_align(Writer& w, QnnOpType type) {
  const Node& node = w.node();
  if (node.flag("max") || node.integer("samples") == 0)
    throw Obstacle("the NPU takes only the mean of a given number of samples");
  const auto samples = static_cast<uint32_t>(node.integer("samples"));
  const auto ratio = std::bit_cast<uint32_t>(1 / node.number("scale"));
  QnnOp qnn_op{type,
               {{"num_samples_y", Type::I32, samples},
                {"num_samples_x", Type::I32, samples},
                truth("aligned", node.flag("half_pixel"))}};
  qnn_op.lists = {{"img_size_ratio", {ratio, ratio}, {2}, Type::F32}};
  return w.emit(qnn_op, {w.read(0), w.read(1), w.read(2)});
}

// What an op's data may be held in.
enum Takes : uint8_t { kHalves = 1, kFixed8 = 2, kFixed16 = 4, kIntegers = 8, kTruths = 16 };
constexpr uint8_t kReals = kHalves | kFixed8 | kFixed16, kNumbers = kReals | kIntegers, kAll = kNumbers | kTruths;

struct Lowering {
  Op op;
  QnnOpType type;
  uint8_t takes;
  TensorId (*write)(Writer&, QnnOpType type) = plain;
};

// clang-format off
constexpr auto kLowerings = std::to_array<Lowering>({
    {Op::Abs, QnnOpType::ElementWiseAbs, kNumbers},
    {Op::Neg, QnnOpType::ElementWiseNeg, kReals},
    {Op::Sign, QnnOpType::ElementWiseSign, kHalves},
    {Op::Ceil, QnnOpType::ElementWiseCeil, kReals},
    {Op::Floor, QnnOpType::ElementWiseFloor, kReals},
    {Op::Round, QnnOpType::ElementWiseRound, kHalves},
    {Op::Exp, QnnOpType::ElementWiseExp, kReals},
    {Op::Log, QnnOpType::ElementWiseLog, kHalves | kFixed8},  // in 16 bits its results are wrong
    {Op::Sqrt, QnnOpType::ElementWiseSquareRoot, kReals},
    {Op::Sin, QnnOpType::ElementWiseSin, kReals},
    {Op::Cos, QnnOpType::ElementWiseCos, kReals},
    {Op::Asin, QnnOpType::ElementWiseAsin, kReals},
    {Op::Atan, QnnOpType::ElementWiseAtan, kReals},
    {Op::Not, QnnOpType::ElementWiseNot, kTruths},
    {Op::Sigmoid, QnnOpType::Sigmoid, kReals, sigmoid},
    {Op::Tanh, QnnOpType::Tanh, kReals, tanh},
    {Op::Softplus, QnnOpType::ElementWiseNeuron, kReals, softplus},
    {Op::HardSwish, QnnOpType::HardSwish, kReals},
    {Op::Gelu, QnnOpType::Gelu, kReals},
    {Op::Elu, QnnOpType::Elu, kReals, elu},
    {Op::Clip, QnnOpType::ReluMinMax, kReals, clip},
    {Op::Snap, QnnOpType::ReluMinMax, kReals, snap},
    {Op::Cast, QnnOpType::Cast, kAll, cast},

    {Op::Add, QnnOpType::ElementWiseAdd, kNumbers, arithmetic},
    {Op::Sub, QnnOpType::ElementWiseSubtract, kNumbers, arithmetic},
    {Op::Mul, QnnOpType::ElementWiseMultiply, kNumbers, arithmetic},
    {Op::Div, QnnOpType::ElementWiseDivide, kReals, arithmetic},
    {Op::Pow, QnnOpType::ElementWisePower, kReals, arithmetic},
    {Op::Min, QnnOpType::ElementWiseMinimum, kNumbers, arithmetic},
    {Op::Max, QnnOpType::ElementWiseMaximum, kNumbers, arithmetic},
    {Op::PRelu, QnnOpType::Prelu, kReals, prelu},
    {Op::Equal, QnnOpType::ElementWiseEqual, kNumbers, arithmetic},
    {Op::Less, QnnOpType::ElementWiseLess, kNumbers, arithmetic},
    {Op::LessOrEqual, QnnOpType::ElementWiseLessEqual, kNumbers, arithmetic},
    {Op::And, QnnOpType::ElementWiseAnd, kTruths},
    {Op::Or, QnnOpType::ElementWiseOr, kTruths},
    {Op::Xor, QnnOpType::ElementWiseXor, kTruths},
    {Op::Where, QnnOpType::ElementWiseSelect, kNumbers, where},

    {Op::Linear, QnnOpType::Conv2d, kReals, linear},
    {Op::MatMul, QnnOpType::MatMul, kReals, matmul},
    {Op::Conv, QnnOpType::Conv2d, kReals, conv},
    {Op::ConvTranspose, QnnOpType::TransposeConv2d, kReals, conv_transpose},
    {Op::MaxPool, QnnOpType::PoolMax2d, kReals, pool},
    {Op::AveragePool, QnnOpType::PoolAvg2d, kReals, pool},
    {Op::RmsNorm, QnnOpType::RmsNorm, kReals, norm},
    {Op::LayerNorm, QnnOpType::LayerNorm, kReals, norm},
    {Op::GroupNorm, QnnOpType::GroupNorm, kReals, norm},
    {Op::Softmax, QnnOpType::Softmax, kReals, softmax},
    {Op::LogSoftmax, QnnOpType::LogSoftmax, kReals, log_softmax},

    {Op::ReduceSum, QnnOpType::ReduceSum, kNumbers, reduce},
    {Op::ReduceMean, QnnOpType::ReduceMean, kReals, reduce},
    {Op::ReduceMax, QnnOpType::ReduceMax, kNumbers, reduce},
    {Op::ReduceMin, QnnOpType::ReduceMin, kReals, reduce},
    {Op::ArgMax, QnnOpType::Argmax, kReals, arg},
    {Op::ArgMin, QnnOpType::Argmin, kReals, arg},
    {Op::TopK, QnnOpType::TopK, kReals, top_k},
    {Op::CumSum, QnnOpType::CumulativeSum, kNumbers & ~kFixed8, cum_sum},  // in 8 bits its results are wrong

    {Op::Reshape, QnnOpType::Reshape, kAll, reshape},
    {Op::Transpose, QnnOpType::Transpose, kAll, transpose},
    {Op::Slice, QnnOpType::StridedSlice, kAll, slice},
    {Op::Expand, QnnOpType::Tile, kAll, expand},
    {Op::Concat, QnnOpType::Concat, kAll, concat},
    {Op::Pad, QnnOpType::Pad, kNumbers, pad},
    {Op::Gather, QnnOpType::Gather, kNumbers, gather},
    {Op::GatherElements, QnnOpType::GatherElements, kNumbers, gather},
    {Op::GatherND, QnnOpType::GatherNd, kNumbers, gather_nd},
    {Op::ScatterElements, QnnOpType::ScatterElements, kNumbers, scatter},
    {Op::ScatterND, QnnOpType::ScatterNd, kNumbers, scatter},

    {Op::Resize, QnnOpType::ResizeBilinear, kReals, resize},
    {Op::GridSample, QnnOpType::GridSample, kReals, grid_sample},
    {Op::RoiAlign, QnnOpType::RoiAlign, kHalves, roi_align},
});
// clang-format on

}  // namespace

void write_node(Writer& writer, const Node& node) {
  const auto* row = std::ranges::find(kLowerings, node.op, &Lowering::op);
  if (row == kLowerings.end()) throw Obstacle("the NPU has no such op");
  const DType dtype = writer.graph.value(node.inputs[node.op == Op::Where ? 1 : 0]).dtype;
  if (!is_float(dtype) && (row->takes & (dtype == DType::Bool ? kTruths : kIntegers)) == 0) {
    throw Obstacle(fmt::format("the NPU has no such op for {}", dtype == DType::Bool ? "truth values" : "integers"));
  }
  // Between integers and fixed point, a cast would keep what is stored and not the number that it stands for.
  const auto is_whole = [](DType type) { return working_type(type) == DType::I64; };
  const bool casts_wholes = node.op == Op::Cast && (is_whole(dtype) || is_whole(writer.graph.value(node.output).dtype));
  const Precision precision = writer.variant.precision_of(node.name);
  writer.begin(node, !casts_wholes && (row->takes & (precision == Precision::Fixed8 ? kFixed8 : kFixed16)) != 0 &&
                         is_trusted_in_fixed_point(writer.graph, node, precision));
  writer.end(row->write(writer, row->type));
}

}  // namespace hexcast::htp::tensor
