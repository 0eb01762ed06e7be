#include "backend/htp/form.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/error.h"

namespace hexcast::htp {

std::span<const Knob> knobs() {
  static const std::vector<Knob> all{
      {"token_rows", &Form::token_rows, {1, 2, 4, 8, 16, 32}},
      {"norm", &Form::norm, {Form::kNativeNorm, Form::kMirroredNorm, Form::kLengthNorm, Form::kSquaresNorm}},
      {"rotary", &Form::rotary, {Form::kWideRotary, Form::kPerHeadRotary, Form::kProductRotary}},
      {"heads", &Form::heads, {Form::kSeparateHeads, Form::kStackedHeads}},
      {"mask", &Form::mask, {Form::kAddedMask, Form::kSelectedMask}},
      {"narrowing", &Form::narrowing, {Form::kNarrowTogether, Form::kNarrowPerHead}},
  };
  return all;
}

Form Form::from(const FormChoices& choices) {
  Form form;
  for (const auto& [name, value] : choices) {
    const auto knob = std::ranges::find(knobs(), name, &Knob::name);
    if (knob == knobs().end() || std::ranges::count(knob->values, value) == 0) {
      throw Error(fmt::format("the graph form {}={} is unknown", name, value), "use a newer hexcast");
    }
    form.*knob->choice = value;
  }
  return form;
}

FormChoices Form::choices() const {
  FormChoices all;
  for (const Knob& knob : knobs()) all.emplace(knob.name, this->*knob.choice);
  return all;
}

}  // namespace hexcast::htp
