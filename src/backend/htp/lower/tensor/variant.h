#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "backend/htp/lower/tuning.h"
#include "graph/precision.h"

namespace hexcast::htp::tensor {

// The ways to write the same graph in the NPU's ops. The numbers are stored in bundles.
struct TensorVariant {
  Precision precision = Precision::Half;  // it is the recipe's, and no tuner's to change
  // Of the nodes that need a wider type than that, by their names in the model.
  std::map<std::string, Precision, std::less<>> node_precisions;

  enum Heads : uint8_t {
    kBatchedHeads,
    kSlicedHeads,     // each head attends on its own
    kProjectedHeads,  // and has its own rows of the projections, so that nothing is transposed
  };
  int heads = kBatchedHeads;

  // A head scores this many queries at a time, so that the scores stay in VTCM; 0 for all at once.
  int queries = 0;
  int schedule = 0;  // see NpuGraph

  // Outside attention a long sequence lies in this many rows, as a decoder's does, and then spills less.
  static constexpr int kManyRows = 16;
  int token_rows = 1;

  enum Lines : uint8_t {
    kPlainLines,
    kFoldedLines,  // a convolution along one long line works on several rows, which overlap by its window
  };
  int lines = kPlainLines;

  enum Blend : uint8_t {
    kBlendedProbabilities,
    kBlendedResults,  // (c P + C) V is worked out as c (P V) + C V, which has fewer elements to blend
  };
  int blend = kBlendedProbabilities;

  enum Stem : uint8_t {
    kPlainStem,
    kStackedStem,  // a strided convolution of few channels reads each stride's pixels as channels
  };
  int stem = kPlainStem;

  enum Linear : uint8_t {
    kConvLinear,
    kFullyConnectedLinear,  // in fp16 only
  };
  int linear = kConvLinear;

  static std::span<const TuningParameter<TensorVariant>> parameters();
  // An unknown choice is an Error.
  static TensorVariant from(const VariantChoices& choices);
  [[nodiscard]] VariantChoices choices() const;
  [[nodiscard]] Precision precision_of(std::string_view node) const;
  // The usual winner among those of the same precision.
  [[nodiscard]] TensorVariant usual_best() const;
};

// Without the number that tells apart the nodes that one of the model's has become.
inline std::string_view name_in_model(std::string_view node) { return node.substr(0, node.rfind('#')); }

}  // namespace hexcast::htp::tensor
