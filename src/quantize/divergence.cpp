#include "quantize/divergence.h"

#include <algorithm>
#include <functional>
#include <numeric>

#include "backend/cpu/float_ops.h"
#include "quantize/linear_algebra.h"

namespace hexcast {

Divergence::Divergence(const Graph& graph, Matrix reference, ThreadPool& threads)
    : head_(*graph.weight(graph.nodes().back(), 1)),
      reference_(std::move(reference)),
      threads_(threads),
      successors_(reference_.rows) {
  constexpr int64_t kSuccessors = 32;
  Matrix logits = project(reference_, head_, threads);
  threads.for_each(logits.rows, [&](int64_t r, int /*worker*/) {
    cpu::softmax(logits.row(r));
    std::vector<Successor> all;
    for (const float probability : logits.row(r)) all.push_back({probability, std::ssize(all)});
    std::vector<Successor>& kept = successors_[r];
    kept.resize(std::min(kSuccessors, logits.columns));
    std::ranges::partial_sort_copy(all, kept, std::greater(), &Successor::probability, &Successor::probability);
    float total = 0;
    for (const Successor& successor : kept) total += successor.probability;
    for (Successor& successor : kept) successor.probability /= total;
  });
}

std::vector<double> Divergence::of(const Matrix& states, const Matrix& baseline) const {
  const int64_t versions = states.rows / reference_.rows;
  Matrix variances(versions, reference_.rows);
  threads_.for_each(reference_.rows, [&](int64_t r, int /*worker*/) {
    Matrix head_rows(std::ssize(successors_[r]), states.columns);
    for (int64_t i = 0; i < head_rows.rows; ++i) head_.read_row(successors_[r][i].token, head_rows.row(i).data());
    std::vector<float> change(states.columns);
    for (int64_t version = 0; version < versions; ++version) {
      std::ranges::transform(states.row(version * reference_.rows + r), baseline.row(r), change.begin(), std::minus());
      double mean = 0;
      double mean_square = 0;
      for (int64_t i = 0; i < head_rows.rows; ++i) {
        const double logit = std::transform_reduce(change.begin(), change.end(), head_rows.row(i).begin(), 0.0F);
        mean += successors_[r][i].probability * logit;
        mean_square += successors_[r][i].probability * logit * logit;
      }
      variances.row(version)[r] = static_cast<float>(std::max(mean_square - mean * mean, 0.0));
    }
  });
  std::vector<double> divergences;
  for (int64_t version = 0; version < versions; ++version) {
    const std::span<const float> row = variances.row(version);
    divergences.push_back(std::accumulate(row.begin(), row.end(), 0.0) / 2 / static_cast<double>(row.size()));
  }
  return divergences;
}

}  // namespace hexcast
