#include "quantize/sensitivity.h"

#include <algorithm>
#include <cmath>

#include "quantize/divergence.h"
#include "quantize/gptq.h"
#include "quantize/linear_algebra.h"

namespace hexcast {
namespace {

constexpr size_t kProbes = 6, kProbeLength = 72;
// A rough rounding will do here: this many tokens for each column of the widest matrix, up to a limit.
constexpr int64_t kTokensPerColumn = 3, kMostTokens = 8192;

// Matrices that read one value, in their groups. Q and K are one convolution on the NPU.
struct Readers {
  Tap input;
  std::vector<std::vector<ValueId>> groups;
};

std::vector<Readers> readers_in(const Graph& graph, NodeSpan layer) {
  using namespace layer_node;
  const std::vector<ValueId>& a = graph.nodes()[layer.first + kAttention].inputs;
  const std::vector<ValueId>& m = graph.nodes()[layer.first + kMlp].inputs;
  return {{{layer.first + kAttentionNorm, inner::kOutput}, {{a[attention::Q], a[attention::K]}, {a[attention::V]}}},
          {{layer.first + kAttention, inner::kContext}, {{a[attention::Out]}}},
          {{layer.first + kMlpNorm, inner::kOutput}, {{m[mlp::Gate], m[mlp::Up]}}},
          {{layer.first + kMlp, inner::kProduct}, {{m[mlp::Down]}}}};
}

class Survey {
 public:
  Survey(const Graph& wide, std::span<const Passage> sample, std::vector<Passage> probes, ThreadPool& threads)
      : wide_(wide),
        parts_(wide),
        threads_(threads),
        sample_(sample),
        probes_(std::move(probes)),
        sample_states_(embed(wide, sample_)),
        probe_states_(embed(wide, probes_)),
        divergence_(wide, run_to_head(0, probe_states_), threads) {}

  // Layers must come in order.
  void measure_layer(int index, std::vector<Sensitivity>& results) {
    const NodeSpan layer = parts_.layers[index];
    const std::vector<Readers> all_readers = readers_in(wide_, layer);
    std::map<Tap, Matrix> inputs;
    for (const Readers& readers : all_readers) inputs.emplace(readers.input, Matrix(0, 0));
    sample_states_ = run_excerpt(wide_, {.nodes = layer, .taps = &inputs}, sample_states_, sample_, threads_);
    const std::vector<float> token_weights = norm_factors(sample_states_, wide_.nodes()[layer.end]);

    const size_t first_result = results.size();
    Matrix versions(0, parts_.width);
    for (const Readers& readers : all_readers) {
      Matrix& x = inputs.at(readers.input);
      if (readers.input.second != inner::kOutput) scale_rows(x, token_weights);
      for (const Graph& trial : trials(readers, std::move(x))) {
        const Matrix states = run_excerpt(trial, {layer}, probe_states_, probes_, threads_);
        versions.values.insert(versions.values.end(), states.values.begin(), states.values.end());
        versions.rows += states.rows;
      }
      for (const std::vector<ValueId>& group : readers.groups) results.push_back({group});
    }
    const std::vector<double> divergences = divergence_.of(run_to_head(index + 1, versions));
    for (size_t i = 0; i < divergences.size(); ++i) {
      Sensitivity& result = results[first_result + i];
      for (const ValueId id : result.matrices) result.weights += element_count(wide_.value(id).shape);
      result.kl = can_narrow(result.matrices[0]) && std::isfinite(divergences[i]) ? divergences[i] : INFINITY;
    }
    probe_states_ = run_excerpt(wide_, {layer}, probe_states_, probes_, threads_);
    for (const Value& value : wide_.values()) value.constant.values.release_pages();
  }

 private:
  [[nodiscard]] bool can_narrow(ValueId matrix) const { return wide_.width(matrix) % 2 == 0; }

  [[nodiscard]] Matrix run_to_head(int first_layer, const Matrix& states) const {
    return run_excerpt(wide_, {nodes_before_head(parts_, first_layer), cpu::Arithmetic::Integer}, states, probes_,
                       threads_);
  }

  // For each group, the model with that group rounded.
  [[nodiscard]] std::vector<Graph> trials(const Readers& readers, Matrix x) const {
    Matrix moments = correlate(x, x, threads_);
    x = Matrix(0, 0);
    std::vector<float> factors(moments.rows, 1);
    if (readers.input.second == inner::kProduct) {
      factors = column_factors(to_matrix(wide_.value(readers.groups[0][0]).constant), moments);
    }
    const std::vector<float> inverses = reciprocals(factors);
    scale_rows(moments, inverses);
    scale_columns(moments, inverses);
    const Gptq gptq(moments, sample_states_.rows, threads_);

    std::vector<Graph> graphs;
    for (const std::vector<ValueId>& group : readers.groups) {
      Graph& trial = graphs.emplace_back(wide_);
      for (const ValueId id : group) {
        if (!can_narrow(id)) continue;
        Matrix weights = to_matrix(wide_.value(id).constant);
        scale_columns(weights, factors);
        weights = to_matrix(gptq.round(weights, DType::I4, nullptr, Gptq::Effort::Quick));
        scale_columns(weights, inverses);
        trial.replace_constant(id, to_weight(std::move(weights)));
      }
    }
    return graphs;
  }

  const Graph& wide_;
  Layers parts_;
  ThreadPool& threads_;
  std::span<const Passage> sample_;  // to round by
  std::vector<Passage> probes_;      // to measure on
  Matrix sample_states_;
  Matrix probe_states_;
  Divergence divergence_;
};

}  // namespace

std::vector<Sensitivity> measure_sensitivities(const Graph& wide, std::span<const Passage> passages,
                                               ThreadPool& threads, Reporter& reporter) {
  const Layers parts(wide);
  Progress progress(reporter, "Finding the sensitive weights", parts.count() * (parts.count() + 1) / 2.0);
  const int64_t widest = wide.width(wide.nodes()[parts.layers[0].first + layer_node::kMlp].inputs[mlp::Down]);
  // The probes come from the passages that the sample leaves, where there are two or more.
  size_t taken = 0;
  int64_t tokens = 0;
  do {
    tokens += std::ssize(passages[taken++].rest);
  } while (tokens < std::min(kTokensPerColumn * widest, kMostTokens) && taken < passages.size() * 3 / 4);
  std::vector<Passage> probes = pieces_of(passages.subspan(taken < passages.size() ? taken : 0), kProbes, kProbeLength);
  open_passages(probes, wide, threads);

  Survey survey(wide, passages.first(taken), std::move(probes), threads);
  std::vector<Sensitivity> results;
  for (int layer = 0; layer < parts.count(); ++layer) {
    survey.measure_layer(layer, results);
    progress.advance(parts.count() - layer);
  }
  std::ranges::sort(results, {}, [](const Sensitivity& group) {
    return std::pair(-group.kl / static_cast<double>(group.weights), group.matrices[0]);
  });
  return results;
}

Widening::Widening(std::vector<Sensitivity> ranked, double share) {
  double room = 0;
  for (const Sensitivity& group : ranked) room += share * static_cast<double>(group.weights);
  for (Sensitivity& group : ranked) {
    if (static_cast<double>(group.weights) <= room || std::isinf(group.kl)) {
      room -= static_cast<double>(group.weights);
      matrices_.insert(group.matrices.begin(), group.matrices.end());
    } else {
      narrow_.push_back(std::move(group));
    }
  }
}

bool Widening::reduce_error(double ratio) {
  if (narrow_.empty()) return false;
  double excess = 0;
  for (const Sensitivity& group : narrow_) excess += (1 - ratio) * group.kl;
  auto next = narrow_.begin();
  do {
    excess -= next->kl;
    matrices_.insert(next->matrices.begin(), next->matrices.end());
  } while (++next != narrow_.end() && excess > 0);
  narrow_.erase(narrow_.begin(), next);
  return true;
}

}  // namespace hexcast
