#include "quantize/activations/smoothing.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "graph/blocks.h"

namespace hexcast {
namespace {

using Floats = std::vector<float>;

// How far each kind of channel is evened out: 1 is fully. What is undone in rows, as keys are, costs nothing,
// since a weight has a scale per row. The others make the reading weight uneven instead, so they meet it part of the
// way. Rounding to four bits evens out the products again, for its own ends.
constexpr float kRowsStrength = 0.9F, kValueStrength = 0.5F, kProductStrength = 0.3F, kNormedStrength = 0.5F;
// A channel that calibration hardly woke may still be large on other text.
constexpr float kQuietestShare = 1.0F / 256;

// The greatest magnitude of each channel; a channel is all the columns that `channel_of` maps to it.
template <class ChannelOf>
Floats magnitudes(const Node& node, std::string_view inner_name, int64_t channels, ChannelOf channel_of) {
  const Tensor& range = node.ranges.find(inner_name)->second;
  Floats result(channels);
  for (int64_t i = 0; i < range.size(); ++i) {
    float& channel = result[channel_of(i % range.columns())];
    channel = std::max(channel, std::abs(range.as<float>()[i]));
  }
  return result;
}

// Factors with a geometric mean of 1.
Floats evening_factors(Floats sizes, float strength) {
  const float floor = std::max(std::ranges::max(sizes) * kQuietestShare, 1e-12F);
  float mean = 0;
  for (float& size : sizes) {
    size = std::log(std::max(size, floor));
    mean += size / static_cast<float>(sizes.size());
  }
  for (float& size : sizes) size = std::exp(strength * (mean - size));
  return sizes;
}

template <class ChannelOf>
Floats inverses(const Floats& factors, int64_t columns, ChannelOf channel_of) {
  Floats result;
  for (int64_t column = 0; column < columns; ++column) result.push_back(1 / factors[channel_of(column)]);
  return result;
}

void smooth_keys_and_values(PreparedModel& model, const Graph& graph, const Node& node) {
  using namespace attention;
  const HeadLayout heads(node.attributes);
  const int64_t size = heads.head_size;
  const auto shared_column = [&](int64_t column) {
    return column / (size * heads.heads / heads.kv_heads) * size + column % size;
  };

  std::vector readers{&node};
  for (const Node& other : graph.nodes()) {
    if (other.op == Op::SelfAttention && other.inputs[Source] == node.output) readers.push_back(&other);
  }

  if (!model.keeps_grid() && !node.flag("value_norm")) {
    const Floats values =
        evening_factors(magnitudes(node, inner::kV, heads.kv_heads * size, std::identity()), kValueStrength);
    model.scale_rows(node.inputs[V], values);
    model.scale_rows(node.inputs[VBias], values);
    for (const Node* reader : readers)
      model.scale_columns(reader->inputs[Out], inverses(values, heads.heads * size, shared_column));
  }

  // A norm would undo a change to the projection, so there the gains take it, alike for all heads.
  const bool normed = node.inputs[QGain] != kAbsent;
  if (normed != (node.inputs[KGain] != kAbsent)) return;
  const int64_t channels = normed ? size : heads.kv_heads * size;
  const auto key_channel = [&](int64_t column) { return column % channels; };
  const auto query_channel = [&](int64_t column) { return shared_column(column) % channels; };
  // The two channels of a rotary pair have one range, and so get one factor, which the turn then lets through.
  const Floats key_sizes = magnitudes(node, inner::kKRope, channels, key_channel);
  const Floats query_sizes = magnitudes(node, inner::kQRope, channels, query_channel);
  Floats keys = evening_factors(key_sizes, kRowsStrength);

  // Q and K share an encoding too.
  float widest_key = 1e-12F;
  float widest_query = 1e-12F;
  for (int64_t c = 0; c < channels; ++c) {
    widest_key = std::max(widest_key, key_sizes[c] * keys[c]);
    widest_query = std::max(widest_query, query_sizes[c] / keys[c]);
  }
  for (float& factor : keys) factor *= std::sqrt(widest_query / widest_key);

  const Floats queries = inverses(keys, normed ? size : heads.heads * size, query_channel);
  model.scale_rows(node.inputs[normed ? KGain : K], keys);
  for (const Node* reader : readers) model.scale_rows(reader->inputs[normed ? QGain : Q], queries);
  if (normed) return;
  model.scale_rows(node.inputs[KBias], keys);
  for (const Node* reader : readers) model.scale_rows(reader->inputs[QBias], queries);
}

void smooth_delta_values(PreparedModel& model, const Node& node) {
  const int64_t channels = DeltaLayout(node.attributes).widths().back();
  model.scale_rows(node.inputs[delta_net::ValueScale],
                   evening_factors(magnitudes(node, inner::kVScaled, channels, std::identity()), kRowsStrength));
}

void smooth_inner(PreparedModel& model, const Node& node, const Rescaling& rescaling) {
  const int64_t channels = node.ranges.find(rescaling.inner_name)->second.columns();
  const bool in_rows = rescaling.undo == Rescaling::InRows;
  if (!in_rows && model.keeps_grid()) return;
  const Floats factors = evening_factors(magnitudes(node, rescaling.inner_name, channels, std::identity()),
                                         in_rows ? kRowsStrength : kProductStrength);
  model.scale_rows(node.inputs[rescaling.source], factors);
  const Floats undoing = inverses(factors, channels, std::identity());
  const ValueId reader = node.inputs[rescaling.reader];
  in_rows ? model.scale_rows(reader, undoing) : model.scale_columns(reader, undoing);
}

// Where no rotation has evened out a norm's result, its gains do.
void smooth_input(PreparedModel& model, const Graph& graph, const Node& node, std::span<const Projection> readers) {
  const Node& norm = graph.producer(node.inputs[0]);
  if (norm.op != Op::RmsNorm || norm.inputs[1] == kAbsent) return;
  const int64_t width = graph.width(norm.output);
  const Floats factors = evening_factors(magnitudes(norm, inner::kOutput, width, std::identity()), kNormedStrength);
  model.scale_rows(norm.inputs[1], factors);
  for (const Projection& reader : readers)
    model.scale_columns(node.inputs[reader.weight], inverses(factors, width, std::identity()));
}

}  // namespace

void smooth(PreparedModel& model, const Graph& calibrated) {
  for (const Node& node : calibrated.nodes()) {
    if (node.op == Op::Linear) smooth_input(model, calibrated, node, std::array{Projection{.weight = 1}});
    const BlockInfo* block = find_block(node);
    if (block == nullptr) continue;
    if (!model.keeps_grid()) smooth_input(model, calibrated, node, block->readers);
    if (state_of(calibrated, node).kind == BlockState::KeysAndValues) smooth_keys_and_values(model, calibrated, node);
    if (node.op == Op::DeltaNet) smooth_delta_values(model, node);
    for (const Rescaling& rescaling : block->rescalings) smooth_inner(model, node, rescaling);
  }
}

}  // namespace hexcast
