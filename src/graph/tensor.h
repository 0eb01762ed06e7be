#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/files.h"

namespace hexcast {

// I4 holds two signed values a byte, the even column in the low nibble; its rows have an even length.
// Bool is a byte that holds 0 or 1.
enum class DType : uint8_t { F32, F16, BF16, I32, I8, U8, I4, I64, Bool, F64, I16, U16, U32, U64 };

std::string_view name_of(DType dtype);
// The type of that name; an Error if there is none.
DType find_dtype(std::string_view name);
int bits_of(DType dtype);
bool is_float(DType dtype);
// What ops compute a type's values in: F32, I64 or Bool.
DType working_type(DType dtype);

using Shape = std::vector<int64_t>;

inline constexpr size_t kMaxRank = 8;
// Of a value that a graph computes.
inline constexpr int64_t kMaxElements = INT32_MAX;
// A dimension that is known only at run time: how many tokens a call holds, or one that depends on values.
inline constexpr int64_t kTokens = -1;

bool is_open(const Shape& shape);
// Of a shape that is not open.
int64_t element_count(const Shape& shape);
// Fixed, and small enough to hold sizes, such as two pads for each axis.
bool is_short_list(const Shape& shape);
// `shape`, in which a -1 has become what is left of the elements of `whole`.
Shape with_rest(Shape shape, const Shape& whole);
inline size_t byte_count(DType dtype, const Shape& shape) {
  return static_cast<size_t>(element_count(shape) * bits_of(dtype) / 8);
}
std::string to_string(const Shape& shape);
inline int64_t rank_of(const Shape& shape) { return static_cast<int64_t>(shape.size()); }

struct Range {
  float low = 0;
  float high = 0;

  bool operator==(const Range&) const = default;
  [[nodiscard]] float magnitude() const { return -low > high ? -low : high; }
  [[nodiscard]] Range times(float factor) const { return {low * factor, high * factor}; }
  // Beyond this lie masks and overflows, which would leave no steps for anything else.
  [[nodiscard]] bool suits_fixed_point() const { return low >= -1e9F && high <= 1e9F; }
  [[nodiscard]] Range mirrored() const { return {-magnitude(), magnitude()}; }
};

float from_f16(uint16_t bits);
uint16_t to_f16(float value);

// A dense, row-major, immutable array. Copies share its bytes, which lie in memory or in a mapped file
// and are aligned for the element type.
class Tensor {
 public:
  Tensor() = default;
  Tensor(DType dtype, Shape shape, std::shared_ptr<const MappedFile> file, size_t offset);
  Tensor(DType dtype, Shape shape, std::span<const std::byte> bytes, std::shared_ptr<const void> owner);
  template <class T>
  Tensor(DType dtype, Shape shape, std::vector<T> values) : dtype_(dtype), shape_(std::move(shape)) {
    auto owned = std::make_shared<const std::vector<T>>(std::move(values));
    adopt(std::as_bytes(std::span(*owned)), owned);
  }

  // F32 values that are worked out from `source` each time a row is read, so that a checkpoint in another layout or
  // encoding is never held twice. Such a tensor has no bytes. `read` may be called from several threads at once.
  using RowReader = std::function<void(const Tensor& source, int64_t row, float* out)>;
  static Tensor derived(Shape shape, Tensor source, RowReader read);

  [[nodiscard]] bool is_derived() const { return derivation_ != nullptr; }
  [[nodiscard]] bool present() const { return owner_ != nullptr; }
  // Equal for copies of one tensor, and while one is held for no other of its shape.
  [[nodiscard]] const void* identity() const {
    return is_derived() ? static_cast<const void*>(derivation_) : bytes_.data();
  }
  [[nodiscard]] bool is_same(const Tensor& other) const {
    return present() && identity() == other.identity() && dtype_ == other.dtype_ && shape_ == other.shape_;
  }
  [[nodiscard]] DType dtype() const { return dtype_; }
  [[nodiscard]] const Shape& shape() const { return shape_; }
  [[nodiscard]] int64_t size() const { return element_count(shape_); }
  // Seen as a matrix: the last dimension gives the columns, all others the rows.
  [[nodiscard]] int64_t columns() const { return shape_.empty() ? 1 : shape_.back(); }
  [[nodiscard]] int64_t rows() const { return columns() == 0 ? 0 : size() / columns(); }

  [[nodiscard]] std::span<const std::byte> bytes() const { return bytes_; }
  template <class T>
  [[nodiscard]] std::span<const T> as() const {
    return {reinterpret_cast<const T*>(bytes_.data()), bytes_.size() / sizeof(T)};
  }

  // Widens one row into `columns()` floats. Integers keep their integer values.
  void read_row(int64_t row, float* out) const;
  [[nodiscard]] std::vector<float> to_floats() const;
  [[nodiscard]] std::vector<int64_t> to_integers() const;
  // Floats go to integers toward zero, and integers wrap around. Neither type may be I4.
  [[nodiscard]] Tensor cast(DType dtype) const;
  // In memory, so that its file may go.
  [[nodiscard]] Tensor copy() const { return {dtype_, shape_, std::vector(bytes_.begin(), bytes_.end())}; }
  // The same bytes.
  [[nodiscard]] Tensor reshaped(Shape shape) const;

  // Says that the bytes are not needed for a while, so that a mapped tensor stops counting as memory in use.
  void release_pages() const;

 private:
  struct Derivation;

  void adopt(std::span<const std::byte> bytes, std::shared_ptr<const void> owner);

  DType dtype_ = DType::F32;
  Shape shape_;
  std::span<const std::byte> bytes_;
  std::shared_ptr<const void> owner_;
  const MappedFile* file_ = nullptr;
  const Derivation* derivation_ = nullptr;
};

// A tensor and its encoding. Without scales, values stand for themselves. I8 (-128 to 127) and I4 (-8 to 7) are
// symmetric with one scale per row: real = scales[row] * value.
struct Weight {
  Tensor values;
  Tensor scales;  // F32 [rows], for integer values only

  // Of the values that it stands for.
  [[nodiscard]] DType dtype() const { return scales.present() ? DType::F32 : values.dtype(); }
  void read_row(int64_t row, float* out) const;
  [[nodiscard]] std::vector<float> to_floats() const;
};

}  // namespace hexcast
