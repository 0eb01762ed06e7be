#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "backend/cpu/tensor/evaluator.h"
#include "bundle/bundle.h"
#include "runtime/tensor/network.h"
#include "runtime/tensor/text_ports.h"
#include "text/tokenizer/tokenizer.h"

namespace hexcast {

// A bundle that turns a text into a vector, or a query and a document into a score, open on a device.
class TextEncoder {
 public:
  using Text = text::FramedText;

  // An Error if the bundle has no tokenizer or is no such model. `threads` and `reporter` must outlive it.
  // `network` is the bundle's, if that is open already.
  TextEncoder(const Bundle& bundle, const ModelOptions& options, ThreadPool& threads, Reporter& reporter,
              std::shared_ptr<Network> network = nullptr);

  [[nodiscard]] TextTask task() const { return task_; }
  [[nodiscard]] size_t most_tokens() const { return most_tokens_; }
  [[nodiscard]] size_t dimensions() const { return dimensions_; }
  [[nodiscard]] const Tokenizer& tokenizer() const { return tokenizer_; }
  [[nodiscard]] const Network& network() const { return *network_; }

  // A text's own tokens. Of a text that is far too long it gives only a start that is too long as well.
  // Any thread may call this and the next, also during run().
  [[nodiscard]] Tokens tokenize(std::string_view text) const;
  // Frames one text or a pair. With `truncate` they are cut to fit, the longer of a pair first, as in transformers.
  [[nodiscard]] Text frame(std::vector<Tokens> texts, bool truncate) const;

  // Runs as many of the first texts as make a good batch, and returns a pooled vector for each, not normalized.
  // Each has 1 to most_tokens() tokens. One thread at a time may call it.
  std::vector<std::vector<float>> run_batch(std::span<const Text> texts);

 private:
  [[nodiscard]] size_t size_for(const Text& text) const;
  [[nodiscard]] std::vector<Tensor> padded_inputs(const Text& text) const;
  [[nodiscard]] std::vector<float> pooled(const Tensor& output, size_t tokens) const;
  std::vector<std::vector<float>> run_packed(std::span<const Text> texts);
  void check_packing();

  Bundle bundle_;
  ThreadPool& threads_;
  Tokenizer tokenizer_;
  std::shared_ptr<Network> network_;
  std::vector<Signature> sizes_;
  TextTask task_ = TextTask::Embedding;
  size_t most_tokens_ = 0;
  size_t dimensions_ = 0;
  size_t longest_size_ = 0;
  std::shared_ptr<cpu::PackedWeights> weights_;  // null unless the CPU runs texts at their own lengths
};

// An Error if what lies under the mask changes the result, as in ConvBERT, since that result is then not the text's.
void check_padding(const Graph& size, const Tokenizer& tokenizer, ThreadPool& threads);

// Scales it to a length of 1, unless it is all zeros.
void normalize(std::span<float> vector);
// A reranker's logit as a score from 0 to 1.
double relevance_of(float logit);

}  // namespace hexcast
