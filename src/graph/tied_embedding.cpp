#include "graph/tied_embedding.h"

#include <algorithm>
#include <functional>

#include "graph/layers.h"
#include "graph/rotation.h"

namespace hexcast {

Weight embedding_from_head(const Weight& head, std::vector<float> gains) {
  const Rotation rotation(head.values.columns(), Rotation::kStreamSeed);
  return {
      Tensor::derived(head.values.shape(), head.values,
                      [head, rotation, gains = std::move(gains)](const Tensor& /*source*/, int64_t row, float* out) {
                        const std::span values(out, gains.size());
                        head.read_row(row, out);
                        rotation.undo(values);
                        std::ranges::transform(values, gains, out, std::divides());
                        rotation.apply(values);
                      })};
}

void tie_embedding(Graph& graph, const std::vector<float>& gains) {
  // A small gain magnifies the head's rounding. This is four times the noise of one 8-bit matrix.
  constexpr double kMostNoise = 3e-4;
  constexpr int64_t kRowsTried = 512;
  const ValueId id = Layers(graph).embedding->inputs[1];
  const Weight& table = graph.value(id).constant;
  const Weight& head = *graph.weight(graph.nodes().back(), 1);
  if (head.values.shape() != table.values.shape() || std::ssize(gains) != table.values.columns()) return;
  const Weight derived = embedding_from_head(head, gains);
  std::vector<float> own(gains.size()), other(gains.size());
  double noise = 0, signal = 0;
  for (int64_t i = 0; i < kRowsTried; ++i) {
    table.read_row(i * table.values.rows() / kRowsTried, own.data());
    derived.read_row(i * table.values.rows() / kRowsTried, other.data());
    for (size_t c = 0; c < own.size(); ++c) {
      signal += own[c] * own[c];
      noise += (own[c] - other[c]) * (own[c] - other[c]);
    }
  }
  if (!(noise <= kMostNoise * signal)) return;
  graph.replace_constant(id, derived);
  graph.add_constant(std::string(kTiedGains), {Tensor(DType::F32, {std::ssize(gains)}, gains)});
}

}  // namespace hexcast
