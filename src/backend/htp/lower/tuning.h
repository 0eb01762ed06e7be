#pragma once

#include <algorithm>
#include <span>
#include <string_view>
#include <vector>

#include "backend/compiled_graph.h"
#include "base/error.h"

// A lowering variant is a struct of choices, with a static parameters() that lists them for the tuner and the manifest.
namespace hexcast::htp {

template <class Variant>
struct TuningParameter {
  std::string_view name;
  int Variant::* choice;
  std::vector<int> values;
};

inline Error unknown_choice(const std::string& name, int value) {
  return {"the graph form " + name + "=" + std::to_string(value) + " is unknown", "use a newer hexcast"};
}

template <class Variant>
void set_choice(Variant& variant, const std::string& name, int value) {
  const auto parameter = std::ranges::find(Variant::parameters(), name, &TuningParameter<Variant>::name);
  if (parameter == Variant::parameters().end() || std::ranges::count(parameter->values, value) == 0)
    throw unknown_choice(name, value);
  variant.*parameter->choice = value;
}

template <class Variant>
VariantChoices tunable_choices(const Variant& variant) {
  VariantChoices all;
  for (const auto& parameter : Variant::parameters()) all.emplace(parameter.name, variant.*parameter.choice);
  return all;
}

// Every variant that differs from this one in one choice.
template <class Variant>
std::vector<Variant> neighbours(const Variant& variant) {
  std::vector<Variant> variants;
  for (const auto& parameter : Variant::parameters()) {
    for (const int value : parameter.values) {
      if (value != variant.*parameter.choice) variants.emplace_back(variant).*parameter.choice = value;
    }
  }
  return variants;
}

}  // namespace hexcast::htp
