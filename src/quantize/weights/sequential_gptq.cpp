#include "quantize/weights/sequential_gptq.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "backend/cpu/decoder/experts.h"
#include "backend/cpu/float_ops.h"
#include "graph/adapters.h"
#include "quantize/linear_algebra.h"
#include "quantize/weights/gptq.h"
#include "quantize/weights/rounding.h"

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

Matrix gated_product(const Matrix& x, const Weight& gate, const Weight& linear, Activation activation,
                     ThreadPool& threads) {
  Matrix product = project_int16(x, gate, threads);
  const Matrix up = project_int16(x, linear, threads);
  threads.for_each(x.rows, [&](int64_t r, int /*worker*/) {
    const std::span<float> row = product.row(r);
    cpu::activate(activation, row);
    std::ranges::transform(row, up.row(r), row.begin(), std::multiplies());
  });
  return product;
}

// What the writer reads, in a block that has an activated reader.
Matrix gated_product(const Matrix& x, const Graph& graph, const Node& node, ThreadPool& threads) {
  const BlockInfo& block = block_of(node);
  return gated_product(x, *graph.weight(node, block.activated_reader), *graph.weight(node, block.linear_reader),
                       activation_of(node.attributes), threads);
}

// An attention sink's rows, which come last, can be thousands of times as large as others, and would leave those no
// say.
void limit_sinks(const Matrix& x, int64_t sinks, std::span<float> weights) {
  const auto length = [&](int64_t r) {
    return weights[r] * std::sqrt(std::transform_reduce(x.row(r).begin(), x.row(r).end(), x.row(r).begin(), 0.0F));
  };
  const int64_t others = x.rows - sinks;
  float usual = 0;
  for (int64_t r = 0; r < others; ++r) usual += length(r) / static_cast<float>(others);
  for (int64_t r = others; r < x.rows && usual > 0; ++r) weights[r] *= usual / std::max(usual, length(r));
}

void add_to_rows(Matrix& matrix, std::span<const float> row, float factor) {
  for (int64_t r = 0; r < matrix.rows; ++r) {
    for (size_t c = 0; c < row.size(); ++c) matrix.row(r)[c] += factor * row[c];
  }
}

}  // namespace

SequentialGptq::SequentialGptq(const PreparedModel& model, const Graph& eight_bit,
                               const std::set<ValueId>& kept_at_8_bits, std::span<const Passage> passages,
                               ThreadPool& threads)
    : model_(model),
      eight_bit_(eight_bit),
      kept_at_8_bits_(kept_at_8_bits),
      passages_(passages),
      threads_(threads),
      exact_states_(embed(eight_bit, passages)),
      states_(exact_states_) {}

TensorMap SequentialGptq::streams() const {
  return {{"exact", to_weight(exact_states_).values}, {"rounded", to_weight(states_).values}};
}

void SequentialGptq::take_over(const TensorMap& streams) {
  exact_states_ = to_matrix({streams.at("exact")});
  states_ = to_matrix({streams.at("rounded")});
}

TensorMap SequentialGptq::round_layer(NodeSpan layer) {
  exact_ = rounded_ = eight_bit_;
  TensorMap tensors;
  for (const Branch branch : Layers(eight_bit_).branches_of(layer)) {
    const std::vector<ValueId> matrices = matrices_of(node(branch.op));
    for (const ValueId id : matrices) {
      exact_.replace_constant(id, to_weight(model_.rows(id, 0, eight_bit_.value(id).shape[0], threads_)));
    }
    round_branch(branch);
    for (const ValueId id : matrices) {
      tensors[eight_bit_.value(id).name] = rounded(id).values;
      tensors[scales_name(eight_bit_.value(id))] = rounded(id).scales;
    }
  }
  return tensors;
}

void SequentialGptq::round_readers(const Node& block, const Matrix& x, const Matrix& exact_x) {
  Matrix error = exact_x;
  add_scaled(error, x, -1);
  const Matrix drift = correlate(x, error, threads_);
  const Gptq gptq(correlate(x, x, threads_), x.rows, threads_);
  for (const Projection& reader : block_of(block).readers) {
    if (reader.keeps_8_bits) continue;
    const ValueId id = block.inputs[reader.weight];
    const Matrix weights = to_matrix(exact(id));
    Matrix pull = project_int16(weights, drift, threads_);
    for (float& value : pull.values) value *= kCorrection;
    rounded_.replace_constant(id, gptq.round(weights, dtype_of(id), &pull));
  }
}

// Rounds the matrix so that it gives about `wanted` for x, and returns what it does give.
Matrix SequentialGptq::fit_writer(Writer writer, Matrix x, const Matrix& wanted) {
  Matrix weights = to_matrix(exact(writer.matrix));
  Matrix hessian = correlate(x, x, threads_);
  Matrix excess = project_int16(x, weights, threads_);
  add_scaled(excess, wanted, -1);
  Matrix pull = correlate(excess, x, threads_);
  excess = Matrix(0, 0);
  for (float& value : pull.values) value *= -kCorrection;

  if (writer.source != kAbsent) {
    const std::vector<float> factors = column_factors(weights, hessian);
    const std::vector<float> inverses = reciprocals(factors);
    scale_columns(weights, factors);
    for (Matrix* each : {&x, &pull, &hessian}) scale_columns(*each, inverses);
    scale_rows(hessian, inverses);
    const Weight& source = rounded(writer.source);
    std::vector<float> scales = source.scales.to_floats();
    std::ranges::transform(scales, inverses, scales.begin(), std::multiplies());
    const Tensor new_scales(DType::F32, {x.columns}, std::move(scales));
    rounded_.replace_constant(writer.source, {source.values, new_scales});
  }
  const Gptq gptq(hessian, x.rows, threads_);
  hessian = Matrix(0, 0);
  rounded_.replace_constant(writer.matrix, gptq.round(weights, dtype_of(writer.matrix), &pull));
  return project_int16(x, rounded(writer.matrix), threads_);
}

void SequentialGptq::add_to_stream(Matrix& states, Branch branch, const Matrix& output) const {
  add_scaled(states,
             branch.ends_in_norm() ? run_excerpt(eight_bit_, {{branch.op + 1, branch.add}}, output, passages_, threads_)
                                   : output,
             1);
  for (const float scale = scale_of_sum(node(branch.add).attributes); float& value : states.values) value *= scale;
}

// Rounds the matrix that ends the branch, and moves both streams past it.
void SequentialGptq::round_writer(Branch branch, Writer writer, Matrix x, Matrix exact_output) {
  Matrix wanted = exact_output;
  if (!branch.ends_in_norm()) {
    add_scaled(wanted, exact_states_, kStreamShare);
    add_scaled(wanted, states_, -kStreamShare);
  }
  add_to_stream(exact_states_, branch, exact_output);
  const std::vector<float> bias = writer.bias == kAbsent ? std::vector<float>() : exact(writer.bias).to_floats();
  add_to_rows(wanted, bias, -1);

  std::vector<float> token_weights = error_weights(eight_bit_, branch, exact_output, exact_states_);
  limit_sinks(x, std::ranges::count(passages_, false, &Passage::has_sink), token_weights);
  exact_output = Matrix(0, 0);
  scale_rows(x, token_weights);
  scale_rows(wanted, token_weights);
  Matrix output = fit_writer(writer, std::move(x), wanted);
  scale_rows(output, reciprocals(token_weights));
  add_to_rows(output, bias, 1);
  add_to_stream(states_, branch, output);
}

// Each expert's part of Down, for the rows that choose it.
void SequentialGptq::round_experts(const Node& block, const Matrix& x) {
  const ValueId down = block.inputs[experts::Down];
  const int64_t inner_width = eight_bit_.width(down);
  Matrix logits = project(x, rounded(block.inputs[experts::Router]), threads_);
  const Weight* bias = eight_bit_.weight(block, experts::ChoiceBias);
  cpu::Routing routing;
  routing.route(block, logits.values, logits.columns, bias != nullptr ? bias->values.as<float>().data() : nullptr);
  std::vector<std::byte> values;
  std::vector<float> scales;
  for (int64_t expert = 0; expert < logits.columns; ++expert) {
    const auto part_of = [&](const Weight& weight, int64_t count) {
      Matrix part(count, weight.values.columns());
      for (int64_t r = 0; r < count; ++r) weight.read_row(expert * count + r, part.row(r).data());
      return part;
    };
    Matrix own(0, x.columns);
    std::vector<float> weights;
    for (const auto [row, weight] : routing.shares_of(expert)) {
      std::ranges::copy(x.row(row), std::back_inserter(own.values));
      weights.push_back(weight);
    }
    own.rows = std::ssize(weights);
    Matrix hessian(inner_width, inner_width);
    if (own.rows > 0) {
      Matrix product = gated_product(own, to_weight(part_of(rounded(block.inputs[experts::Gate]), inner_width)),
                                     to_weight(part_of(rounded(block.inputs[experts::Up]), inner_width)),
                                     Activation::Silu, threads_);
      scale_rows(product, weights);
      hessian = correlate(product, product, threads_);
    } else {
      for (int64_t i = 0; i < inner_width; ++i) hessian.row(i)[i] = 1;
    }
    const Weight part =
        Gptq(hessian, std::max<int64_t>(own.rows, 1), threads_).round(part_of(exact(down), x.columns), dtype_of(down));
    std::ranges::copy(part.values.bytes(), std::back_inserter(values));
    std::ranges::copy(part.scales.as<float>(), std::back_inserter(scales));
  }
  const Shape shape = eight_bit_.shape(down);
  rounded_.replace_constant(
      down, {Tensor(dtype_of(down), shape, std::move(values)), Tensor(DType::F32, {shape[0]}, std::move(scales))});
}

// Moves both streams past a branch that is rounded already.
void SequentialGptq::run_branch(Branch branch) {
  const NodeSpan nodes{branch.norm, branch.add + 1};
  exact_states_ = run_excerpt(exact_, {nodes}, exact_states_, passages_, threads_);
  states_ = run_excerpt(rounded_, {nodes, cpu::Arithmetic::Integer}, states_, passages_, threads_);
}

void SequentialGptq::round_branch(Branch branch) {
  const Node& op = node(branch.op);
  const BlockInfo& block = block_of(op);
  if (matrices_of(op).empty()) return run_branch(branch);
  // An adapter was fitted to the channels as they are.
  const Writer writer{op.inputs[block.writer.weight], input_of(op, block.writer.bias),
                      Adapters(eight_bit_).names.empty() ? input_of(op, block.linear_reader) : kAbsent};
  Matrix x = normalized(states_, node(branch.norm));
  Matrix exact_x = normalized(exact_states_, node(branch.norm));
  round_readers(op, x, exact_x);
  if (op.op == Op::Experts) {
    round_experts(op, x);
    return run_branch(branch);
  }

  // Whole matrices at a time are quicker than the decoder, but know nothing of a token's neighbours.
  if (block.activated_reader != kNoInput) {
    Matrix exact_output = project_int16(gated_product(exact_x, exact_, op, threads_), exact(writer.matrix), threads_);
    if (writer.bias != kAbsent) add_to_rows(exact_output, exact(writer.bias).to_floats(), 1);
    return round_writer(branch, writer, gated_product(x, rounded_, op, threads_), std::move(exact_output));
  }
  x = Matrix(0, 0);
  exact_x = Matrix(0, 0);
  const NodeSpan nodes{branch.norm, branch.op + 1};
  std::map<Tap, Matrix> taps{{{branch.op, block.writer_input}, Matrix(0, 0)}};
  run_excerpt(rounded_, {nodes, cpu::Arithmetic::Integer, &taps}, states_, passages_, threads_);
  round_writer(branch, writer, std::move(taps.begin()->second),
               run_excerpt(exact_, {nodes}, exact_states_, passages_, threads_));
}

}  // namespace hexcast
