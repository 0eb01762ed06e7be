#pragma once

#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "models/huggingface/quantized_format.h"

namespace hexcast {

// The tensors of one matrix. Each is taken out of the checkpoint as it is asked for.
class QuantizedModule {
 public:
  QuantizedModule(SavedWeights& weights, std::string prefix, std::string_view source,
                  const QuantizedFormat::Layout& layout)
      : weights_(weights), prefix_(std::move(prefix)), source_(source), layout_(layout) {}

  // `qweight` is [inputs packed, outputs]; `qzeros` is [groups, outputs packed]; `scales` is [groups, outputs].
  Tensor from_gptq(bool zeros_are_one_less);

  // `qweight` is [inputs, outputs packed], and a word holds its four even outputs and then the odd ones.
  Tensor from_awq();

  // Codes in the matrix's own layout, with a scale for each block of rows and columns.
  Tensor from_rows(const std::string& scale_name);

  // Bytes that are filled from their low bits up, or else I8, with a scale for each row or for equal parts of it.
  Tensor from_gemma(const std::string& codes_name, const std::string& scale_name, int64_t bits);

 private:
  [[nodiscard]] Error misfit(const std::string& part) const;
  Tensor take(const std::string& part);
  Tensor matrix(const std::string& part, DType dtype);
  Tensor floats(const std::string& part);
  [[nodiscard]] int64_t block_size(std::span<const int64_t> sizes, int64_t length, int64_t blocks,
                                   const std::string& part) const;

  // Of each column: as the checkpoint lists them, or else in runs.
  std::vector<int64_t> groups_of(const std::string& part, const std::string& scale_part, int64_t columns,
                                 int64_t count);
  Tensor row_codes();

  // One for each scale, or none. Beside packed codes they are packed too, down the rows.
  std::vector<float> zero_points(const Tensor& scales);

  SavedWeights& weights_;
  std::string prefix_;  // with its dot
  std::string_view source_;
  const QuantizedFormat::Layout& layout_;
  int64_t bits_ = 0;  // of packed rows
};

}  // namespace hexcast
