#include "backend/htp/lower/tensor/variant.h"

namespace hexcast::htp::tensor {
namespace {

constexpr std::string_view kPrecision = "bits", kNodePrecision = "bits of ";

Precision stored_precision(const std::string& name, int value) {
  for (const Precision known : {Precision::Half, Precision::Fixed16, Precision::Fixed8}) {
    if (value == static_cast<int>(known) && (name == kPrecision || known != Precision::Fixed8)) return known;
  }
  throw unknown_choice(name, value);
}

}  // namespace

std::span<const TuningParameter<TensorVariant>> TensorVariant::parameters() {
  static const std::vector<TuningParameter<TensorVariant>> all{
      {"heads", &TensorVariant::heads, {kBatchedHeads, kSlicedHeads, kProjectedHeads}},
      {"queries", &TensorVariant::queries, {0, 512}},
      {"schedule", &TensorVariant::schedule, {0, 22}},
      {"token_rows", &TensorVariant::token_rows, {1, kManyRows}},
      {"lines", &TensorVariant::lines, {kPlainLines, kFoldedLines}},
      {"blend", &TensorVariant::blend, {kBlendedProbabilities, kBlendedResults}},
      {"stem", &TensorVariant::stem, {kPlainStem, kStackedStem}},
      {"linear", &TensorVariant::linear, {kConvLinear, kFullyConnectedLinear}},
  };
  return all;
}

TensorVariant TensorVariant::from(const VariantChoices& choices) {
  TensorVariant variant;
  for (const auto& [name, value] : choices) {
    if (name == kPrecision) {
      variant.precision = stored_precision(name, value);
    } else if (name.starts_with(kNodePrecision)) {
      variant.node_precisions[name.substr(kNodePrecision.size())] = stored_precision(name, value);
    } else {
      set_choice(variant, name, value);
    }
  }
  return variant;
}

VariantChoices TensorVariant::choices() const {
  VariantChoices all = tunable_choices(*this);
  all.emplace(kPrecision, static_cast<int>(precision));
  for (const auto& [node, own] : node_precisions) all[std::string(kNodePrecision) + node] = static_cast<int>(own);
  return all;
}

Precision TensorVariant::precision_of(std::string_view node) const {
  const auto own = node_precisions.find(name_in_model(node));
  return own != node_precisions.end() ? own->second : precision;
}

TensorVariant TensorVariant::usual_best() const {
  return {.precision = precision,
          .node_precisions = node_precisions,
          .heads = kProjectedHeads,
          .lines = kFoldedLines,
          .blend = precision == Precision::Half ? kBlendedResults : kBlendedProbabilities};
}

}  // namespace hexcast::htp::tensor
