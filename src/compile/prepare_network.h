#pragma once

#include <memory>
#include <vector>

#include "bundle/bundle.h"
#include "compile/accuracy/judge.h"
#include "compile/compile.h"
#include "compile/tensor_source.h"
#include "soc/soc.h"

namespace hexcast {

// A model that takes tensors, in its recipe, ready for any chip.
struct PreparedNetwork {
  Component component;
  std::vector<Graph> sizes;
  Examples examples;
  Noise file_noise;  // of a dynamically quantized file, against its own weights in floats
};

class NetworkPreparation {
 public:
  virtual ~NetworkPreparation() = default;

  // Still in floats.
  [[nodiscard]] virtual const PreparedNetwork& imported() const = 0;
  // Of all that the next depends on.
  [[nodiscard]] virtual std::string fingerprint() const = 0;
  // Calibrates each size and rounds its weights. Call it once.
  virtual PreparedNetwork quantize() = 0;
};

// Imports each size and reads the samples. Whatever cannot work is refused here. `source` must outlive the result.
std::unique_ptr<NetworkPreparation> import_network(const TensorSource& source, const CompileOptions& options,
                                                   const std::vector<const Soc*>& socs, ThreadPool& threads,
                                                   Reporter& reporter);

// For a chip that is added to a bundle: the examples that its compile chose from the same samples, which are --calib's
// or else a text encoder's built-in ones. Other samples than those are an Error.
Examples read_examples(const CompileOptions& options, const Bundle& bundle, Reporter& reporter);

// The same for a NetworkPart.
Examples examples_from(MadeSamples made, const std::vector<Graph>& sizes);

void check_fp16(const Recipe& recipe, const std::vector<const Soc*>& socs);

}  // namespace hexcast
