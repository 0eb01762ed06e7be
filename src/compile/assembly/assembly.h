#pragma once

#include "compile/compilation.h"
#include "runtime/tensor/network.h"

namespace hexcast {

// The components of one kind of model: what each is made from, and how they are measured together.
class Assembly {
 public:
  virtual ~Assembly() = default;

  // As ComponentCompiler's, for all of them.
  virtual std::string import(std::optional<ModelPlace> place, Manifest& manifest) = 0;
  virtual void quantize() = 0;
  virtual void adopt(const Bundle& bundle) = 0;
  // The whole model's error on held-out inputs, unless it has one component or is not calibrated. `chips` has each
  // component's designed build for one chip, or is empty for the CPU.
  virtual std::optional<Accuracy> measure(std::span<const ChipBuilder* const> chips) = 0;

  std::vector<std::unique_ptr<ComponentCompiler>> compilers;  // in the manifest's order
};

std::unique_ptr<Assembly> make_lone_assembly(Compilation& compilation, Component::Kind kind);
std::unique_ptr<Assembly> make_speech_assembly(Compilation& compilation);
std::unique_ptr<Assembly> make_vision_assembly(Compilation& compilation);

// A staged network on the chip's simulator, or without a chip on the CPU.
std::unique_ptr<Network> staged_network(const ComponentCompiler& compiler, const ChipBuilder* chip,
                                        ThreadPool& threads);
// --calib's file, or up to `most` of those in its folder, spread evenly.
std::vector<fs::path> calibration_files(const fs::path& source, size_t most);

}  // namespace hexcast
