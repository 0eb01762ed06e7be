#include "backend/htp/lower/tensor/writer.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "backend/htp/lower/tensor/trust.h"
#include "graph/indexing.h"

namespace hexcast::htp::tensor {
namespace {

using Kind = NpuTensor::Kind;

Range range_in(const Weight& constant) {
  const auto [low, high] = std::ranges::minmax(constant.to_floats());
  return {low, high};
}

// Finer rows are rounded again, which moves a result by a small part of its step.
Weight with_least_scale(const Weight& filter, float least) {
  if (!filter.scales.present() || std::ranges::min(filter.scales.as<float>()) >= least) return filter;
  std::vector<float> scales = filter.scales.to_floats(), steps = filter.values.to_floats();
  const size_t columns = steps.size() / scales.size();
  for (size_t row = 0; row < scales.size(); ++row) {
    if (scales[row] >= least) continue;
    for (float& step : std::span(steps).subspan(row * columns, columns)) step = std::round(step * scales[row] / least);
    scales[row] = least;
  }
  return {Tensor(DType::F32, filter.values.shape(), std::move(steps)).cast(DType::I8),
          Tensor(DType::F32, filter.scales.shape(), std::move(scales))};
}

}  // namespace

Encoding encoding_of(const Value& value, Precision precision) {
  if (value.dtype == DType::Bool) return Encoding::truth();
  if (!is_float(value.dtype)) return Encoding::integer();
  if (precision == Precision::Half) return Encoding::half();
  const std::optional<Range> range = value.is_constant() ? range_in(value.constant) : value.range;
  return range && range->suits_fixed_point() ? Encoding::covering(*range, bits_of(precision)) : Encoding::half();
}

Writer::Writer(const Graph& source, const Soc& chip, const TensorVariant& chosen)
    : graph(source), soc(chip), variant(chosen) {
  for (const Node& node : graph.nodes()) {
    const Precision own = variant.precision_of(node.name);
    if (own == variant.precision) continue;
    for (const ValueId id : node.inputs) {
      Precision& widest = input_precisions_.try_emplace(id, own).first->second;
      if (own == Precision::Half) widest = own;
    }
  }
}

void Writer::begin(const Node& node, bool can_be_fixed) {
  node_ = &node;
  enter(node.name);
  precision_ = variant.precision_of(node.name);
  is_fixed_ = can_be_fixed && precision_ != Precision::Half;
  std::vector<ValueId> values = node.inputs;
  values.push_back(node.output);
  std::erase(values, kAbsent);
  for (const ValueId id : values) {
    const Value& value = graph.value(id);
    if (value.dtype != working_type(value.dtype) && value.dtype != DType::I32)
      throw Obstacle(fmt::format("the NPU has no {}", name_of(value.dtype)));
    if (value.dtype != DType::F32 || value.constant.scales.present()) continue;
    is_fixed_ = is_fixed_ && encoding_of(value, precision_).is_fixed();
  }
  // A filter stays in floats if something else reads it too, as a lookup does a tied table.
  const bool has_filter = node.op == Op::Linear || node.op == Op::Conv || node.op == Op::ConvTranspose;
  if (has_filter && input(1).is_constant() && !input(1).constant.scales.present()) is_fixed_ = false;
}

void Writer::end(TensorId result) {
  require_fp16_if_used();
  tensors_[node_->output] = result;
  encodings[node_->output].result = encoding(result);
}

Encoding Writer::natural(const Value& value) const {
  return encoding_of(value, is_fixed_ ? precision_ : Precision::Half);
}

void Writer::require_fp16_if_used() {
  const std::span fresh = std::span(tensors()).subspan(std::exchange(checked_tensors_, tensors().size()));
  if (!soc.has_fp16() && std::ranges::count(fresh, Encoding::half(), &NpuTensor::encoding) != 0)
    throw Obstacle(fmt::format("it needs fp16, which the {} lacks", soc.name));
}

TensorId Writer::tensor_of(ValueId id) {
  if (const auto found = tensors_.find(id); found != tensors_.end()) return found->second;
  const Value& value = graph.value(id);
  const Precision precision = input_precisions_.contains(id) ? input_precisions_.at(id) : variant.precision;
  return tensors_[id] =
             add_tensor({.kind = Kind::Input, .shape = value.shape, .encoding = encoding_of(value, precision)});
}

TensorId Writer::read(size_t index) {
  if (is_fixed_ && !input(index).is_constant()) {
    if (const TensorId x = tensor_of(node_->inputs[index]); encoding(x).is_fixed() && encoding(x).bits == bits())
      return x;
  }
  return read(index, natural(input(index)));
}

TensorId Writer::read(size_t index, Encoding wanted) {
  const Weight& weight = input(index).constant;
  encodings[node_->output].operands[index] = wanted;
  if (!input(index).is_constant()) return convert(tensor_of(node_->inputs[index]), wanted);
  return constant(weight.scales.present() ? Tensor(DType::F32, input(index).shape, weight.to_floats()) : weight.values,
                  wanted);
}

TensorId Writer::constant(const Tensor& values, Encoding encoding) {
  if (encoding == Encoding::integer() && values.cast(DType::I32).to_integers() != values.to_integers()) {
    throw Obstacle("a constant does not fit the NPU's 32-bit integers");
  }
  return add_tensor({.kind = Kind::Values, .shape = values.shape(), .encoding = encoding, .data = values});
}

TensorId Writer::filter(size_t index, Shape shape) {
  const Weight& weight = input(index).constant;
  if (!input(index).is_constant()) {
    const TensorId rows =
        is_fixed_ ? read(index, Encoding::symmetric(input(index).range->magnitude(), 8)) : read(index);
    const Shape turned{input(index).shape[1], shape.back()};
    return reshape(emit({QnnOpType::Transpose, {}, {{"perm", {1, 0}}}}, {rows}, turned, encoding(rows)), shape);
  }
  if (!is_fixed_) encodings[node_->output].operands[index] = Encoding::half();
  const float least_scale = is_fixed_ ? kLeastMultiplier * natural(output()).scale / natural(input(0)).scale : 0;
  const Filter rows{{with_least_scale(weight, least_scale), 0, shape.back()}};
  return add_tensor(
      {.kind = Kind::Weights, .shape = shape, .encoding = is_fixed_ ? Encoding{} : Encoding::half(), .filter = rows});
}

TensorId Writer::bias(size_t index, TensorId x, TensorId factors) {
  const Shape list{output().shape.back()};
  const bool is_absent = index >= node_->inputs.size() || node_->inputs[index] == kAbsent;
  if (!is_fixed_ && !is_absent) return read(index);
  if (!is_absent && !input(index).is_constant()) throw Obstacle("in fixed point its bias must be a constant");
  const Tensor values =
      is_absent ? Tensor(DType::F32, list, std::vector<float>(list[0])) : input(index).constant.values;
  if (!is_fixed_) return constant(values, Encoding::half());
  const Filter rows = tensors()[factors].filter;
  if (rows.empty()) return constant(values, {.bits = 32, .scale = encoding(x).scale * encoding(factors).scale});
  return add_tensor(
      {.kind = Kind::Bias, .shape = list, .encoding = encoding(x), .values = values.to_floats(), .filter = rows});
}

TensorId Writer::emit(QnnOp qnn_op, std::vector<TensorId> inputs) {
  return emit(std::move(qnn_op), std::move(inputs), output().shape, natural(output()));
}

NpuGraph Writer::finish_with_ports(CompiledGraph description) && {
  enter("output");
  int outputs = 0, inputs = 0;
  for (const auto& [name, id] : graph.outputs()) {
    const Value& value = graph.value(id);
    NpuBuilder::output(
        value.is_constant() ? constant(value.constant.values, encoding_of(value, variant.precision)) : tensor_of(id),
        {fmt::format("{}_out{}", description.name, outputs++), name});
  }
  for (const ValueId id : graph.inputs()) {
    if (tensors_.contains(id))
      declare_input(tensors_[id], {fmt::format("{}_in{}", description.name, inputs++), graph.value(id).name});
  }
  require_fp16_if_used();
  return std::move(*this).finish(std::move(description));
}

}  // namespace hexcast::htp::tensor
