#pragma once

#include <vector>

#include "graph/signature.h"
#include "runtime/devices.h"

namespace hexcast {

// A model that takes tensors and gives tensors, open on a device.
class Network {
 public:
  virtual ~Network() = default;

  // One for each size that a bundle was compiled for, or for each method or graph of another tool's file.
  [[nodiscard]] virtual std::vector<Signature> signatures() const = 0;
  // The inputs must have that signature's order, types and shapes. A NaN or an infinity among them is an InvalidInput.
  std::vector<Tensor> run(size_t signature, const std::vector<Tensor>& inputs);
  // Inputs of a signature without open dimensions that the model can run on, drawn from `seed`.
  virtual std::vector<Tensor> generate_inputs(size_t signature, uint64_t seed) = 0;

  Device device = Device::Cpu;  // of the last run, and never Device::Auto
  bool emulated = false;
  // The caller never changes a tensor's bytes. One that it gives again is then not checked or converted again.
  bool keeps_inputs = false;
  Usage usage;                 // the NPU's calls so far
  uint64_t cpu_fallbacks = 0;  // runs that `auto` gave the CPU, since the NPU could not be trusted with their inputs

 private:
  virtual std::vector<Tensor> compute(size_t signature, const std::vector<Tensor>& inputs) = 0;

  std::vector<Tensor> steady_;
};

// Throws an InvalidInput that names the first input with a NaN or an infinity.
void check_finite_inputs(const Signature& signature, const std::vector<Tensor>& inputs);

}  // namespace hexcast
