#pragma once

#include <optional>

#include "bundle/manifest.h"
#include "compile/calibration/corpus.h"
#include "formats/safetensors.h"

namespace hexcast {

// The float model's answers on the measuring text, small enough to keep in the bundle, so that a chip that is added
// later is measured in the same way. For each token it holds every likely successor and an evenly spaced sample of the
// rest, weighted so that the KL divergence from it is unbiased.
class ReferenceOutputs {
 public:
  ReferenceOutputs(const Graph& checkpoint, const Corpus& texts, ThreadPool& threads, Reporter& reporter,
                   std::span<const PictureRows> rows = {});
  explicit ReferenceOutputs(TensorMap stored) : tensors_(std::move(stored)) {}

  [[nodiscard]] const TensorMap& tensors() const { return tensors_; }

  // Further ones are stored with it: on texts with attention sinks, and on answers about pictures.
  static constexpr std::string_view kSinks = "sinks.", kPictures = "pictures.";
  void attach(std::string_view kind, const ReferenceOutputs& further);
  [[nodiscard]] std::optional<ReferenceOutputs> attached(std::string_view kind) const;

  // Runs the texts in calls of `chunk` tokens. Those about pictures need a `placer`.
  [[nodiscard]] Accuracy measure(Session& session, size_t chunk, std::string_view task, Reporter& reporter,
                                 RowPlacer* placer = nullptr) const;

 private:
  TensorMap tensors_;
};

}  // namespace hexcast
