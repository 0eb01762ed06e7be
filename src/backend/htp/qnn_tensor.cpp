#include "backend/htp/qnn_tensor.h"

#include <algorithm>
#include <cmath>
#include <limits>

namespace hexcast::htp {
namespace {

using Kind = NpuTensor::Kind;

abi::Role role_of(Kind kind) {
  if (kind == Kind::Input) return abi::Role::Input;
  if (kind == Kind::Output) return abi::Role::Output;
  return kind == Kind::Internal ? abi::Role::Internal : abi::Role::Constant;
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
  if (tensor.kind == Kind::Weights) {
    set_filter(tensor.filter);
  } else if (tensor.kind == Kind::Bias) {
    set_bias(tensor);
  } else if (tensor.encoding == Encoding::truth()) {
    record.type = abi::Type::Bool;
  } else {
    set_fixed_point(tensor);
  }
  if (record.quant.kind != abi::Quant::kNone) record.quant.defined = abi::Quant::kDefined;
  point_at_arrays();
}

QnnTensor::QnnTensor(std::string name, std::vector<uint32_t> dims, const std::vector<uint32_t>& values)
    : name_(std::move(name)), dims_(std::move(dims)) {
  record.role = abi::Role::Constant;
  record.type = abi::Type::U32;
  set_data(std::as_bytes(std::span(values)));
  point_at_arrays();
}

void QnnTensor::point_at_arrays() {
  record.name = name_.c_str();
  record.rank = static_cast<uint32_t>(dims_.size());
  record.dims = dims_.data();
  record.data = data_.empty() ? nullptr : data_.data();
  record.bytes = static_cast<uint32_t>(data_.size());
}

void QnnTensor::set_fixed_point(const NpuTensor& tensor) {
  record.type = tensor.encoding.bits == 8 ? abi::Type::FixedU8 : abi::Type::FixedU16;
  record.quant.kind = abi::Quant::kPerTensor;
  record.quant.per_tensor = {tensor.encoding.scale, tensor.encoding.offset};
  data_.resize(tensor.values.size() * tensor.encoding.bytes());
  tensor.encoding.encode(tensor.values, data_.data());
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
  const size_t inputs = dims_[2];
  const size_t outputs = dims_[3];
  data_.resize(inputs * outputs);
  std::vector<float> row(inputs);
  size_t channel = 0;
  for (const FilterRows& rows : filter) {
    for (int64_t r = 0; r < rows.count; ++r, ++channel) {
      rows.weight.values.read_row(rows.first + r, row.data());
      for (size_t i = 0; i < inputs; ++i) {
        data_[i * outputs + channel] = static_cast<std::byte>(static_cast<int>(row[i]) & mask);
      }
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
