#pragma once

#include <optional>
#include <vector>

#include "bundle/manifest.h"
#include "formats/safetensors.h"
#include "graph/graph.h"

namespace hexcast {

// No made-up number is larger.
inline constexpr float kGeneratedPeak = 3;

// Inputs to measure a model's error on.
struct Example {
  std::vector<Tensor> inputs;
  std::vector<Tensor> outputs;   // the float model's, where they are stored
  std::vector<Tensor> expected;  // a Judge's
  double settled = 0;            // the noise that was left in it, where no change was worth its cost
  bool is_sample = false;        // the user's own, and not made up
};

// What a compile knows of its inputs: a few samples with the float model's outputs, and how far all of them reach.
// From that it makes the examples, the same each time. None of it goes into a bundle.
class Examples {
 public:
  Examples() = default;
  // From tensors(), as a journal keeps them. They are copied, so that their file may go.
  explicit Examples(const TensorMap& stored);
  [[nodiscard]] const TensorMap& tensors() const { return tensors_; }

  // Takes note of a sample's size.
  void count_in(const std::vector<Tensor>& inputs);
  // `outputs` is empty where the float model is not at hand.
  void add(size_t size, const std::vector<Tensor>& inputs, const std::vector<Tensor>& outputs);

  // Says that the samples show all that will come. Nothing is then made up, and no input is tried louder or quieter.
  void close();
  [[nodiscard]] bool is_closed() const;

  // Of one input, over all samples. None without samples.
  [[nodiscard]] std::optional<InputRange> envelope(size_t input) const;
  // Inputs like the samples, where those are too few to show what else may come, or leave an input or a mask idle.
  [[nodiscard]] std::vector<std::vector<Tensor>> stand_ins(const Graph& graph, size_t size, uint64_t seed) const;
  // The samples, as loud and as quiet as any, and their stand-ins; or else an input of each texture.
  [[nodiscard]] std::vector<Example> of(const Graph& graph, size_t size) const;

 private:
  [[nodiscard]] std::vector<Example> stored(const Graph& graph, size_t size) const;
  [[nodiscard]] int64_t sample_count() const;

  TensorMap tensors_;
};

// Multiplied so that its largest magnitude is `peak`, unless that is 0 already.
Tensor with_peak(const Tensor& tensor, double peak);

}  // namespace hexcast
