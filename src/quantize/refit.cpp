#include "quantize/refit.h"

#include <algorithm>

#include "backend/cpu/float_ops.h"
#include "graph/safetensors.h"
#include "quantize/gptq.h"
#include "quantize/linear_algebra.h"
#include "quantize/rounding.h"

namespace hexcast {
namespace {

// How much of the best correction on the sample is made; the whole of it would fit the sample's noise.
constexpr float kCorrection = 0.7F;
// How much of the residual stream's error so far a branch is asked to take back, besides its own.
constexpr float kStreamShare = 0.3F;

Matrix normalized(Matrix states, const Node& norm) {
  scale_rows(states, norm_factors(states, norm));
  return states;
}

// What an MLP's Down reads.
Matrix gated_product(const Matrix& x, const Weight& gate, const Weight& up, ThreadPool& threads) {
  constexpr int64_t kRowsPerPass = 384;
  Matrix product = project(x, up, threads);
  Matrix gates(kRowsPerPass, product.columns);
  for (int64_t first = 0; first < x.rows; first += kRowsPerPass) {
    const int64_t count = std::min(kRowsPerPass, x.rows - first);
    cpu::multiply_transposed(threads, x.row(first).data(), x.columns, count, cpu::view_of(gate), gates.values.data(),
                             gates.columns);
    threads.for_each(count, [&](int64_t r, int /*worker*/) {
      const std::span<float> row = product.row(first + r);
      std::ranges::transform(row, gates.row(r), row.begin(), std::multiplies());
      cpu::sigmoid(gates.row(r));
      std::ranges::transform(row, gates.row(r), row.begin(), std::multiplies());
    });
  }
  return product;
}

// Carries the sample through the float model and the rounded one side by side.
class Refitter {
 public:
  Refitter(const PreparedModel& model, const Graph& wide, const std::set<ValueId>& widened,
           std::span<const Passage> passages, ThreadPool& threads)
      : model_(model),
        wide_(wide),
        widened_(widened),
        passages_(passages),
        threads_(threads),
        exact_states_(embed(wide, passages)),
        states_(exact_states_) {}

  [[nodiscard]] DType dtype_of(ValueId matrix) const { return widened_.contains(matrix) ? DType::I8 : DType::I4; }

  // The model with this layer rounded. Layers must come in order.
  const Graph& round_layer(NodeSpan layer) {
    exact_ = rounded_ = wide_;
    for (const size_t branch : {layer_node::kAttention, layer_node::kMlp}) {
      for (const ValueId id : matrices_of(wide_, node(layer.first + branch))) {
        exact_.replace_constant(id, to_weight(model_.rows(id, 0, wide_.value(id).shape[0], threads_)));
      }
    }
    round_attention(layer.first + layer_node::kAttention);
    round_mlp(layer.first + layer_node::kMlp);
    return rounded_;
  }

 private:
  [[nodiscard]] const Node& node(size_t index) const { return wide_.nodes()[index]; }
  [[nodiscard]] const Weight& exact(ValueId id) const { return exact_.value(id).constant; }
  [[nodiscard]] const Weight& rounded(ValueId id) const { return rounded_.value(id).constant; }

  void round_readers(std::initializer_list<ValueId> matrices, const Matrix& x, const Matrix& exact_x) {
    Matrix error = exact_x;
    add_scaled(error, x, -1);
    const Matrix drift = correlate(x, error, threads_);
    const Gptq gptq(correlate(x, x, threads_), x.rows, threads_);
    for (const ValueId id : matrices) {
      const Matrix weights = to_matrix(exact(id));
      Matrix pull = project(weights, drift, threads_);
      for (float& value : pull.values) value *= kCorrection;
      rounded_.replace_constant(id, gptq.round(weights, dtype_of(id), &pull));
    }
  }

  // Rounds the matrix that ends the branch `index`, and moves both streams past it. `wanted` is what it gives in the
  // float model. `source`, unless it is absent, is a matrix whose rows scale the channels of x.
  void round_writer(size_t index, ValueId id, Matrix x, Matrix wanted, ValueId source) {
    Matrix exact_after = exact_states_;
    add_scaled(exact_after, wanted, 1);
    add_scaled(wanted, exact_states_, kStreamShare);
    add_scaled(wanted, states_, -kStreamShare);
    exact_states_ = std::move(exact_after);

    // An error counts as the next norm will scale it.
    const std::vector<float> token_weights = norm_factors(exact_states_, node(index + 2));
    scale_rows(x, token_weights);
    scale_rows(wanted, token_weights);
    Matrix weights = to_matrix(exact(id));
    Matrix moments = correlate(x, x, threads_);
    Matrix pull = correlate(wanted, x, threads_);
    add_scaled(pull, project(weights, moments, threads_), -1);
    for (float& value : pull.values) value *= kCorrection;

    if (source != kAbsent) {
      const std::vector<float> factors = column_factors(weights, moments);
      const std::vector<float> inverses = reciprocals(factors);
      scale_columns(weights, factors);
      for (Matrix* each : {&x, &pull, &moments}) scale_columns(*each, inverses);
      scale_rows(moments, inverses);
      std::vector<float> scales = rounded(source).scales.to_floats();
      std::ranges::transform(scales, inverses, scales.begin(), std::multiplies());
      rounded_.replace_constant(source, {rounded(source).values, Tensor(DType::F32, {x.columns}, std::move(scales))});
    }
    rounded_.replace_constant(id, Gptq(moments, x.rows, threads_).round(weights, dtype_of(id), &pull));

    Matrix output = project(x, rounded(id), threads_);
    scale_rows(output, reciprocals(token_weights));
    add_scaled(states_, output, 1);
  }

  void round_attention(size_t index) {
    using namespace attention;
    const std::vector<ValueId>& in = node(index).inputs;
    const Node& norm = node(index - 1);
    round_readers({in[Q], in[K], in[V]}, normalized(states_, norm), normalized(exact_states_, norm));

    const NodeSpan branch{index - 1, index + 1};
    std::map<Tap, Matrix> taps{{{index, inner::kContext}, Matrix(0, 0)}};
    run_excerpt(rounded_, {.nodes = branch, .taps = &taps}, states_, passages_, threads_);
    Matrix wanted = run_excerpt(exact_, {branch}, exact_states_, passages_, threads_);
    if (in[OutBias] != kAbsent) {
      const std::vector<float> bias = exact(in[OutBias]).to_floats();
      for (int64_t r = 0; r < wanted.rows; ++r) {
        std::ranges::transform(wanted.row(r), bias, wanted.row(r).begin(), std::minus());
        for (Matrix* stream : {&states_, &exact_states_}) {
          std::ranges::transform(stream->row(r), bias, stream->row(r).begin(), std::plus());
        }
      }
    }
    round_writer(index, in[Out], std::move(taps.begin()->second), std::move(wanted), kAbsent);
  }

  void round_mlp(size_t index) {
    using namespace mlp;
    const std::vector<ValueId>& in = node(index).inputs;
    const Node& norm = node(index - 1);
    const Matrix x = normalized(states_, norm);
    round_readers({in[Gate], in[Up]}, x, normalized(exact_states_, norm));
    Matrix wanted = run_excerpt(exact_, {{index - 1, index + 1}}, exact_states_, passages_, threads_);
    round_writer(index, in[Down], gated_product(x, rounded(in[Gate]), rounded(in[Up]), threads_), std::move(wanted),
                 in[Up]);
  }

  const PreparedModel& model_;
  const Graph& wide_;
  const std::set<ValueId>& widened_;
  std::span<const Passage> passages_;
  ThreadPool& threads_;
  Matrix exact_states_;
  Matrix states_;
  Graph exact_;  // these two differ from wide_ in the current layer
  Graph rounded_;
};

}  // namespace

std::vector<ValueId> matrices_of(const Graph& graph, const Node& node) {
  std::vector<ValueId> matrices;
  std::ranges::copy_if(node.inputs, std::back_inserter(matrices), [&](ValueId id) {
    return id != kAbsent && graph.value(id).is_constant() && graph.value(id).shape.size() == 2;
  });
  return matrices;
}

Graph refit_layers(const PreparedModel& model, const Graph& wide, const std::set<ValueId>& widened,
                   std::span<const Passage> passages, const fs::path& file, ThreadPool& threads, Reporter& reporter) {
  const Layers parts(wide);
  Progress progress(reporter, "Rounding to four bits", parts.count());
  Refitter refitter(model, wide, widened, passages, threads);
  std::vector<std::vector<ValueId>> matrices(parts.count());
  std::vector<SafetensorsWriter::Entry> entries;
  for (int layer = 0; layer < parts.count(); ++layer) {
    for (size_t index = parts.layers[layer].first; index < parts.layers[layer].end; ++index) {
      for (const ValueId id : matrices_of(wide, wide.nodes()[index])) {
        const Value& value = wide.value(id);
        matrices[layer].push_back(id);
        entries.push_back({value.name, refitter.dtype_of(id), value.shape});
        entries.push_back({scales_name(value), DType::F32, {value.shape[0]}});
      }
    }
  }

  fs::remove(file);  // an earlier result may still be mapped from it
  SafetensorsWriter writer(file, entries);
  for (int layer = 0; layer < parts.count(); ++layer) {
    const Graph& rounded = refitter.round_layer(parts.layers[layer]);
    for (const ValueId id : matrices[layer]) {
      const Value& value = rounded.value(id);
      writer.add(value.name, value.constant.values);
      writer.add(scales_name(value), value.constant.scales);
    }
    progress.advance();
  }
  writer.close();

  Graph graph = wide;
  const TensorMap written = read_safetensors(file);
  for (const std::vector<ValueId>& layer : matrices) {
    for (const ValueId id : layer) {
      graph.replace_constant(id, {written.at(wide.value(id).name), written.at(scales_name(wide.value(id)))});
    }
  }
  return graph;
}

}  // namespace hexcast
