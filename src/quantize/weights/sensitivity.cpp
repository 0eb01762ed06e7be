#include "quantize/weights/sensitivity.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "quantize/divergence.h"
#include "quantize/linear_algebra.h"
#include "quantize/weights/gptq.h"

namespace hexcast {
namespace {

// A rough rounding will do here: this many tokens for each column of the widest matrix, up to a third of all.
constexpr int64_t kTokensPerColumn = 3;
// Following each error to the end would cost the square of the depth. Only the first layer's go all the way, as a
// gauge. The others go through `horizon` further layers, and from there are taken to grow or fade as the gauge does.
struct Effort {
  size_t probes;
  size_t probe_length;
  int horizon;
  int64_t most_sample_tokens;
};
// A wide model's errors are averages over more weights, and need less text to rank.
constexpr Effort kUsualEffort{6, 72, 8, INT64_MAX}, kEffortIfWide{4, 56, 2, 1024};
// From this width on a model is wide. A longer row is rounded in parts, each for its own inputs.
constexpr int64_t kWideStream = 2048;
constexpr auto kArithmetic = cpu::Arithmetic::Integer;

// Matrices that read one value, in their groups.
struct Readers {
  Tap input;
  std::vector<std::vector<ValueId>> groups;
  bool is_rescaled = false;  // whether the rounding may even out that value's channels
};

std::vector<Readers> readers_in(const Graph& graph, Branch branch) {
  const Node& node = graph.nodes()[branch.op];
  const BlockInfo& block = block_of(node);
  Readers of_stream{.input = {branch.norm, inner::kOutput}};
  for (const Projection& reader : block.readers) {
    if (reader.keeps_8_bits) continue;
    of_stream.groups.resize(reader.group + 1);
    of_stream.groups.back().push_back(node.inputs[reader.weight]);
  }
  return {of_stream,
          {{branch.op, block.writer_input}, {{node.inputs[block.writer.weight]}}, block.linear_reader != kNoInput}};
}

Matrix columns_of(const Matrix& matrix, int64_t first, int64_t count) {
  Matrix part(matrix.rows, count);
  for (int64_t r = 0; r < matrix.rows; ++r) std::ranges::copy(matrix.row(r).subspan(first, count), part.row(r).begin());
  return part;
}

class Survey {
 public:
  Survey(const Graph& eight_bit, std::span<const Passage> sample, std::vector<Passage> probes, int horizon,
         ThreadPool& threads)
      : horizon_(horizon),
        eight_bit_(eight_bit),
        parts_(eight_bit),
        threads_(threads),
        sample_(sample),
        probes_(std::move(probes)),
        sample_states_(embed(eight_bit, sample_)),
        probe_states_(embed(eight_bit, probes_)),
        states_ahead_(run_layers(0, horizon_, probe_states_)),
        divergence_(eight_bit, normalized(run_layers(horizon_, parts_.count(), states_ahead_)), threads) {}

  // Layers must come in order. Returns the gauge's divergence at the depth where this layer's were measured.
  double measure_layer(int index, std::vector<Sensitivity>& results) {
    const NodeSpan layer = parts_.layers[index];
    const size_t first_result = results.size();
    Matrix versions(0, parts_.width);
    for (const Branch branch : parts_.branches_of(layer)) {
      std::map<Tap, Matrix> taps = advance_sample(branch);
      if (matrices_of(eight_bit_.nodes()[branch.op]).empty()) continue;
      for (const Readers& readers : readers_in(eight_bit_, branch)) {
        for (const Graph& trial : trials(readers, taps.at(readers.input))) {
          const Matrix states = run_excerpt(trial, {layer, kArithmetic}, probe_states_, probes_, threads_);
          versions.values.insert(versions.values.end(), states.values.begin(), states.values.end());
          versions.rows += states.rows;
        }
        for (const std::vector<ValueId>& group : readers.groups) results.push_back({group});
      }
    }
    states_ahead_ = run_layers(index + horizon_, 1, states_ahead_);
    versions = run_layers(index + 1, horizon_, versions);
    gauge_ = index == 0 ? versions : run_layers(index + horizon_, 1, gauge_);
    const std::vector<double> divergences = divergences_ahead(std::move(versions));
    for (size_t i = 0; i < divergences.size(); ++i) {
      Sensitivity& result = results[first_result + i];
      for (const ValueId id : result.matrices) result.weights += element_count(eight_bit_.value(id).shape);
      result.kl = takes_four_bits(result.matrices[0]) && std::isfinite(divergences[i]) ? divergences[i] : INFINITY;
    }
    probe_states_ = run_layers(index, 1, probe_states_);
    const std::vector<double> gauged = divergences_ahead(gauge_);
    eight_bit_.release_pages();
    return std::reduce(gauged.begin(), gauged.end());
  }

 private:
  [[nodiscard]] bool takes_four_bits(ValueId matrix) const { return eight_bit_.width(matrix) % 2 == 0; }

  // As many of the `count` layers from `first` on as there are.
  [[nodiscard]] Matrix run_layers(int first, int count, const Matrix& states) const {
    const int end = std::min(first + count, parts_.count());
    if (first >= end) return states;
    const NodeSpan nodes{parts_.layers[first].first, parts_.layers[end - 1].end};
    return run_excerpt(eight_bit_, {nodes, kArithmetic}, states, probes_, threads_);
  }

  [[nodiscard]] Matrix normalized(Matrix states) const {
    scale_rows(states, norm_factors(states, eight_bit_.nodes()[parts_.head.first]));
    return states;
  }

  [[nodiscard]] std::vector<double> divergences_ahead(Matrix versions) const {
    return divergence_.of(normalized(std::move(versions)), normalized(states_ahead_));
  }

  // Moves the sample past the branch, and returns what its matrices read, each row as heavy as its errors count.
  std::map<Tap, Matrix> advance_sample(Branch branch) {
    const std::vector<Readers> readers = readers_in(eight_bit_, branch);
    const Tap output{branch.op, inner::kOutput};
    std::map<Tap, Matrix> taps;
    for (const Tap& tap : {readers[0].input, readers[1].input, output}) taps.emplace(tap, Matrix(0, 0));
    sample_states_ =
        run_excerpt(eight_bit_, {{branch.norm, branch.add + 1}, kArithmetic, &taps}, sample_states_, sample_, threads_);
    // Experts' products come expert by expert.
    if (eight_bit_.nodes()[branch.op].op != Op::Experts)
      scale_rows(taps.at(readers[1].input), error_weights(eight_bit_, branch, taps.at(output), sample_states_));
    return taps;
  }

  // For each group, the model with that group rounded.
  [[nodiscard]] std::vector<Graph> trials(const Readers& readers, const Matrix& x) const {
    std::map<ValueId, Matrix> rounded;
    for (const std::vector<ValueId>& group : readers.groups) {
      for (const ValueId id : group) {
        if (takes_four_bits(id)) rounded.emplace(id, to_matrix(eight_bit_.value(id).constant));
      }
    }
    const int64_t step = parts_.width >= kWideStream ? parts_.width : x.columns;
    for (int64_t first = 0; first < x.columns && !rounded.empty(); first += step) {
      const int64_t count = std::min(step, x.columns - first);
      const Matrix inputs = columns_of(x, first, count);
      Matrix hessian = correlate(inputs, inputs, threads_);
      const std::vector<float> factors =
          readers.is_rescaled ? column_factors(columns_of(rounded.begin()->second, first, count), hessian)
                              : std::vector<float>(count, 1);
      const std::vector<float> inverses = reciprocals(factors);
      scale_rows(hessian, inverses);
      scale_columns(hessian, inverses);
      const Gptq gptq(hessian, sample_states_.rows, threads_);
      for (auto& [id, whole] : rounded) {
        Matrix weights = columns_of(whole, first, count);
        scale_columns(weights, factors);
        weights = to_matrix(gptq.round(weights, DType::I4, nullptr, Gptq::Effort::Quick));
        scale_columns(weights, inverses);
        for (int64_t r = 0; r < whole.rows; ++r) std::ranges::copy(weights.row(r), whole.row(r).begin() + first);
      }
    }

    std::vector<Graph> graphs;
    for (const std::vector<ValueId>& group : readers.groups) {
      Graph& trial = graphs.emplace_back(eight_bit_);
      for (const ValueId id : group) {
        if (rounded.contains(id)) trial.replace_constant(id, to_weight(std::move(rounded.at(id))));
      }
    }
    return graphs;
  }

  int horizon_;
  const Graph& eight_bit_;
  Layers parts_;
  ThreadPool& threads_;
  std::span<const Passage> sample_;  // to round by
  std::vector<Passage> probes_;      // to measure on
  Matrix sample_states_;
  Matrix probe_states_;
  Matrix states_ahead_;  // the probes, a horizon further on
  Matrix gauge_{0, 0};   // the first layer's versions of them, as far on
  Divergence divergence_;
};

}  // namespace

std::vector<Sensitivity> measure_sensitivities(const Graph& eight_bit, std::span<const Passage> passages,
                                               ThreadPool& threads, Reporter& reporter) {
  const Layers parts(eight_bit);
  Progress progress(reporter, "Finding the sensitive weights", parts.count());
  const Effort& effort = parts.width >= kWideStream ? kEffortIfWide : kUsualEffort;
  int64_t widest = 0;
  for (const Branch& branch : parts.branches) {
    for (const ValueId id : matrices_of(eight_bit.nodes()[branch.op])) widest = std::max(widest, eight_bit.width(id));
  }
  int64_t all_tokens = 0;
  for (const Passage& passage : passages) all_tokens += std::ssize(passage.rest);
  // The probes come from the passages that the sample leaves, where there are two or more.
  size_t taken = 0;
  int64_t tokens = 0;
  do {
    tokens += std::ssize(passages[taken++].rest);
  } while (tokens < std::min({kTokensPerColumn * widest, all_tokens / 3, effort.most_sample_tokens}) &&
           taken < passages.size() * 3 / 4);
  std::vector<Passage> probes =
      pieces_of(passages.subspan(taken < passages.size() ? taken : 0), effort.probes, effort.probe_length);
  open_passages(probes, eight_bit, threads);
  keep_shared_inputs(probes, eight_bit, threads);

  Survey survey(eight_bit, passages.first(taken), std::move(probes), effort.horizon, threads);
  std::vector<Sensitivity> results;
  std::vector<double> gauges;  // by result
  for (int layer = 0; layer < parts.count(); ++layer) {
    const double gauge = survey.measure_layer(layer, results);
    gauges.resize(results.size(), gauge);
    progress.advance();
  }
  for (size_t i = 0; i < results.size(); ++i) {
    // A first layer that rounds without error gauges nothing.
    if (const double growth = gauges.back() / gauges[i]; std::isnormal(growth)) results[i].kl *= growth;
  }
  std::ranges::sort(results, {}, [](const Sensitivity& group) {
    return std::pair(-group.kl / static_cast<double>(group.weights), group.matrices[0]);
  });
  return results;
}

MixedPrecision::MixedPrecision(std::vector<Sensitivity> ranked, double share) {
  double room = 0;
  for (const Sensitivity& group : ranked) room += share * static_cast<double>(group.weights);
  for (Sensitivity& group : ranked) {
    if (static_cast<double>(group.weights) <= room || std::isinf(group.kl)) {
      room -= static_cast<double>(group.weights);
      matrices_.insert(group.matrices.begin(), group.matrices.end());
    } else {
      four_bit_.push_back(std::move(group));
    }
  }
}

bool MixedPrecision::reduce_error(double ratio) {
  if (four_bit_.empty()) return false;
  double excess = 0;
  for (const Sensitivity& group : four_bit_) excess += (1 - ratio) * group.kl;
  auto next = four_bit_.begin();
  do {
    excess -= next->kl;
    matrices_.insert(next->matrices.begin(), next->matrices.end());
  } while (++next != four_bit_.end() && excess > 0);
  four_bit_.erase(four_bit_.begin(), next);
  return true;
}

}  // namespace hexcast
