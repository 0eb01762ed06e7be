// A row leaves its calibrated range by far in a gated block, which multiplies two projections, or under a large gain of
// a norm that writes to the stream. QNN would take 5% of a layer for a row's maximum, and over half for its minimum,
// but a narrow convolution is nearly free. So each probe is a linear function, scaled to reach 1 at an overflow.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "backend/htp/lower/decoder/lowering.h"
#include "base/random.h"

namespace hexcast::htp {
namespace {

// A convolution of fewer channels costs no less.
constexpr int64_t kTileChannels = 32;
constexpr int64_t kDownProbes = 8;
// A tile serves this many of the product's channels. In longer sums, ordinary ones would add up to an overflow.
constexpr int64_t kProductsPerTile = 4096;
// Under 1, since the rest of a sum may pull against its saturated channel.
constexpr float kProductLimit = 0.8F;
// Ordinary text clips a gate or an up channel a little now and then, which does no harm.
constexpr float kProjectionLimit = 1.5F;

// Indices, from that of the largest size down.
std::vector<int64_t> largest_first(std::span<const float> sizes) {
  std::vector<int64_t> order(sizes.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](int64_t index) { return sizes[index]; });
  return order;
}

std::vector<float> channel_sizes(const Node& node, std::string_view inner_name) {
  const Tensor& range = node.ranges.find(inner_name)->second;
  const std::span<const float> ends = range.as<float>();
  std::vector<float> sizes(range.columns());
  for (size_t c = 0; c < sizes.size(); ++c) sizes[c] = std::max(-ends[c], ends[sizes.size() + c]);
  return sizes;
}

std::vector<int64_t> loudest_channels(const Node& node, std::string_view inner_name) {
  return largest_first(channel_sizes(node, inner_name));
}

class ProbeFilter {
 public:
  // Computes the first `count` of a matrix's `rows` again, this time without clipping at `limit`.
  void copy_rows(const Weight& weight, std::span<const int64_t> rows, int64_t count, float limit, int64_t first_column,
                 int64_t columns) {
    std::vector<float> row(weight.values.columns());
    for (int64_t i = 0; i < count; ++i) {
      const int64_t index = rows[i % std::ssize(rows)];
      weight.values.read_row(index, row.data());
      for (const float value : std::span(row).subspan(first_column, columns))
        values_.push_back(static_cast<int8_t>(value));
      scales_.push_back(weight.scales.as<float>()[index] / limit);
    }
  }

  // Reads the first `count` of these channels as they are.
  void copy_channels(std::span<const int64_t> channels, int64_t count, std::span<const float> limits) {
    for (int64_t i = 0; i < count; ++i) {
      const int64_t channel = channels[i % std::ssize(channels)];
      const size_t first = values_.size();
      values_.resize(first + channels.size());
      values_[first + channel] = 127;
      scales_.push_back(1 / (127 * limits[channel]));
    }
  }

  // A count sketch: one channel at `limit` stands out of its sum, where the others cancel under their random signs.
  // Channels are dealt out in the given order, so that the loudest cannot cancel each other.
  void add_sums(std::span<const int64_t> channels, int64_t count, float limit) {
    const size_t first = values_.size();
    values_.resize(first + count * channels.size());
    scales_.insert(scales_.end(), count, 1 / (127 * limit));
    Random random(1);
    for (size_t rank = 0; rank < channels.size(); ++rank) {
      values_[first + rank % count * channels.size() + channels[rank]] = random.below(2) == 0 ? 127 : -127;
    }
  }

  TensorId apply(NpuBuilder& npu, TensorId x) const {
    const int64_t count = std::ssize(scales_);
    const Weight weight{Tensor(DType::I8, {count, npu.shape(x).back()}, values_), Tensor(DType::F32, {count}, scales_)};
    return npu.conv(x, {{weight, 0, count}}, {}, Encoding::symmetric(2, 16));
  }

 private:
  std::vector<int8_t> values_;
  std::vector<float> scales_;
};

}  // namespace

void probe_gated_block(Lowering& lowering, const Node& node, const GatedTensors& tensors) {
  const BlockInfo& block = block_of(node);
  NpuBuilder& npu = lowering.npu;
  const auto bound = [&](TensorId x) { return npu.encoding(x).range().magnitude(); };

  // A clipped factor can hide from the product. The rows with the largest weights can reach furthest.
  if (tensors.first_channel == 0) {
    ProbeFilter factors;
    const int64_t readers = std::ssize(tensors.projections);
    for (int64_t i = 0; i < readers; ++i) {
      const Weight& weight = *lowering.graph.weight(node, block.readers[i].weight);
      factors.copy_rows(weight, largest_first(weight.scales.as<float>()), (kTileChannels + i) / readers,
                        kProjectionLimit * bound(tensors.projections[i]), 0, weight.values.columns());
    }
    lowering.probes.push_back(factors.apply(npu, lowering.input(node, 0)));
  }

  // A few of the output's channels speak for all: the rotation spreads a large value over them, and without one it
  // lands in those that are loud anyway.
  ProbeFilter products;
  const std::vector<float> sizes = channel_sizes(node, inner::kProduct);
  const std::vector<int64_t> channels =
      largest_first(std::span(sizes).subspan(tensors.first_channel, npu.shape(tensors.product).back()));
  const int64_t tiles = (std::ssize(channels) + kProductsPerTile - 1) / kProductsPerTile;
  products.add_sums(channels, tiles * kTileChannels - kDownProbes, kProductLimit * bound(tensors.product));
  products.copy_rows(*lowering.graph.weight(node, block.writer.weight), loudest_channels(node, inner::kOutput),
                     kDownProbes, bound(tensors.output), tensors.first_channel, std::ssize(channels));
  lowering.probes.push_back(products.apply(npu, tensors.product));
}

TensorId probe_product(Lowering& lowering, const Node& node, TensorId product) {
  ProbeFilter sums;
  sums.add_sums(loudest_channels(node, inner::kProduct), kTileChannels,
                kProductLimit * lowering.npu.encoding(product).range().magnitude());
  return sums.apply(lowering.npu, product);
}

void probe_post_norm(Lowering& lowering, const Node& node, TensorId result) {
  constexpr float kNearlySaturated = 0.95F, kQuiet = 1.1F;
  std::vector<float> gains = lowering.graph.weight(node, 1)->to_floats();
  for (float& gain : gains) gain = std::abs(gain);
  const Range ends = lowering.npu.encoding(result).range();
  const float nearer = std::min(-ends.low, ends.high);
  // A channel that is loud anyway sets the further end. The others may saturate at either.
  std::vector<float> limits = channel_sizes(node, inner::kOutput);
  for (float& limit : limits) limit = kNearlySaturated * (kQuiet * limit < nearer ? nearer : ends.magnitude());
  ProbeFilter loudest;
  loudest.copy_channels(largest_first(gains), kTileChannels, limits);
  lowering.probes.push_back(loudest.apply(lowering.npu, result));
}

}  // namespace hexcast::htp
