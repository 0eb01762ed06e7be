#pragma once

#include <algorithm>
#include <array>
#include <optional>
#include <string_view>

#include "graph/precision.h"

namespace hexcast {

// The types in which a bundle holds its weights and the NPU its activations.
struct Recipe {
  std::string_view name;  // as --quant and the manifest spell it
  Precision activations = Precision::Half;
  int weight_bits = 0;

  bool operator==(const Recipe&) const = default;
  [[nodiscard]] bool is_fixed_point() const { return activations != Precision::Half; }
};

inline constexpr Recipe kFp16{"fp16", Precision::Half, 16};
inline constexpr Recipe k8a8w{"8a8w", Precision::Fixed8, 8};
inline constexpr Recipe k16a8w{"16a8w", Precision::Fixed16, 8};
inline constexpr Recipe k16a4w{"16a4w", Precision::Fixed16, 4};
inline constexpr std::array kRecipes{k16a8w, k16a4w, k8a8w, kFp16};

inline std::optional<Recipe> find_recipe(std::string_view name) {
  const auto* found = std::ranges::find(kRecipes, name, &Recipe::name);
  return found != kRecipes.end() ? std::optional(*found) : std::nullopt;
}

}  // namespace hexcast
