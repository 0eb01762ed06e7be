#include "quantize/prepared_model.h"

#include <algorithm>
#include <functional>
#include <set>

#include "graph/layers.h"
#include "quantize/weights/grid.h"

namespace hexcast {
namespace {

constexpr uint64_t kValuesSeed = 2;

void multiply(std::span<float> values, const std::vector<float>& factors) {
  if (!factors.empty()) std::ranges::transform(values, factors, values.begin(), std::multiplies());
}

// Columns go through in groups, so that every cache line that is read is used whole.
void rotate_columns(Matrix& matrix, const Rotation& rotation, ThreadPool& threads) {
  constexpr int64_t kGroup = 16;
  threads.for_each((matrix.columns + kGroup - 1) / kGroup, [&](int64_t group, int /*worker*/) {
    const int64_t first = group * kGroup;
    Matrix columns(std::min(kGroup, matrix.columns - first), matrix.rows);
    for (int64_t r = 0; r < matrix.rows; ++r) {
      for (int64_t c = 0; c < columns.rows; ++c) columns.row(c)[r] = matrix.row(r)[first + c];
    }
    rotation.apply(columns.values);
    for (int64_t r = 0; r < matrix.rows; ++r) {
      for (int64_t c = 0; c < columns.rows; ++c) matrix.row(r)[first + c] = columns.row(c)[r];
    }
  });
}

bool norms_a_branch(const Graph& graph) {
  const Layers parts(graph);
  return std::ranges::any_of(parts.branches, &Branch::ends_in_norm);
}

}  // namespace

PreparedModel::Change PreparedModel::change_for(const Node& node, size_t input, std::vector<float> gains) {
  const Op op = node.op;
  const Rotation* stream = stream_ ? &*stream_ : nullptr;
  if (op == Op::Embedding || (op == Op::Linear && input == 1)) return {.inputs = stream, .gains = std::move(gains)};
  const BlockInfo* block = find_block(node);
  if (block == nullptr) return {};
  const auto inside = [&](const Projection& projection) -> const Rotation* {
    if (!projection.on_head_values || keeps_grid_) return nullptr;
    const int64_t size = node.integer("head_size");
    return &head_values_.try_emplace(size, size, kValuesSeed).first->second;
  };
  for (const Projection& reader : block->readers) {
    if (input == reader.weight) return {.inputs = stream, .outputs = inside(reader), .gains = std::move(gains)};
    if (input == reader.bias) return {.outputs = inside(reader)};
  }
  if (input == block->writer.weight) return {.inputs = inside(block->writer), .outputs = stream};
  if (input == block->writer.bias) return {.outputs = stream};
  return {};
}

PreparedModel::PreparedModel(const Graph& checkpoint, int32_t context, int weight_bits)
    : keeps_grid_(grid_bits(checkpoint).value_or(INT32_MAX) <= weight_bits) {
  if (!keeps_grid_ && !norms_a_branch(checkpoint)) stream_.emplace(Layers(checkpoint).width, Rotation::kStreamSeed);
  std::map<ValueId, ValueId> renamed{{kAbsent, kAbsent}};
  std::map<ValueId, std::vector<float>> gains;  // by the norm's result
  std::set<ValueId> used;
  for (const ValueId id : checkpoint.inputs()) {
    renamed[id] = outline_.add_input(checkpoint.value(id).name, checkpoint.value(id).shape);
  }
  for (const Node& node : checkpoint.nodes()) {
    std::vector<ValueId> inputs;
    for (const ValueId id : node.inputs) {
      if (renamed.contains(id)) {
        inputs.push_back(renamed[id]);
      } else if (const Value& constant = checkpoint.value(id); node.op == Op::RmsNorm && stream_) {
        gains[node.output] = constant.constant.to_floats();
      } else {
        // A head that was tied to the embedding has taken in a gain, and is a weight of its own now.
        const std::string name = used.insert(id).second ? constant.name : node.name + ".weight";
        const ValueId added = outline_.add_constant(name, constant.constant);
        changes_[added] = change_for(node, inputs.size(), gains[node.inputs[0]]);
        inputs.push_back(added);
      }
    }
    Attributes attributes = node.attributes;
    if (window_of(attributes) >= context) attributes.erase("window");
    renamed[node.output] = outline_.add_node(node.op, node.name, std::move(inputs), std::move(attributes));
  }
  take_adapters(checkpoint);
}

void PreparedModel::take_adapters(const Graph& checkpoint) {
  for (const auto& [original, factors] : Adapters(checkpoint).factors) {
    const auto matrix =
        static_cast<ValueId>(std::ranges::find(outline_.values(), checkpoint.value(original).name, &Value::name) -
                             outline_.values().begin());
    for (const LowRank& each : factors) {
      for (const auto& [id, factor] :
           {std::pair(each.a, Adapters::Factor::A), std::pair(each.b, Adapters::Factor::B)}) {
        if (id != kAbsent)
          adapted_[outline_.add_constant(checkpoint.value(id).name, checkpoint.value(id).constant)] = {matrix, factor};
      }
    }
  }
}

PreparedModel::Change PreparedModel::change_of(ValueId constant) const {
  if (!adapted_.contains(constant)) return changes_.at(constant);
  const auto [matrix, factor] = adapted_.at(constant);
  const Change& whole = changes_.at(matrix);
  if (factor == Adapters::Factor::B) return {.outputs = whole.outputs, .row_factors = whole.row_factors};
  return {.inputs = whole.inputs, .gains = whole.gains, .column_factors = whole.column_factors};
}

void PreparedModel::rotate_stream(std::span<float> rows) const {
  if (stream_) stream_->apply(rows);
}

Matrix PreparedModel::rows(ValueId constant, int64_t first, int64_t count, ThreadPool& threads) const {
  const Weight& source = outline_.value(constant).constant;
  const Change change = change_of(constant);
  const bool is_vector = source.values.shape().size() == 1;
  Matrix matrix(count, is_vector ? 1 : source.values.columns());
  if (is_vector) {
    std::copy_n(source.to_floats().begin() + first, count, matrix.values.begin());
  } else {
    threads.for_each(count, [&](int64_t r, int /*worker*/) {
      const std::span<float> row = matrix.row(r);
      source.read_row(first + r, row.data());
      multiply(row, change.gains);
      if (change.inputs != nullptr) change.inputs->apply(row);
      multiply(row, change.column_factors);
    });
  }
  source.values.release_pages();
  if (change.outputs != nullptr) rotate_columns(matrix, *change.outputs, threads);
  for (int64_t r = 0; r < count && !change.row_factors.empty(); ++r) {
    for (float& value : matrix.row(r)) value *= change.row_factors[first + r];
  }
  return matrix;
}

void PreparedModel::scale_rows(ValueId constant, const std::vector<float>& factors) {
  if (constant == kAbsent) return;
  std::vector<float>& all = changes_.at(constant).row_factors;
  all.resize(outline_.shape(constant).front(), 1);
  for (size_t row = 0; row < all.size(); ++row) all[row] *= factors[row % factors.size()];
}

void PreparedModel::scale_columns(ValueId constant, const std::vector<float>& factors) {
  if (constant == kAbsent) return;
  std::vector<float>& all = changes_.at(constant).column_factors;
  all.resize(factors.size(), 1);
  multiply(all, factors);
}

}  // namespace hexcast
