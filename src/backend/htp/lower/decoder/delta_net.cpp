// The gated delta rule for one sequence, a chunk of tokens at a time (Yang et al. 2024, section 3.3). With W[i, j] the
// beta of token j times the decay from j to i, and g[i] the decay since the chunk began:
//   errors  = (I + (K K' o W) below the diagonal)^-1 (V - g K S)
//   results = g Q S + (Q K' o W) errors
//   new S   = g[last] S + (K' o W[last]) errors
// Each product of two computed matrices has a large fixed cost, so short chunks put several heads into one matrix.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numbers>

#include "backend/htp/lower/decoder/lowering.h"

namespace hexcast::htp {
namespace {

using Tensors = std::vector<TensorId>;
constexpr uint32_t kHeadAxis = 1, kTokenAxis = 2;
constexpr int64_t kLongestChunk = 64;
// exp(-12) is nothing in 16 bits.
constexpr float kDeepestDecay = 12;

// For products of vectors of length 1. The NPU takes no 16-bit weight at the very top of its range.
Encoding cosines() { return Encoding::symmetric(1.02F, 16); }
Encoding exponents() { return Encoding::covering({-kDeepestDecay, 0}); }
Encoding shares() { return Encoding::covering({0, 1}); }

int64_t largest_divisor(int64_t number, int64_t most) {
  while (number % most != 0) --most;
  return most;
}

// [taps * channels], as 8-bit rows by channel.
Weight taps_by_channel(const std::vector<float>& taps, int64_t channels) {
  const int64_t count = std::ssize(taps) / channels;
  std::vector<float> scales(channels, 1e-12F);
  std::vector<int8_t> values(taps.size());
  for (int64_t i = 0; i < std::ssize(taps); ++i)
    scales[i % channels] = std::max(scales[i % channels], std::abs(taps[i]) / 127);
  for (int64_t i = 0; i < std::ssize(taps); ++i)
    values[i % channels * count + i / channels] = static_cast<int8_t>(std::lround(taps[i] / scales[i % channels]));
  return {Tensor(DType::I8, {channels, count}, std::move(values)), Tensor(DType::F32, {channels}, std::move(scales))};
}

// Gives factors[c] times the sum of channel c in each of the input's parts, which have these signs.
Filter diagonal_filter(const std::vector<float>& factors, const std::vector<int8_t>& parts) {
  const int64_t count = std::ssize(factors), columns = count * std::ssize(parts);
  std::vector<int8_t> values(count * columns);
  for (int64_t column = 0; column < columns; ++column)
    values[column % count * columns + column] = parts[column / count];
  return {{{Tensor(DType::I8, {count, columns}, std::move(values)), Tensor(DType::F32, {count}, factors)}, 0, count}};
}

class DeltaLowering {
 public:
  DeltaLowering(Lowering& lowering, const Node& node, int layer)
      : l_(lowering),
        npu_(lowering.npu),
        node_(node),
        layer_(layer),
        layout_(node.attributes),
        heads_(layout_.value_heads),
        length_(largest_divisor(lowering.tokens, kLongestChunk)),
        together_(largest_divisor(heads_, kLongestChunk / length_)),
        side_(together_ * length_),
        values_(Encoding::symmetric(kProductHeadroom * range_of(node, inner::kVScaled).magnitude(), 16)) {}

  TensorId run() {
    const Tensors q = chunks_of(queries_or_keys(0, inner::kQ, inner::kQConvolved));
    const Tensors k = chunks_of(queries_or_keys(1, inner::kK, inner::kKConvolved));
    const Tensors v = chunks_of(scaled_values());
    const TensorId beta = project(delta_net::Beta, l_.encoding_of(node_, inner::kBetaInput));
    const Tensors betas = chunks_of(without_padding(npu_.apply(QnnOpType::Sigmoid, {beta}, Encoding::unit())));
    const Tensors decays = chunks_of(without_padding(log_decays()));

    TensorId matrices =
        npu_.input(port("past", role::kMatrices), {1, heads_, layout_.key_size, layout_.value_size}, values_);
    Tensors results;
    for (size_t i = 0; i < q.size(); ++i) {
      results.push_back(run_chunk(i, of_length_one(q[i]), of_length_one(k[i]), by_head(v[i], heads_),
                                  in_a_row(betas[i]), in_a_row(decays[i]), matrices));
    }
    npu_.output(matrices, port("new", role::kMatrices));
    projections_.push_back(project(delta_net::Z, l_.encoding_of(node_, inner::kGate)));
    return project_product(l_, node_, activate(npu_, Activation::Silu, projections_.back()), normalize(results),
                           projections_);
  }

 private:
  [[nodiscard]] std::vector<float> floats(size_t input) const { return l_.graph.weight(node_, input)->to_floats(); }
  [[nodiscard]] Port port(std::string_view age, std::string_view role) const {
    return {fmt::format("{}_{}_{}", age, role, layer_), std::string(role), layer_};
  }
  TensorId project(size_t matrix, Encoding result, size_t bias = kNoInput) {
    return l_.project(node_, l_.input(node_, delta_net::X), {{matrix, bias}}, result);
  }
  TensorId times(TensorId a, TensorId b, Encoding result) {
    return npu_.apply(QnnOpType::ElementWiseMultiply, {a, b}, result);
  }
  TensorId plus(TensorId a, TensorId b) { return npu_.apply(QnnOpType::ElementWiseAdd, {a, b}, npu_.encoding(a)); }

  // Each row of tokens gets the end of the row above in front of it.
  TensorId project_with_past(size_t part, std::string_view projected_name) {
    const int64_t width = layout_.widths()[part], depth = layout_.taps - 1;
    const TensorId x = projections_.emplace_back(project(
        delta_net::Q + part, Encoding::symmetric(kProductHeadroom * range_of(node_, projected_name).magnitude(), 16)));
    npu_.output(x, port("new", role::kRecent[part]));
    TensorId before = npu_.input(port("past", role::kRecent[part]), {1, 1, depth, width}, npu_.encoding(x));
    if (npu_.shape(x)[1] > 1) {
      const TensorId above = npu_.split_off_last(x, 1).first;
      before = npu_.concat({before, npu_.shape(x)[2] > depth ? npu_.split_off_last(above, 2, depth).second : above}, 1);
    }
    return npu_.concat({before, x}, 2);
  }

  TensorId queries_or_keys(size_t part, std::string_view projected_name, std::string_view convolved_name) {
    const Weight taps = taps_by_channel(floats(delta_net::QTaps + part), layout_.widths()[part]);
    const TensorId x = project_with_past(part, projected_name);
    return activate(npu_, Activation::Silu, npu_.depthwise(x, taps, l_.encoding_of(node_, convolved_name)));
  }

  // SiLU's two factors each have a convolution, so that a loud channel costs the others no precision.
  TensorId scaled_values() {
    const int64_t width = layout_.widths()[2];
    const std::vector<float> scales = floats(delta_net::ValueScale);
    std::vector<float> taps = floats(delta_net::VTaps);
    const TensorId x = project_with_past(2, inner::kV);
    const TensorId gate = npu_.depthwise(x, taps_by_channel(taps, width), Encoding::symmetric(kDeepestDecay, 16));
    for (size_t i = 0; i < taps.size(); ++i) taps[i] *= scales[i % width];
    const TensorId scaled = npu_.depthwise(x, taps_by_channel(taps, width), values_);
    return times(scaled, npu_.apply(QnnOpType::Sigmoid, {gate}, Encoding::unit()), values_);
  }

  TensorId without_padding(TensorId x) {
    return times(x, l_.common_input(role::kReal, -1, l_.rows_of(1), Encoding::signs), Encoding::unit());
  }

  // As shares of each head's deepest decay over a chunk, so that a slow head keeps its precision. For the same reason
  // softplus(x) is taken as max(x, 0) + softplus(-|x|). QNN's own softplus is off by 0.01, so the second is the
  // series 2 (z + z^3 / 3 + z^5 / 5), in z = sigmoid(-|x| - ln 2).
  TensorId log_decays() {
    constexpr float kMargin = 2;
    const std::span<const float> highest = node_.ranges.find(inner::kDecayInput)->second.as<float>().subspan(heads_);
    std::vector<float> factors = floats(delta_net::DecayRate), depths;
    for (int64_t head = 0; head < heads_; ++head) {
      const float deepest =
          static_cast<float>(length_) * factors[head] * std::log1p(std::exp(std::min(highest[head] + kMargin, 80.F)));
      const float depth =
          exponents().scale * std::max(1.F, std::ceil(std::min(deepest, kDeepestDecay) / exponents().scale - 0.5F));
      depths.insert(depths.end(), length_, -depth);
      factors[head] /= 60 * depth;
    }
    depths_ = npu_.constant({1, heads_ / together_, side_, 1}, std::move(depths), exponents());

    const Range seen = joined(range_of(node_, inner::kDecayInput), {-kDeepestDecay, kMargin});
    const TensorId x = project(delta_net::Decay, l_.with_headroom(seen), delta_net::DecayBias);
    const TensorId positive = npu_.apply(QnnOpType::Relu, {x}, npu_.encoding(x));
    const TensorId negative = npu_.conv(npu_.concat({x, positive}, NpuBuilder::kLastAxis),
                                        diagonal_filter(std::vector(heads_, 1.F / 63), {63, -126}),
                                        std::vector(heads_, -std::numbers::ln2_v<float>), exponents());
    const TensorId z = npu_.apply(QnnOpType::Sigmoid, {negative}, Encoding::unit()),
                   square = times(z, z, Encoding::unit());
    const TensorId cube = times(square, z, Encoding::unit());
    const TensorId powers = npu_.concat({z, cube, times(cube, square, Encoding::unit())}, NpuBuilder::kLastAxis);
    const TensorId large = npu_.conv(positive, diagonal_filter(factors, {60}), {}, Encoding::unit());
    return plus(large, npu_.conv(powers, diagonal_filter(factors, {120, 40, 24}), {}, Encoding::unit()));
  }

  // Each is [1, 1, length, width].
  Tensors chunks_of(TensorId x) {
    const int64_t count = l_.tokens / length_;
    return npu_.split(npu_.reshape(x, {1, count, length_, npu_.shape(x).back()}), count, 1);
  }

  // [1, value heads, length, size].
  TensorId by_head(TensorId x, int64_t own_heads) {
    Tensors heads;
    for (const TensorId head : npu_.split(x, own_heads, NpuBuilder::kLastAxis))
      heads.insert(heads.end(), heads_ / own_heads, head);
    return npu_.concat(heads, kHeadAxis);
  }

  TensorId of_length_one(TensorId x) {
    const auto size = static_cast<float>(layout_.key_size);
    return norm_with_gains(l_, by_head(x, layout_.key_heads), std::vector(layout_.key_size, 1 / std::sqrt(size)),
                           delta_net::kLengthEpsilon / size, cosines());
  }

  // The heads of one matrix follow each other, as if they were one longer chunk.
  TensorId packed(TensorId x) { return npu_.reshape(x, {1, heads_ / together_, side_, npu_.shape(x).back()}); }
  TensorId unpacked(TensorId x) { return npu_.reshape(x, {1, heads_, length_, npu_.shape(x).back()}); }
  TensorId in_a_row(TensorId by_token) {
    return npu_.reshape(npu_.transpose(by_token, {0, 1, 3, 2}), {1, heads_ / together_, 1, side_});
  }
  TensorId last_token(TensorId x) {
    return length_ == 1 ? unpacked(x) : npu_.split_off_last(unpacked(x), kTokenAxis).second;
  }

  // `value` wherever two tokens of one head stand in this relation, and 0 elsewhere.
  template <class Relation>
  TensorId pattern(const std::string& name, float value, Relation holds) {
    const auto [known, is_new] = l_.common_inputs.try_emplace(fmt::format("{} {} {}", name, side_, length_));
    if (!is_new) return known->second;
    std::vector<float> values;
    for (int64_t i = 0; i < side_; ++i) {
      for (int64_t j = 0; j < side_; ++j)
        values.push_back(i / length_ == j / length_ && holds(i % length_, j % length_) ? value : 0);
    }
    return known->second = npu_.constant({1, 1, side_, side_}, std::move(values), Encoding::signs());
  }

  // With signs in `a`, the NPU's product is too low by a step or two, which would add up in the state, and a row of `b`
  // moves it even where it meets only zeros, so that drafts would. Neither happens with a's two signs apart.
  TensorId signwise_product(TensorId a, TensorId b, Encoding halves, Encoding result) {
    const Encoding unsigned_cosines = Encoding::covering({0, cosines().range().high});
    const TensorId minus_one = npu_.scalar(-1, Encoding::signs());
    const TensorId both =
        npu_.concat({npu_.convert(a, unsigned_cosines), times(a, minus_one, unsigned_cosines)}, kTokenAxis);
    return npu_.apply(QnnOpType::ElementWiseSubtract, npu_.split(npu_.matmul(both, b, halves), 2, kTokenAxis), result);
  }

  // A prompt's call has no drafts.
  TensorId causal_product(TensorId a, TensorId b, Encoding result) {
    if (!l_.is_short) return npu_.matmul(a, b, result);
    return signwise_product(a, b, result == values_ ? values_ : Encoding::symmetric(4, 16), result);
  }

  // Of I plus the part of `overlaps` below the diagonal. Blocks on the diagonal are joined in pairs, so that every
  // partial result lies within 1, which powers of the matrix would not.
  TensorId invert(TensorId overlaps) {
    const auto joining = [&](int64_t size) {
      return times(overlaps,
                   pattern(fmt::format("joining {}", size), -1,
                           [size](int64_t i, int64_t j) { return i / size % 2 == 1 && j / size == i / size - 1; }),
                   cosines());
    };
    TensorId inverse = plus(joining(1), pattern("identity", 1, std::equal_to()));
    for (int64_t size = 2; size < length_; size *= 2)
      inverse = plus(inverse, causal_product(inverse, causal_product(joining(size), inverse, cosines()), cosines()));
    return inverse;
  }

  // Column j of the result sums the columns from j + `from` on.
  TensorId decay_over(TensorId log_decays, int64_t columns, int64_t from) {
    std::vector<int8_t> taken;
    for (int64_t i = 0; i < columns * side_; ++i) taken.push_back(i % side_ >= i / side_ + from ? 127 : 0);
    const TensorId sums =
        npu_.conv(log_decays, fixed_filter(columns, std::move(taken), 1.F / 127), {}, Encoding::unit());
    return npu_.apply(QnnOpType::ElementWiseExp, {times(sums, depths_, exponents())}, shares());
  }

  // Returns the results, by head, and moves `matrices` past the chunk.
  TensorId run_chunk(size_t index, TensorId q, TensorId k, TensorId v, TensorId betas, TensorId log_decays,
                     TensorId& matrices) {
    const TensorId so_far = pattern("so far", 1, std::greater_equal());
    const TensorId log_decays_so_far = times(so_far, log_decays, Encoding::unit());
    const TensorId since_start = decay_over(log_decays_so_far, 1, 0);
    const TensorId weights =
        times(decay_over(log_decays_so_far, side_, 1), times(so_far, betas, Encoding::unit()), shares());

    const TensorId keys_across = npu_.transpose(packed(k), {0, 1, 3, 2});
    const Tensors overlaps =
        npu_.split(npu_.matmul(npu_.concat({packed(k), packed(q)}, kTokenAxis), keys_across, cosines()), 2, kTokenAxis);
    const Tensors recalled = npu_.split(npu_.matmul(npu_.concat({k, q}, kTokenAxis), matrices, values_), 2, kTokenAxis);
    const TensorId missing = npu_.apply(QnnOpType::ElementWiseSubtract,
                                        {packed(v), times(packed(recalled[0]), since_start, values_)}, values_);
    const TensorId errors = causal_product(invert(times(overlaps[0], weights, cosines())), missing, values_);

    const Shape of_matrices = npu_.shape(matrices);
    const TensorId for_each_head =
        npu_.reshape(npu_.concat(Tensors(together_, keys_across), kTokenAxis), {1, heads_, layout_.key_size, side_});
    // Where chunks come in pairs, the second takes its gain away with the other sign, and the two errors cancel.
    const bool is_paired = l_.tokens / length_ % 2 == 0, subtracts = is_paired && index % 2 == 1;
    TensorId lasting = last_token(weights);
    if (subtracts) lasting = times(lasting, npu_.scalar(-1, Encoding::signs()), Encoding::covering({-1, 0}));
    const TensorId lasting_keys = npu_.reshape(times(for_each_head, lasting, cosines()),
                                               {1, heads_ / together_, together_ * layout_.key_size, side_});
    const TensorId readers = npu_.concat({times(overlaps[1], weights, cosines()), lasting_keys}, kTokenAxis);
    const TensorId read =
        is_paired ? npu_.matmul(readers, errors, values_) : signwise_product(readers, errors, values_, values_);
    const auto [within, gained] = npu_.split_off_last(read, kTokenAxis, together_ * layout_.key_size);
    matrices =
        npu_.apply(subtracts ? QnnOpType::ElementWiseSubtract : QnnOpType::ElementWiseAdd,
                   {times(matrices, last_token(since_start), values_), npu_.reshape(gained, of_matrices)}, values_);
    return unpacked(plus(times(packed(recalled[1]), since_start, values_), within));
  }

  // Head by head, since their sizes differ widely.
  TensorId normalize(const Tensors& chunks) {
    const std::vector<float> gains = floats(delta_net::Gain), scales = floats(delta_net::ValueScale);
    const std::span<const float> ends = node_.ranges.at(std::string(inner::kContext)).as<float>();
    Tensors heads = npu_.split(npu_.concat(chunks, kTokenAxis), heads_, kHeadAxis);
    for (int64_t head = 0; head < heads_; ++head) {
      std::vector<float> own_gains, inverses;
      float largest = 0;
      for (int64_t c = head * layout_.value_size; c < (head + 1) * layout_.value_size; ++c) {
        own_gains.push_back(gains[c]);
        inverses.push_back(1 / scales[c]);
        largest = std::max({largest, -ends[c], ends[gains.size() + c]});
      }
      const TensorId result =
          times(npu_.reshape(heads[head], l_.rows_of(layout_.value_size)), npu_.channels(std::move(inverses)),
                Encoding::symmetric(kProductHeadroom * largest, 16));
      heads[head] = norm_with_gains(l_, result, std::move(own_gains), result_epsilon(node_.attributes),
                                    l_.encoding_of(node_, inner::kUp));
    }
    return npu_.concat(heads, NpuBuilder::kLastAxis);
  }

  Lowering& l_;
  NpuBuilder& npu_;
  const Node& node_;
  int layer_;
  DeltaLayout layout_;
  int64_t heads_;
  int64_t length_;    // of a chunk
  int64_t together_;  // the heads in one matrix
  int64_t side_;      // of that matrix
  Encoding values_;
  TensorId depths_ = 0;
  Tensors projections_;
};

}  // namespace

TensorId lower_delta_net(Lowering& lowering, const Node& node, int layer) {
  return DeltaLowering(lowering, node, layer).run();
}

}  // namespace hexcast::htp
