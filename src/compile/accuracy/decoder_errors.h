#pragma once

#include "compile/accuracy/layer_errors.h"
#include "compile/accuracy/reference_outputs.h"
#include "compile/target/chip_builder.h"

namespace hexcast {

// Measures the quantized decoder in a staged bundle: on a designed chip's simulator, or with no chip on the CPU.
class DecoderErrors {
 public:
  DecoderErrors(Compilation& compilation, fs::path folder, const Component& component);

  [[nodiscard]] Accuracy accuracy(const ChipBuilder& chip) const;
  // The KL on texts with attention sinks, if the reference outputs have any.
  [[nodiscard]] std::optional<double> sink_error(const ChipBuilder* chip) const;
  // On the answers about pictures, with these rows for them.
  [[nodiscard]] Accuracy picture_accuracy(std::span<const PictureRows> rows, const ChipBuilder* chip) const;
  // Where the error enters. Without the checkpoint, only the NPU's own.
  [[nodiscard]] std::vector<LayerError> trace_error(const Graph* checkpoint, const ChipBuilder* chip) const;
  // The same for the manifest: rounded, and kept in the journal.
  [[nodiscard]] std::vector<LayerError> record_error(const Graph* checkpoint, const ChipBuilder* chip) const;

 private:
  [[nodiscard]] AttentionSinks attention_sinks() const;
  [[nodiscard]] std::unique_ptr<htp::Executor> simulator(const ChipBuilder& chip) const;
  [[nodiscard]] Session open(const ChipBuilder* chip) const;
  [[nodiscard]] Accuracy measure(const ReferenceOutputs& texts, const std::string& what, const ChipBuilder* chip) const;

  fs::path folder_;
  const Component& component_;
  Journal& journal_;
  ThreadPool& threads_;
  Reporter& reporter_;
  Graph graph_;
  ReferenceOutputs reference_outputs_;
};

}  // namespace hexcast
