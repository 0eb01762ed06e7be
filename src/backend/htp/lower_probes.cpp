// Only a gated MLP can take a row far past its calibrated range: it multiplies two projections, while all else is
// linear in a normed row. QNN would take 5% of a layer for a row's maximum, and more than the layer's half for its
// minimum, but a narrow convolution is nearly free. So each probe is a linear function, scaled to reach 1 at overflow.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "backend/htp/lowering.h"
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

std::vector<int64_t> loudest_channels(const Node& node, std::string_view inner_name) {
  const Tensor& range = node.ranges.find(inner_name)->second;
  const std::span<const float> ends = range.as<float>();
  std::vector<float> sizes(range.columns());
  for (size_t c = 0; c < sizes.size(); ++c) sizes[c] = std::max(-ends[c], ends[sizes.size() + c]);
  return largest_first(sizes);
}

class ProbeFilter {
 public:
  // Computes the first `count` of a matrix's `rows` again, this time without clipping at `limit`.
  void copy_rows(const Weight& weight, std::span<const int64_t> rows, int64_t count, float limit) {
    std::vector<float> row(weight.values.columns());
    for (int64_t i = 0; i < count; ++i) {
      const int64_t index = rows[i % std::ssize(rows)];
      weight.values.read_row(index, row.data());
      for (const float value : row) values_.push_back(static_cast<int8_t>(value));
      scales_.push_back(weight.scales.as<float>()[index] / limit);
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

void probe_mlp(Lowering& lowering, const Node& node, const MlpTensors& tensors) {
  NpuBuilder& npu = lowering.npu;
  const auto bound = [&](TensorId x) { return npu.encoding(x).range().magnitude(); };

  // A clipped factor can hide from the product. The rows with the largest weights can reach furthest.
  ProbeFilter factors;
  for (const auto& [input, result] : {std::pair(mlp::Gate, tensors.gate), std::pair(mlp::Up, tensors.up)}) {
    const Weight& weight = *lowering.graph.weight(node, input);
    factors.copy_rows(weight, largest_first(weight.scales.as<float>()), kTileChannels / 2,
                      kProjectionLimit * bound(result));
  }
  lowering.probes.push_back(factors.apply(npu, lowering.input(node, mlp::X)));

  // A few of the output's channels speak for all: the rotation spreads a large value over them, and without one it
  // lands in those that are loud anyway.
  ProbeFilter products;
  const std::vector<int64_t> channels = loudest_channels(node, inner::kProduct);
  const int64_t tiles = (std::ssize(channels) + kProductsPerTile - 1) / kProductsPerTile;
  products.add_sums(channels, tiles * kTileChannels - kDownProbes, kProductLimit * bound(tensors.product));
  products.copy_rows(*lowering.graph.weight(node, mlp::Down), loudest_channels(node, inner::kOutput), kDownProbes,
                     bound(tensors.output));
  lowering.probes.push_back(products.apply(npu, tensors.product));
}

}  // namespace hexcast::htp
