#include "backend/htp/qnn/qnn_tensor.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "graph/indexing.h"

namespace hexcast::htp {
namespace {

using Kind = NpuTensor::Kind;

abi::Role role_of(Kind kind) {
  if (kind == Kind::Input) return abi::Role::Input;
  if (kind == Kind::Output) return abi::Role::Output;
  return kind == Kind::Internal ? abi::Role::Internal : abi::Role::Constant;
}

abi::Type type_of(const Encoding& encoding) {
  using abi::Type;
  if (encoding.is_fixed())
    return encoding.bits == 8 ? Type::FixedU8 : encoding.bits == 16 ? Type::FixedU16 : Type::FixedS32;
  return encoding == Encoding::half() ? Type::F16 : encoding == Encoding::truth() ? Type::Bool : Type::I32;
}

// A finite number stays one.
Tensor within_halves(const Tensor& tensor) {
  std::vector<float> values = tensor.to_floats();
  for (float& value : values) value = std::isinf(value) ? value : std::clamp(value, -kLargestHalf, kLargestHalf);
  return {DType::F32, tensor.shape(), std::move(values)};
}

std::vector<float> channel_scales(const Filter& filter) {
  std::vector<float> scales;
  for (const FilterRows& rows : filter) {
    const std::span<const float> stored = rows.weight.scales.as<float>().subspan(rows.first, rows.count);
    for (const float scale : stored) scales.push_back(scale * rows.factor);
  }
  return scales;
}

}  // namespace

QnnTensor::QnnTensor(const NpuTensor& tensor) : name_(tensor.name), dims_(tensor.shape.begin(), tensor.shape.end()) {
  record.role = role_of(tensor.kind);
  if (tensor.kind == Kind::Weights && tensor.encoding == Encoding::half()) {
    set_half_filter(tensor.filter.front().weight);
  } else if (tensor.kind == Kind::Weights) {
    set_filter(tensor.filter);
  } else if (tensor.kind == Kind::Bias) {
    set_bias(tensor);
  } else {
    set_values(tensor);
  }
  if (record.quant.kind != abi::Quant::kNone) record.quant.defined = abi::Quant::kDefined;
  point_at_arrays();
}

QnnTensor::QnnTensor(std::string name, const QnnOp::List& list) : name_(std::move(name)), dims_(list.dims) {
  record.role = abi::Role::Constant;
  record.type = list.type;
  set_data(std::as_bytes(std::span(list.values)));
  point_at_arrays();
}

void QnnTensor::point_at_arrays() {
  record.name = name_.c_str();
  record.rank = static_cast<uint32_t>(dims_.size());
  record.dims = dims_.data();
  record.data = data_.empty() ? nullptr : data_.data();
  record.bytes = static_cast<uint32_t>(data_.size());
}

void QnnTensor::set_values(const NpuTensor& tensor) {
  const Encoding& encoding = tensor.encoding;
  record.type = type_of(encoding);
  if (encoding.is_fixed()) {
    record.quant.kind = abi::Quant::kPerTensor;
    record.quant.per_tensor = {encoding.scale, encoding.offset};
  }
  if (tensor.data.present()) {
    const Tensor values = encoding == Encoding::half() ? within_halves(tensor.data) : tensor.data;
    set_data(to_port(values, encoding.port(tensor.name, tensor.name, tensor.shape)).bytes());
  } else if (!tensor.values.empty()) {
    data_.resize(tensor.values.size() * encoding.bytes());
    encoding.encode(tensor.values, data_.data());
  }
}

void QnnTensor::set_half_filter(const Weight& weight) {
  const Shape& shape = weight.values.shape();
  const Tensor rows = within_halves(Tensor(DType::F32, shape, weight.to_floats())).cast(DType::F16);
  record.type = abi::Type::F16;
  set_data(strided_copy(rows, {shape[1], shape[0]}, {1, shape[1]}).bytes());
}

void QnnTensor::set_per_channel() {
  for (const float scale : scales_) pairs_.push_back({scale, 0});
  record.quant.kind = abi::Quant::kPerChannel;
  record.quant.per_channel = {static_cast<int32_t>(dims_.size() - 1), dims_.back(), pairs_.data()};
}

void QnnTensor::set_filter(const Filter& filter) {
  const bool narrow =
      std::ranges::all_of(filter, [](const FilterRows& rows) { return rows.weight.values.dtype() == DType::I4; });
  transpose_filter(filter, narrow ? 0x0f : 0xff);
  record.type = abi::Type::FixedS8;
  scales_ = channel_scales(filter);
  if (!narrow) return set_per_channel();
  offsets_.resize(scales_.size());
  record.quant.kind = abi::Quant::kPerChannelNarrow;
  record.quant.narrow = {4, 3, dims_.back(), scales_.data(), offsets_.data()};
}

// QNN takes [inputs, outputs], one value a byte.
void QnnTensor::transpose_filter(const Filter& filter, int mask) {
  const size_t inputs = size_t{dims_[0]} * dims_[1] * dims_[2];
  const size_t outputs = dims_[3];
  data_.resize(inputs * outputs);
  // A band of rows at a time, so that each line of the result is fetched once for all of them.
  constexpr int64_t kBand = 64;
  size_t channel = 0;
  for (const FilterRows& rows : filter) {
    std::vector<float> row(rows.weight.values.columns());
    std::vector<std::byte> band(inputs * kBand);
    for (int64_t first = 0; first < rows.count; first += kBand) {
      const int64_t count = std::min(kBand, rows.count - first);
      for (int64_t r = 0; r < count; ++r) {
        rows.weight.values.read_row(rows.first + first + r, row.data());
        for (size_t i = 0; i < inputs; ++i)
          band[i * kBand + r] = static_cast<std::byte>(static_cast<int>(row[rows.first_column + i]) & mask);
      }
      for (size_t i = 0; i < inputs; ++i) std::copy_n(&band[i * kBand], count, &data_[i * outputs + channel]);
      channel += count;
    }
    rows.weight.values.release_pages();
  }
}

void QnnTensor::set_bias(const NpuTensor& tensor) {
  constexpr double kLargest = std::numeric_limits<int32_t>::max();
  scales_ = channel_scales(tensor.filter);
  std::vector<int32_t> stored;
  for (size_t i = 0; i < scales_.size(); ++i) {
    scales_[i] *= tensor.encoding.scale;
    const double steps = std::round(static_cast<double>(tensor.values[i]) / scales_[i]);
    stored.push_back(static_cast<int32_t>(std::clamp(steps, -kLargest, kLargest)));
  }
  record.type = abi::Type::FixedS32;
  set_data(std::as_bytes(std::span(stored)));
  set_per_channel();
}

}  // namespace hexcast::htp
