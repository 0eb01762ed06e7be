#include "import/weight_set.h"

#include <fmt/format.h>

#include <algorithm>
#include <optional>
#include <utility>

#include "base/error.h"

namespace hexcast {
namespace {

bool is_float(DType dtype) { return dtype == DType::F32 || dtype == DType::F16 || dtype == DType::BF16; }

// NaNs and infinities are the floats with every exponent bit set.
template <class Bits>
std::optional<size_t> first_with_bits(const Tensor& tensor, Bits exponent) {
  constexpr size_t kBlock = (size_t{8} << 20) / sizeof(Bits);
  const auto matches = [exponent](Bits bits) { return (bits & exponent) == exponent; };
  const std::span<const Bits> all = tensor.as<Bits>();
  for (size_t start = 0; start < all.size(); start += kBlock) {
    const std::span<const Bits> block = all.subspan(start, std::min(kBlock, all.size() - start));
    Bits any = 0;
    for (const Bits bits : block) any |= static_cast<Bits>(matches(bits));  // no early exit, so that it vectorizes
    if (any != 0) return start + static_cast<size_t>(std::ranges::find_if(block, matches) - block.begin());
    tensor.release_pages();
  }
  return std::nullopt;
}

std::optional<size_t> first_not_finite(const Tensor& tensor) {
  if (tensor.dtype() == DType::F32) return first_with_bits<uint32_t>(tensor, 0x7F800000);
  return first_with_bits<uint16_t>(tensor, tensor.dtype() == DType::F16 ? 0x7C00 : 0x7F80);
}

}  // namespace

WeightSet::WeightSet(std::string source, TensorMap tensors, ForeignTypes foreign)
    : source_(std::move(source)), untaken_(std::move(tensors)), foreign_(std::move(foreign)) {}

bool WeightSet::contains(const std::string& name) const {
  return untaken_.contains(name) || taken_.contains(name) || foreign_.contains(name);
}

const Tensor& WeightSet::take(const std::string& name, const Shape& shape) {
  const std::string remedy = "check that the config and the weights come from the same model, and are complete";
  const auto wrong_type = [&](std::string_view type) {
    return Error(fmt::format("the tensor {} in {} is {}, but must be F32, F16 or BF16", name, source_, type),
                 "use the model's unquantized checkpoint, saved in one of those types");
  };
  if (!contains(name)) throw Error(fmt::format("the tensor {} is missing from {}", name, source_), remedy);
  if (foreign_.contains(name)) throw wrong_type(foreign_.at(name));
  taken_.insert(untaken_.extract(name));
  const Tensor& tensor = taken_.at(name);
  if (!is_float(tensor.dtype())) throw wrong_type(name_of(tensor.dtype()));
  if (tensor.shape() != shape) {
    throw Error(fmt::format("the tensor {} in {} is {}, but the config calls for {}", name, source_,
                            to_string(tensor.shape()), to_string(shape)),
                remedy);
  }
  return tensor;
}

std::vector<std::string> WeightSet::untaken() const {
  std::vector<std::string> names;
  names.reserve(untaken_.size() + foreign_.size());
  for (const auto& [name, tensor] : untaken_) names.push_back(name);
  for (const auto& [name, type] : foreign_) names.push_back(name);
  return names;
}

int64_t WeightSet::parameters_taken() const {
  int64_t count = 0;
  for (const auto& [name, tensor] : taken_) count += tensor.size();
  return count;
}

void WeightSet::check_finite(Reporter& reporter) const {
  Progress progress(reporter, "Checking the weights", static_cast<double>(parameters_taken()));
  for (const auto& [name, tensor] : taken_) {
    if (const std::optional<size_t> index = first_not_finite(tensor)) {
      const auto columns = static_cast<size_t>(tensor.columns());
      throw Error(fmt::format("the tensor {} in {} holds a NaN or an infinity, at row {}, column {}", name, source_,
                              *index / columns, *index % columns),
                  "download it again; if it overflowed in training or in a conversion to F16, save it as BF16 from a "
                  "sound checkpoint");
    }
    progress.advance(static_cast<double>(tensor.size()));
  }
}

}  // namespace hexcast
