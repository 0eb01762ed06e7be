#include "quantize/weights/head_rounding.h"

#include <cmath>
#include <numeric>

#include "backend/cpu/float_ops.h"
#include "backend/top_tokens.h"
#include "graph/coarse_head.h"
#include "quantize/linear_algebra.h"
#include "quantize/weights/gptq.h"

namespace hexcast {
namespace {

constexpr int64_t kLeastVocabulary = 4096, kRowsPerPart = 4096;
// Evenly spaced rows are kept out of the rounding, to judge it.
constexpr int64_t kJudgingRows = 192;
constexpr double kMostAddedKl = 0.003;

Matrix part_of(const Weight& weight, int64_t first, int64_t count) {
  Matrix part(count, weight.values.columns());
  for (int64_t r = 0; r < count; ++r) weight.read_row(first + r, part.row(r).data());
  return part;
}

std::vector<float> mean_row_of(const Weight& weight) {
  std::vector<double> sums(weight.values.columns());
  std::vector<float> row(sums.size());
  for (int64_t r = 0; r < weight.values.rows(); ++r) {
    weight.read_row(r, row.data());
    std::ranges::transform(sums, row, sums.begin(), std::plus());
  }
  std::ranges::transform(sums, row.begin(), [&](double sum) {
    return static_cast<float>(sum / static_cast<double>(weight.values.rows()));
  });
  return row;
}

Weight round_centred(const Weight& head, const std::vector<float>& mean, const Matrix& inputs, ThreadPool& threads) {
  const Gptq gptq(correlate(inputs, inputs, threads), inputs.rows, threads);
  std::vector<std::byte> pairs;
  std::vector<float> scales;
  for (int64_t first = 0; first < head.values.rows(); first += kRowsPerPart) {
    Matrix part = part_of(head, first, std::min(kRowsPerPart, head.values.rows() - first));
    for (int64_t r = 0; r < part.rows; ++r)
      std::ranges::transform(part.row(r), mean, part.row(r).begin(), std::minus());
    const Weight rounded = gptq.round(part, DType::I4, nullptr, Gptq::Effort::Quick);
    pairs.insert(pairs.end(), rounded.values.bytes().begin(), rounded.values.bytes().end());
    std::ranges::copy(rounded.scales.as<float>(), std::back_inserter(scales));
  }
  return {Tensor(DType::I4, head.values.shape(), std::move(pairs)),
          Tensor(DType::F32, {head.values.rows()}, std::move(scales))};
}

// Both are changed.
double kl_after_rescoring(std::span<float> exact, std::span<float> coarse, float shift) {
  TopTokens top;
  for (float& logit : coarse) logit += shift;
  for (const Candidate best : top.of(coarse, CoarseHead::kRescored)) coarse[best.token] = exact[best.token];
  cpu::softmax(exact);
  cpu::softmax(coarse);
  double kl = 0;
  for (size_t token = 0; token < exact.size(); ++token) {
    if (exact[token] > 1e-9F) kl += exact[token] * std::log(exact[token] / coarse[token]);
  }
  return kl;
}

}  // namespace

void add_coarse_head(Graph& graph, const Matrix& inputs, ThreadPool& threads) {
  const Weight head = *graph.weight(graph.nodes().back(), 1);
  if (head.values.rows() < kLeastVocabulary || inputs.columns % 2 != 0 || inputs.rows < 4 * kJudgingRows) return;
  Matrix fitted(0, inputs.columns), judged(0, inputs.columns);
  for (int64_t r = 0; r < inputs.rows; ++r) {
    Matrix& set = r % (inputs.rows / kJudgingRows) == 0 ? judged : fitted;
    set.values.insert(set.values.end(), inputs.row(r).begin(), inputs.row(r).end());
    ++set.rows;
  }
  const std::vector<float> mean = mean_row_of(head);
  const Weight rows = round_centred(head, mean, fitted, threads);

  Matrix exact = project(judged, head, threads), coarse = project(judged, rows, threads);
  const Weight* bias = graph.weight(graph.nodes().back(), 2);
  const std::vector<float> biases = bias != nullptr ? bias->to_floats() : std::vector<float>(exact.columns);
  Range seen;
  double kl = 0;
  for (int64_t r = 0; r < judged.rows; ++r) {
    for (Matrix* logits : {&exact, &coarse})
      std::ranges::transform(logits->row(r), biases, logits->row(r).begin(), std::plus());
    const auto [low, high] = std::ranges::minmax(coarse.row(r));
    seen = {std::min(seen.low, low), std::max(seen.high, high)};
    const float shift = std::inner_product(mean.begin(), mean.end(), judged.row(r).begin(), 0.0F);
    kl += kl_after_rescoring(exact.row(r), coarse.row(r), shift) / static_cast<double>(judged.rows);
  }
  head.values.release_pages();
  if (!(kl <= kMostAddedKl)) return;
  graph.add_constant(std::string(CoarseHead::kRows), rows);
  graph.add_constant(std::string(CoarseHead::kMeanRow), {Tensor(DType::F32, {inputs.columns}, mean)});
  graph.set_range(graph.nodes().size() - 1, inner::kCoarseLogits,
                  Tensor(DType::F32, {2, 1}, std::vector{seen.low, seen.high}));
}

}  // namespace hexcast
