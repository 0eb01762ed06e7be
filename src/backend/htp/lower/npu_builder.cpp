#include "backend/htp/lower/npu_builder.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

namespace hexcast::htp {
namespace {

// QNN has no scalars, and a value of too high a rank is only ever reshaped.
Shape npu_shape(const Shape& shape) {
  return shape.empty() || std::ssize(shape) > kHighestRank ? Shape{element_count(shape)} : shape;
}

// Two ways to work out one scale may differ in the last bit.
bool alike(Encoding a, Encoding b) {
  const bool has_same_scale = std::abs(a.scale - b.scale) <= 1e-6F * a.scale;
  b.scale = a.scale;
  return has_same_scale && a == b;
}

}  // namespace

using Kind = NpuTensor::Kind;

void NpuBuilder::enter(std::string_view scope) {
  constexpr size_t kLongest = 80;
  scope_ = scope.substr(0, kLongest);
  std::ranges::replace_if(scope_, [](unsigned char c) { return c <= ' ' || c > '~' || c == '%'; }, '_');
}

TensorId NpuBuilder::add_tensor(NpuTensor tensor) {
  tensor.name = fmt::format("{}.{}", scope_, graph_.tensors.size());
  tensor.shape = npu_shape(tensor.shape);
  graph_.tensors.push_back(std::move(tensor));
  return static_cast<TensorId>(graph_.tensors.size() - 1);
}

TensorId NpuBuilder::emit(QnnOp op, std::vector<TensorId> inputs, const Shape& shape, Encoding result) {
  const TensorId made = add_tensor({.shape = shape, .encoding = result});
  graph_.ops.push_back({std::move(op), graph_.tensor(made).name, std::move(inputs), {made}});
  return made;
}

void NpuBuilder::add_result(TensorId beside, const Shape& shape, Encoding encoding) {
  std::vector<TensorId>& results = graph_.ops.back().outputs;
  results.insert(std::ranges::find(results, beside), add_tensor({.shape = shape, .encoding = encoding}));
}

Port NpuBuilder::describe(TensorId id, const Port& port) {
  NpuTensor& tensor = graph_.tensors[static_cast<size_t>(id)];
  tensor.name = port.name;
  Port described = tensor.encoding.port(port.name, port.role, tensor.shape);
  described.layer = port.layer;
  return described;
}

TensorId NpuBuilder::input(const Port& port, Shape shape, Encoding encoding) {
  const TensorId id = add_tensor({.kind = Kind::Input, .shape = std::move(shape), .encoding = encoding});
  declare_input(id, port);
  return id;
}

void NpuBuilder::declare_input(TensorId id, const Port& port) {
  graph_.description.inputs.push_back(describe(id, port));
  graph_.inputs.push_back(id);
}

void NpuBuilder::output(TensorId id, const Port& port) {
  if (graph_.tensor(id).kind != Kind::Internal) id = emit({QnnOpType::Reshape}, {id}, shape(id), encoding(id));
  graph_.tensors[static_cast<size_t>(id)].kind = Kind::Output;
  graph_.description.outputs.push_back(describe(id, port));
  graph_.outputs.push_back(id);
}

NpuGraph NpuBuilder::finish(CompiledGraph wanted) && {
  wanted.inputs = std::move(graph_.description.inputs);
  wanted.outputs = std::move(graph_.description.outputs);
  graph_.description = std::move(wanted);
  return std::move(graph_);
}

TensorId NpuBuilder::constant(Shape shape, std::vector<float> values, Encoding encoding) {
  return add_tensor(
      {.kind = Kind::Values, .shape = std::move(shape), .encoding = encoding, .values = std::move(values)});
}

TensorId NpuBuilder::conv(TensorId x, Filter filter, std::vector<float> bias, Encoding result) {
  int64_t channels = 0;
  for (FilterRows& rows : filter) {
    channels += rows.count;
    if (owed_.contains(x)) rows.factor = owed_[x];
  }
  Shape y = shape(x);
  std::vector inputs{x, add_tensor({.kind = Kind::Weights, .shape = {1, 1, y.back(), channels}, .filter = filter})};
  if (!bias.empty()) {
    inputs.push_back(add_tensor({.kind = Kind::Bias,
                                 .shape = {channels},
                                 .encoding = encoding(x),
                                 .values = std::move(bias),
                                 .filter = filter}));
  }
  y.back() = channels;
  return emit(pointwise_conv(), std::move(inputs), y, result);
}

TensorId NpuBuilder::depthwise(TensorId x, const Weight& taps, Encoding result) {
  Shape y = shape(x);
  const TensorId filter = add_tensor(
      {.kind = Kind::Weights, .shape = {1, taps.values.columns(), 1, y.back()}, .filter = {{taps, 0, y.back()}}});
  y[2] -= taps.values.columns() - 1;
  return emit({QnnOpType::DepthWiseConv2d, {}, pointwise_conv().lists}, {x, filter}, y, result);
}

TensorId NpuBuilder::greatest(TensorId x, int64_t count) {
  Shape y = shape(x);
  y.back() = count;
  const TensorId indices = emit({QnnOpType::TopK, {param::whole("k", count)}}, {x}, y, Encoding::integer());
  add_result(indices, y, encoding(x));
  return graph_.ops.back().outputs.front();
}

TensorId NpuBuilder::scalar(float value, Encoding encoding) { return constant({1, 1, 1, 1}, {value}, encoding); }

TensorId NpuBuilder::channels(std::vector<float> values) {
  const auto [low, high] = std::ranges::minmax(values);
  const Shape shape{1, 1, 1, std::ssize(values)};
  return constant(shape, std::move(values), Encoding::covering({low, high}));
}

TensorId NpuBuilder::matmul(TensorId a, TensorId b, Encoding result) {
  Shape y = shape(a);
  y.back() = shape(b).back();
  return emit({QnnOpType::MatMul}, {a, b}, y, result);
}

TensorId NpuBuilder::norm(QnnOpType type, TensorId x, std::vector<float> gains, float epsilon, Encoding result) {
  const auto [low, high] = std::ranges::minmax(gains);
  // Eight bits hold a gain that is the same everywhere, and before v73 LayerNorm takes no more.
  const TensorId gain =
      constant({shape(x).back()}, std::move(gains), Encoding::covering({low, high}, low == high ? 8 : 16));
  return emit({type, {param::real("epsilon", epsilon)}, {param::list("axes", {kLastAxis})}}, {x, gain}, shape(x),
              result);
}

TensorId NpuBuilder::softmax(TensorId x, float factor) {
  return emit({QnnOpType::Softmax, {param::whole("axis", kLastAxis), param::real("beta", factor)}}, {x}, shape(x),
              Encoding::unit());
}

TensorId NpuBuilder::reduce_min(TensorId x) {
  Shape y = shape(x);
  y.back() = 1;
  return emit({QnnOpType::ReduceMin, {param::truth("keep_dims", true)}, {param::list("axes", {kLastAxis})}}, {x}, y,
              encoding(x));
}

TensorId NpuBuilder::apply(QnnOpType type, std::vector<TensorId> inputs, Encoding result) {
  Shape y = shape(inputs.front());
  for (const TensorId input : inputs) {
    std::ranges::transform(y, shape(input), y.begin(), [](int64_t a, int64_t b) { return std::max(a, b); });
  }
  return emit({type}, std::move(inputs), y, result);
}

TensorId NpuBuilder::convert(TensorId x, Encoding result) {
  const Encoding held = encoding(x);
  if (alike(held, result)) return x;
  for (auto [done, end] = conversions_.equal_range(x); done != end; ++done) {
    if (encoding(done->second) == result) return done->second;
  }
  const QnnOpType type = !held.holds_reals() || !result.holds_reals() ? QnnOpType::Cast
                         : !held.is_fixed()                           ? QnnOpType::Quantize
                         : result.is_fixed()                          ? QnnOpType::Convert
                                                                      : QnnOpType::Dequantize;
  return conversions_.emplace(x, emit({type}, {x}, shape(x), result))->second;
}

TensorId NpuBuilder::reshape(TensorId x, const Shape& y) {
  return shape(x) == npu_shape(y) ? x : emit({QnnOpType::Reshape}, {x}, y, encoding(x));
}

TensorId NpuBuilder::transpose(TensorId x, const Shape& order) {
  Shape y, long_axes;
  for (const int64_t axis : order) {
    if (y.emplace_back(shape(x)[axis]) > 1) long_axes.push_back(axis);
  }
  if (std::ranges::is_sorted(long_axes)) return reshape(x, y);
  return emit({QnnOpType::Transpose, {}, {param::list("perm", order)}}, {x}, y, encoding(x));
}

TensorId NpuBuilder::concat(std::vector<TensorId> parts, uint32_t axis) {
  const TensorId first = parts.front();
  if (parts.size() == 1) return first;
  Shape y = shape(first);
  y[axis] = 0;
  for (const TensorId part : parts) y[axis] += shape(part)[axis];
  return emit({QnnOpType::Concat, {param::whole("axis", axis)}}, std::move(parts), y, encoding(first));
}

std::vector<TensorId> NpuBuilder::split_at(TensorId x, const Shape& points, uint32_t axis) {
  if (points.empty()) return {x};
  Shape y = shape(x);
  y[axis] = points.front();
  emit({QnnOpType::Split, {param::whole("axis", axis)}, {param::list("split_index", points)}}, {x}, y, encoding(x));
  for (size_t i = 0; i < points.size(); ++i) {
    y[axis] = (i + 1 < points.size() ? points[i + 1] : shape(x)[axis]) - points[i];
    graph_.ops.back().outputs.push_back(add_tensor({.shape = y, .encoding = encoding(x)}));
  }
  return graph_.ops.back().outputs;
}

std::vector<TensorId> NpuBuilder::split(TensorId x, int64_t parts, uint32_t axis) {
  Shape points;
  for (int64_t part = 1; part < parts; ++part) points.push_back(shape(x)[axis] / parts * part);
  return split_at(x, points, axis);
}

std::pair<TensorId, TensorId> NpuBuilder::split_off_last(TensorId x, uint32_t axis, int64_t count) {
  const std::vector<TensorId> parts = split_at(x, {shape(x)[axis] - count}, axis);
  return {parts[0], parts[1]};
}

}  // namespace hexcast::htp
