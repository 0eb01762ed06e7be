#include "backend/htp/lower/decoder/variant.h"

namespace hexcast::htp {

std::span<const TuningParameter<DecoderVariant>> DecoderVariant::parameters() {
  static const std::vector<TuningParameter<DecoderVariant>> all{
      {"token_rows", &DecoderVariant::token_rows, {1, 2, 4, 8, 16, 32}},
      {"norm", &DecoderVariant::norm, {kNativeNorm, kMirroredNorm, kLengthNorm, kSquaresNorm}},
      {"rotary", &DecoderVariant::rotary, {kWideRotary, kPerHeadRotary, kProductRotary}},
      {"heads", &DecoderVariant::heads, {kSeparateHeads, kStackedHeads}},
      {"mask", &DecoderVariant::mask, {kAddedMask, kSelectedMask}},
      {"narrowing", &DecoderVariant::narrowing, {kNarrowTogether, kNarrowPerHead}},
      {"blocks", &DecoderVariant::blocks, {1, 2, 4, 8}},
      {"slices", &DecoderVariant::slices, {1, 2, 4}},
      {"schedule", &DecoderVariant::schedule, {0, 8}},
  };
  return all;
}

DecoderVariant DecoderVariant::from(const VariantChoices& choices) {
  DecoderVariant variant;
  for (const auto& [name, value] : choices) set_choice(variant, name, value);
  return variant;
}

}  // namespace hexcast::htp
