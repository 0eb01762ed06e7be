#include "backend/htp/network/form.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "base/error.h"

namespace hexcast::htp::network {
namespace {

constexpr std::string_view kNodeBits = "bits of ";

struct Knob {
  std::string_view name;
  int Form::* choice;
  int values;
};

constexpr auto kKnobs = std::to_array<Knob>(
    {{"heads", &Form::heads, 3}, {"blend", &Form::blend, 2}, {"stem", &Form::stem, 2}, {"linear", &Form::linear, 2}});

}  // namespace

Form Form::from(const FormChoices& choices) {
  Form form;
  for (const auto& [name, value] : choices) {
    const auto* knob = std::ranges::find(kKnobs, name, &Knob::name);
    if (name == "bits" && (value == 0 || value == 8 || value == 16)) {
      form.bits = value;
    } else if (name.starts_with(kNodeBits) && (value == 0 || value == 16)) {
      form.node_bits[name.substr(kNodeBits.size())] = value;
    } else if (knob != kKnobs.end() && value >= 0 && value < knob->values) {
      form.*knob->choice = value;
    } else {
      throw Error(fmt::format("unknown form {}={}", name, value), "use a newer hexcast");
    }
  }
  return form;
}

FormChoices Form::choices() const {
  FormChoices all{{"bits", bits}};
  for (const Knob& knob : kKnobs) all[std::string(knob.name)] = this->*knob.choice;
  for (const auto& [node, own] : node_bits) all[std::string(kNodeBits) + node] = own;
  return all;
}

int Form::bits_of(std::string_view node) const {
  const auto own = node_bits.find(name_in_model(node));
  return own != node_bits.end() ? own->second : bits;
}

Form Form::first_guess() const {
  return {bits, node_bits, kProjectedHeads, bits == 0 ? kBlendedResults : kBlendedShares};
}

std::vector<Form> Form::neighbours() const {
  std::vector<Form> forms;
  for (const Knob& knob : kKnobs) {
    for (int value = 0; value < knob.values; ++value) {
      if (value != this->*knob.choice) forms.emplace_back(*this).*knob.choice = value;
    }
  }
  return forms;
}

}  // namespace hexcast::htp::network
