#include "import/meta_weights.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numeric>

namespace hexcast {
namespace {

// A derived tensor releases one source only, so the slices are released as a pass over them ends.
Tensor joined(const std::vector<Tensor>& slices, bool side_by_side) {
  Shape shape = slices.front().shape();
  (side_by_side ? shape.back() : shape.front()) *= std::ssize(slices);
  return Tensor::derived(shape, slices.front(), [slices, side_by_side](const Tensor& first, int64_t row, float* out) {
    const int64_t inner_row = row % first.rows();
    for (const Tensor& slice : side_by_side ? std::span(slices) : std::span(slices).subspan(row / first.rows(), 1)) {
      slice.read_row(inner_row, out);
      out += slice.columns();
      if (inner_row + 1 == first.rows()) slice.release_pages();
    }
  });
}

std::vector<double> log_row_lengths(const Tensor& matrix) {
  std::vector<float> row(matrix.columns());
  std::vector<double> lengths(matrix.rows());
  for (int64_t r = 0; r < matrix.rows(); ++r) {
    matrix.read_row(r, row.data());
    lengths[r] = std::log(std::inner_product(row.begin(), row.end(), row.begin(), 1e-30)) / 2;
  }
  matrix.release_pages();
  return lengths;
}

}  // namespace

SavedWeights join_model_parallel(const std::vector<SavedWeights>& parts, const std::string& source) {
  SavedWeights whole = parts.front();
  const auto norm = whole.tensors.find("norm.weight");
  const int64_t width = norm == whole.tensors.end() ? 0 : norm->second.size();
  for (auto& [name, tensor] : whole.tensors) {
    std::vector<Tensor> slices;
    for (const SavedWeights& part : parts) {
      const auto found = part.tensors.find(name);
      if (found == part.tensors.end() || found->second.shape() != tensor.shape()) {
        throw Error(fmt::format("the consolidated.NN.pth files in {} differ in their tensor {}", source, name),
                    "keep the parts of one model, and no others, in its folder");
      }
      slices.push_back(found->second);
    }
    const bool writes_stream = name.find(".wo.") != std::string::npos || name.find(".w2.") != std::string::npos;
    if (tensor.shape().size() == 2) {
      // Llama 2 splits its embedding by columns, and Llama 3 by rows.
      tensor = joined(slices, writes_stream || (name == "tok_embeddings.weight" && tensor.columns() != width));
    } else if (tensor.shape().size() == 1 && name.ends_with(".bias") && !writes_stream) {
      tensor = joined(slices, true);
    }
  }
  return whole;
}

std::optional<bool> pairs_look_adjacent(const DecoderConfig& config, const TensorNames& names,
                                        const WeightSet& weights) {
  constexpr int64_t kLayersRead = 8, kFewestPairs = 128;
  constexpr double kClearRatio = 2;
  const int64_t turned = config.rope.turned_of(config.head_size);
  double adjacent_gap = 0;
  double apart_gap = 0;
  int64_t pairs = 0;
  for (int64_t layer = 0; layer < std::min(config.layers, kLayersRead); ++layer) {
    for (const std::string_view part : {names.q, names.k}) {
      const Tensor* matrix = weights.find(fmt::format("{}.{}.{}.weight", names.layers, layer, part));
      if (matrix == nullptr || matrix->rows() % config.head_size != 0) return std::nullopt;
      const std::vector<double> lengths = log_row_lengths(*matrix);
      for (int64_t head = 0; head < matrix->rows(); head += config.head_size) {
        for (int64_t pair = 0; pair < turned / 8; ++pair, ++pairs) {
          adjacent_gap += std::abs(lengths[head + 2 * pair] - lengths[head + 2 * pair + 1]);
          apart_gap += std::abs(lengths[head + pair] - lengths[head + pair + turned / 2]);
        }
      }
    }
  }
  if (pairs >= kFewestPairs && apart_gap > kClearRatio * adjacent_gap) return true;
  if (pairs >= kFewestPairs && adjacent_gap > kClearRatio * apart_gap) return false;
  return std::nullopt;
}

}  // namespace hexcast
