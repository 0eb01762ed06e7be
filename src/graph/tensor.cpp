#include "graph/tensor.h"

#include <fmt/format.h>

#include <Eigen/Core>
#include <algorithm>
#include <array>
#include <bit>
#include <functional>
#include <numeric>

#include "base/error.h"

namespace hexcast {
namespace {

struct DTypeInfo {
  std::string_view name;
  int bits;
};

constexpr std::array<DTypeInfo, 7> kDTypes{
    {{"F32", 32}, {"F16", 16}, {"BF16", 16}, {"I32", 32}, {"I8", 8}, {"U8", 8}, {"I4", 4}}};

size_t byte_count(DType dtype, const Shape& shape) {
  return static_cast<size_t>(element_count(shape) * bits_of(dtype) / 8);
}

template <class T, class Widen>
void widen_row(const Tensor& tensor, int64_t row, float* out, Widen widen) {
  const T* first = tensor.as<T>().data() + row * tensor.columns();
  std::transform(first, first + tensor.columns(), out, widen);
}

template <class Source>
std::vector<float> read_all(const Source& source, const Tensor& layout) {
  std::vector<float> floats(static_cast<size_t>(layout.size()));
  const int64_t rows = layout.rows();
  for (int64_t row = 0; row < rows; ++row) source.read_row(row, floats.data() + row * layout.columns());
  return floats;
}

}  // namespace

std::string_view name_of(DType dtype) { return kDTypes.at(static_cast<size_t>(dtype)).name; }
int bits_of(DType dtype) { return kDTypes.at(static_cast<size_t>(dtype)).bits; }

int64_t element_count(const Shape& shape) {
  return std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies());
}

std::string to_string(const Shape& shape) {
  std::vector<std::string> dims;
  for (const int64_t dim : shape) dims.push_back(dim == kTokens ? "tokens" : std::to_string(dim));
  return fmt::format("[{}]", fmt::join(dims, ", "));
}

float from_f16(uint16_t bits) { return static_cast<float>(std::bit_cast<Eigen::half>(bits)); }
uint16_t to_f16(float value) { return std::bit_cast<uint16_t>(Eigen::half(value)); }

Tensor::Tensor(DType dtype, Shape shape, std::shared_ptr<const MappedFile> file, size_t offset)
    : dtype_(dtype), shape_(std::move(shape)), file_(file.get()) {
  const std::span<const std::byte> bytes = file->bytes().subspan(offset, byte_count(dtype_, shape_));
  adopt(bytes, std::move(file));
}

struct Tensor::Derivation {
  Tensor source;
  RowReader read;
};

Tensor Tensor::derived(Shape shape, Tensor source, RowReader read) {
  auto derivation = std::make_shared<const Derivation>(Derivation{std::move(source), std::move(read)});
  Tensor tensor;
  tensor.shape_ = std::move(shape);
  tensor.derivation_ = derivation.get();
  tensor.owner_ = std::move(derivation);
  return tensor;
}

void Tensor::adopt(std::span<const std::byte> bytes, std::shared_ptr<const void> owner) {
  if (bytes.size() != byte_count(dtype_, shape_)) {
    throw internal_error(fmt::format("{} bytes for a {} tensor {}", bytes.size(), name_of(dtype_), to_string(shape_)));
  }
  bytes_ = bytes;
  owner_ = std::move(owner);
}

void Tensor::read_row(int64_t row, float* out) const {
  if (is_derived()) return derivation_->read(derivation_->source, row, out);
  constexpr auto cast = [](auto value) { return static_cast<float>(value); };
  switch (dtype_) {
    case DType::F32:
      return widen_row<float>(*this, row, out, cast);
    case DType::F16:
      return widen_row<uint16_t>(*this, row, out, from_f16);
    case DType::BF16:
      return widen_row<uint16_t>(*this, row, out, [](uint32_t bits) { return std::bit_cast<float>(bits << 16); });
    case DType::I32:
      return widen_row<int32_t>(*this, row, out, cast);
    case DType::I8:
      return widen_row<int8_t>(*this, row, out, cast);
    case DType::U8:
      return widen_row<uint8_t>(*this, row, out, cast);
    case DType::I4:
      const int64_t pairs = columns() / 2;
      const int8_t* packed = as<int8_t>().data() + row * pairs;
      for (int64_t i = 0; i < pairs; ++i) {
        out[2 * i] = cast(static_cast<int8_t>(packed[i] << 4) >> 4);
        out[2 * i + 1] = cast(packed[i] >> 4);
      }
  }
}

std::vector<float> Tensor::to_floats() const { return read_all(*this, *this); }

void Tensor::release_pages() const {
  if (is_derived()) derivation_->source.release_pages();
  if (file_ != nullptr) file_->release(bytes_);
}

void Weight::read_row(int64_t row, float* out) const {
  values.read_row(row, out);
  if (!scales.present()) return;
  const float scale = scales.as<float>()[static_cast<size_t>(row)];
  std::transform(out, out + values.columns(), out, [scale](float value) { return value * scale; });
}

std::vector<float> Weight::to_floats() const { return read_all(*this, values); }

}  // namespace hexcast
