#include "graph/tensor.h"

#include <fmt/format.h>

#include <Eigen/Core>
#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <functional>
#include <numeric>

#include "base/error.h"

namespace hexcast {
namespace {

struct DTypeInfo {
  std::string_view name;
  int bits;
};

// clang-format off
constexpr auto kDTypes = std::to_array<DTypeInfo>({
    {"F32", 32}, {"F16", 16}, {"BF16", 16}, {"I32", 32}, {"I8", 8}, {"U8", 8}, {"I4", 4},
    {"I64", 64}, {"BOOL", 8}, {"F64", 64}, {"I16", 16}, {"U16", 16}, {"U32", 32}, {"U64", 64}});
// clang-format on

// Calls visit(T{}) with the C++ type of an element.
template <class Visit>
auto with_element_type(DType dtype, const Visit& visit) {
  // clang-format off
  switch (dtype) {
    case DType::F32: return visit(float{});
    case DType::F16: return visit(Eigen::half{});
    case DType::BF16: return visit(Eigen::bfloat16{});
    case DType::F64: return visit(double{});
    case DType::I8: return visit(int8_t{});
    case DType::I16: return visit(int16_t{});
    case DType::I32: return visit(int32_t{});
    case DType::I64: return visit(int64_t{});
    case DType::Bool:
    case DType::U8: return visit(uint8_t{});
    case DType::U16: return visit(uint16_t{});
    case DType::U32: return visit(uint32_t{});
    case DType::U64: return visit(uint64_t{});
    case DType::I4: break;
  }
  // clang-format on
  throw internal_error("4-bit values have no type of their own");
}

template <class To, class From>
To convert(From value) {
  if constexpr (!std::is_arithmetic_v<From>) {
    return convert<To>(static_cast<float>(value));
  } else if constexpr (!std::is_arithmetic_v<To>) {
    return To(static_cast<float>(value));
  } else if constexpr (std::is_integral_v<To> && std::is_floating_point_v<From>) {
    // Out of range, the plain cast is undefined.
    if (!(std::abs(value) < 0x1p63)) return static_cast<To>(value > 0 ? INT64_MAX : INT64_MIN);
    return static_cast<To>(static_cast<int64_t>(value));
  } else {
    return static_cast<To>(value);
  }
}

template <class To, class From>
std::vector<To> convert_all(std::span<const From> values) {
  std::vector<To> converted(values.size());
  std::ranges::transform(values, converted.begin(), [](From value) { return convert<To>(value); });
  return converted;
}

template <class To>
std::vector<To> values_as(const Tensor& tensor) {
  return with_element_type(tensor.dtype(), [&]<class From>(From) { return convert_all<To>(tensor.as<From>()); });
}

template <class From>
Tensor tensor_from(std::span<const From> values, DType dtype, const Shape& shape) {
  return with_element_type(dtype, [&]<class To>(To) { return Tensor(dtype, shape, convert_all<To>(values)); });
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

DType find_dtype(std::string_view name) {
  const auto* found = std::ranges::find(kDTypes, name, &DTypeInfo::name);
  if (found == kDTypes.end()) throw Error(fmt::format("unknown type {}", name), "use a newer hexcast");
  return static_cast<DType>(found - kDTypes.begin());
}

bool is_float(DType dtype) {
  return dtype == DType::F32 || dtype == DType::F16 || dtype == DType::BF16 || dtype == DType::F64;
}

DType working_type(DType dtype) { return is_float(dtype) ? DType::F32 : dtype == DType::Bool ? dtype : DType::I64; }

int64_t element_count(const Shape& shape) {
  return std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies());
}

bool is_open(const Shape& shape) { return std::ranges::count(shape, kTokens) != 0; }
bool is_short_list(const Shape& shape) { return !is_open(shape) && element_count(shape) <= 4 * int64_t{kMaxRank}; }

Shape with_rest(Shape shape, const Shape& whole) {
  if (std::ranges::count(shape, -1) != 1) return shape;
  int64_t rest = element_count(whole);
  for (const int64_t dim : shape) rest /= std::max<int64_t>(dim, 1);
  if (std::ranges::count(shape, 0) == 0) std::ranges::replace(shape, -1, rest);
  return shape;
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

Tensor::Tensor(DType dtype, Shape shape, std::span<const std::byte> bytes, std::shared_ptr<const void> owner)
    : dtype_(dtype), shape_(std::move(shape)) {
  adopt(bytes, std::move(owner));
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
  if (dtype_ != DType::I4) {
    return with_element_type(dtype_, [&]<class T>(T) {
      const std::span<const T> values = as<T>().subspan(row * columns(), columns());
      std::ranges::transform(values, out, [](T value) { return convert<float>(value); });
    });
  }
  const int64_t pairs = columns() / 2;
  const int8_t* packed = as<int8_t>().data() + row * pairs;
  for (int64_t i = 0; i < pairs; ++i) {
    out[2 * i] = static_cast<float>(static_cast<int8_t>(packed[i] << 4) >> 4);
    out[2 * i + 1] = static_cast<float>(packed[i] >> 4);
  }
}

std::vector<float> Tensor::to_floats() const { return read_all(*this, *this); }
std::vector<int64_t> Tensor::to_integers() const { return values_as<int64_t>(*this); }

Tensor Tensor::cast(DType dtype) const {
  if (dtype == dtype_) return *this;
  if (dtype == DType::F32) return {dtype, shape_, to_floats()};
  if (dtype == DType::Bool) {
    const std::vector<double> numbers = values_as<double>(*this);
    std::vector<uint8_t> truths(numbers.size());
    std::ranges::transform(numbers, truths.begin(), [](double number) { return number != 0; });
    return {dtype, shape_, std::move(truths)};
  }
  if (dtype_ == DType::F32) return tensor_from(as<float>(), dtype, shape_);
  if (is_float(dtype_)) return tensor_from<double>(values_as<double>(*this), dtype, shape_);
  return tensor_from<int64_t>(to_integers(), dtype, shape_);
}

Tensor Tensor::reshaped(Shape shape) const {
  Tensor other = *this;
  other.shape_ = std::move(shape);
  other.adopt(bytes_, owner_);
  return other;
}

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
