#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "backend/htp/lower/decoder/lowering.h"

namespace hexcast::htp {
namespace {

using Tensors = std::vector<TensorId>;
constexpr uint32_t kRowAxis = 1, kChannelAxis = NpuBuilder::kLastAxis;

// How far below the least real score a masked one lies: e^-20 is nothing in 16 bits.
constexpr float kMaskDepth = 20;

class AttentionLowering {
 public:
  AttentionLowering(Lowering& lowering, const Node& node, int layer)
      : l_(lowering), npu_(lowering.npu), node_(node), heads_(node.attributes), layer_(layer) {}

  TensorId run() {
    using namespace attention;
    const TensorId x = l_.input(node_, X);
    const Encoding projected = l_.with_headroom(range_of_both(inner::kQ, inner::kK));
    const TensorId q_and_k = borrows() ? l_.project(node_, x, {{Q, QBias}}, projected)
                                       : l_.project(node_, x, {{Q, QBias}, {K, KBias}}, projected);
    const bool norms_values = node_.flag("value_norm");
    const TensorId v = borrows() ? x
                                 : l_.project(node_, x, {{V, VBias}},
                                              l_.encoding_of(node_, norms_values ? inner::kVProjected : inner::kV));

    const Tensors placed = heads_with_rope(normalize(q_and_k));
    const int source = l_.parts.mixers[layer_].source;
    if (!borrows()) {
      l_.cells[source].keys = extend_keys(Tensors(placed.begin() + heads_.heads, placed.end()));
      l_.cells[source].values = extend_values(v, norms_values);
    } else if (!l_.cells.contains(source)) {
      l_.cells[source] = {borrow(role::kKeys, inner::kKRope, 3), borrow(role::kValues, inner::kV, 2)};
    }
    const auto& [keys, values] = l_.cells.at(source);

    const int64_t group = heads_.heads / heads_.kv_heads;
    Tensors contexts;
    for (int64_t first = 0; first < heads_.heads; first += stack()) {
      const Tensors stacked =
          attend_in_blocks({&placed[first], static_cast<size_t>(stack())}, keys[first / group], values[first / group]);
      contexts.insert(contexts.end(), stacked.begin(), stacked.end());
    }
    TensorId context = npu_.concat(contexts, kChannelAxis);
    if (weight(Gate) != nullptr) {
      const TensorId gate = l_.project(node_, x, {{Gate}}, l_.encoding_of(node_, inner::kGate));
      context = npu_.apply(QnnOpType::ElementWiseMultiply,
                           {context, npu_.apply(QnnOpType::Sigmoid, {gate}, Encoding::unit())}, npu_.encoding(context));
    }
    return l_.project(node_, context, {{Out, OutBias}}, l_.encoding_of(node_, inner::kOutput));
  }

 private:
  [[nodiscard]] const Weight* weight(size_t input) const { return l_.graph.weight(node_, input); }
  [[nodiscard]] bool borrows() const { return node_.inputs[attention::Source] != kAbsent; }
  [[nodiscard]] int64_t all_heads() const { return heads_.heads + (borrows() ? 0 : heads_.kv_heads); }
  [[nodiscard]] Range range_of_both(std::string_view queries, std::string_view keys) const {
    return joined(range_of(node_, queries), range_of(node_, borrows() ? queries : keys));
  }
  [[nodiscard]] int64_t stack() const {
    return l_.variant.heads == DecoderVariant::kStackedHeads ? heads_.heads / heads_.kv_heads : 1;
  }
  // Covers Q and K before and after RoPE.
  [[nodiscard]] Encoding rope_encoding() const { return l_.with_headroom(range_of_both(inner::kQRope, inner::kKRope)); }

  template <class Alike>
  [[nodiscard]] int first_layer_that(Alike is_alike) const {
    const auto suits = [&](const Mixer& mixer) { return mixer.attends() && is_alike(mixer.node); };
    return static_cast<int>(std::ranges::find_if(l_.parts.mixers, suits) - l_.parts.mixers.begin());
  }

  // These two give a Port's layer, so that layers with the same angles or the same window share an input.
  [[nodiscard]] int angles_layer() const {
    const ValueId angles = node_.inputs[attention::Angles];
    if (angles == l_.parts.angles->output) return -1;
    return first_layer_that([&](const Node* other) { return other->inputs[attention::Angles] == angles; });
  }
  [[nodiscard]] int window_layer() const {
    const int32_t window = window_of(node_.attributes);
    if (window >= l_.past + l_.tokens) return -1;
    return first_layer_that([&](const Node* other) { return window_of(other->attributes) == window; });
  }

  TensorId normalize(TensorId q_and_k) {
    if (weight(attention::QGain) == nullptr && weight(attention::KGain) == nullptr) return q_and_k;
    Tensors heads = npu_.split(q_and_k, all_heads(), kChannelAxis);
    for (int64_t i = 0; i < all_heads(); ++i) {
      const Weight* gain = weight(i < heads_.heads ? attention::QGain : attention::KGain);
      heads[i] = gain == nullptr
                     ? npu_.convert(heads[i], rope_encoding())
                     : norm_with_gains(l_, heads[i], gain->to_floats(), node_.number("epsilon"), rope_encoding());
    }
    return npu_.concat(heads, kChannelAxis);
  }

  TensorId times_table(TensorId x, std::string_view role) {
    const TensorId table = l_.common_input(
        role, angles_layer(), npu_.shape(x), [] { return Encoding::symmetric(1, 16); }, borrows() ? "_of_queries" : "");
    return npu_.apply(QnnOpType::ElementWiseMultiply, {x, table}, rope_encoding());
  }

  // (a, b) -> (a cos - b sin, b cos + a sin), for each head in x.
  TensorId apply_rope(TensorId x) {
    Tensors halves = npu_.split(x, 2 * npu_.shape(x).back() / heads_.head_size, kChannelAxis);
    for (size_t i = 0; i < halves.size(); i += 2) std::swap(halves[i], halves[i + 1]);
    const TensorId straight = times_table(x, role::kCosines);
    const TensorId crossed = times_table(npu_.concat(halves, kChannelAxis), role::kSines);
    return npu_.apply(QnnOpType::ElementWiseAdd, {straight, crossed}, rope_encoding());
  }

  // Reads (a cos, b cos, -a sin, b sin).
  [[nodiscard]] Filter rope_filter() const {
    const int64_t size = heads_.head_size;
    std::vector<int8_t> values(2 * size * size);
    for (int64_t i = 0; i < size; ++i) {
      values[i * 2 * size + i] = 127;
      values[i * 2 * size + size + (i + size / 2) % size] = -127;
    }
    return fixed_filter(size, std::move(values), 1.0F / 127);
  }

  // The query heads, then the key heads.
  Tensors heads_with_rope(TensorId x) {
    const auto split = [&](TensorId wide) { return npu_.split(wide, all_heads(), kChannelAxis); };
    if (node_.inputs[attention::Angles] == kAbsent) return split(x);
    if (l_.variant.rotary == DecoderVariant::kWideRotary) return split(apply_rope(x));
    if (l_.variant.rotary == DecoderVariant::kPerHeadRotary) {
      Tensors heads = split(x);
      for (TensorId& head : heads) head = apply_rope(head);
      return heads;
    }
    Tensors heads = split(times_table(x, role::kCosines));
    const Tensors sines = split(times_table(x, role::kSines));
    const Filter filter = rope_filter();
    for (size_t i = 0; i < heads.size(); ++i) {
      heads[i] = npu_.conv(npu_.concat({heads[i], sines[i]}, kChannelAxis), filter, {}, rope_encoding());
    }
    return heads;
  }

  [[nodiscard]] Encoding cache_encoding(std::string_view inner_name) const {
    return Encoding::symmetric(range_of(*l_.parts.mixers[l_.parts.mixers[layer_].source].node, inner_name).magnitude(),
                               8);
  }

  [[nodiscard]] Port cache_port(std::string_view age, std::string_view role) const {
    const int source = l_.parts.mixers[layer_].source;
    return {fmt::format("{}_{}_{}", age, role, source), std::string(role), source};
  }

  // New cells as the cache holds them, [1, heads, ...] in 8 bits; `order` arranges [1, heads, tokens, size].
  TensorId narrow(Tensors heads, std::string_view inner_name, const Shape& order) {
    const Encoding cached = cache_encoding(inner_name);
    const auto arrange = [&](TensorId x, int64_t count) {
      return npu_.transpose(npu_.reshape(npu_.convert(x, cached), {1, count, l_.tokens, heads_.head_size}), order);
    };
    if (l_.variant.narrowing == DecoderVariant::kNarrowTogether)
      return arrange(npu_.concat(heads, kRowAxis), heads_.kv_heads);
    for (TensorId& head : heads) head = arrange(head, 1);
    return npu_.concat(heads, kRowAxis);
  }

  // Gives out the new cells, and returns for each head and block the past cells followed by the new ones that it can
  // see.
  std::vector<Tensors> extend(TensorId fresh, std::string_view role, uint32_t cell_axis) {
    Shape shape = npu_.shape(fresh);
    shape[cell_axis] = l_.past;
    const Tensors heads =
        npu_.split(npu_.input(cache_port("past", role), shape, npu_.encoding(fresh)), heads_.kv_heads, kRowAxis);
    const Tensors fresh_heads = npu_.split(fresh, heads_.kv_heads, kRowAxis);
    if (!borrows()) npu_.output(fresh, cache_port("new", role));
    std::vector<Tensors> extended(heads.size());
    for (size_t i = 0; i < heads.size(); ++i) {
      Tensors seen{heads[i]};
      for (const TensorId block : npu_.split(fresh_heads[i], l_.variant.blocks, cell_axis)) {
        seen.push_back(block);
        extended[i].push_back(npu_.concat(seen, cell_axis));
      }
    }
    return extended;
  }

  std::vector<Tensors> extend_keys(Tensors keys) {
    return extend(narrow(std::move(keys), inner::kKRope, {0, 1, 3, 2}), role::kKeys, 3);
  }

  std::vector<Tensors> extend_values(TensorId v, bool norms_them) {
    Tensors heads = npu_.split(v, heads_.kv_heads, kChannelAxis);
    for (TensorId& head : norms_them ? std::span(heads) : std::span<TensorId>()) {
      head = norm_with_gains(l_, head, std::vector<float>(heads_.head_size, 1), node_.number("epsilon"),
                             l_.encoding_of(node_, inner::kV));
    }
    return extend(narrow(std::move(heads), inner::kV, {0, 1, 2, 3}), role::kValues, 2);
  }

  // The cells of a layer in an earlier shard.
  std::vector<Tensors> borrow(std::string_view role, std::string_view inner_name, uint32_t cell_axis) {
    Port port = cache_port("new", role);
    port.role = role::kNewCells;
    Shape shape{1, heads_.kv_heads, heads_.head_size, heads_.head_size};
    shape[cell_axis] = l_.tokens;
    return extend(npu_.input(port, shape, cache_encoding(inner_name)), role, cell_axis);
  }

  // Scores are not yet scaled, so neither are the ranges here.
  [[nodiscard]] static Range score_range(const Lowering& lowering, const Node& node) {
    Range seen = range_of(node, inner::kScores);
    const float spare = (lowering.with_headroom({0, 1}).range().high - 1) * (seen.high - seen.low) / 2;
    return Range{std::min(seen.low - spare, 0.0F) - kMaskDepth, seen.high + spare}.times(1 /
                                                                                         node.number("score_scale"));
  }

  // A mask may serve every layer, so it must reach from the top of the widest range to its bottom.
  [[nodiscard]] Encoding mask_encoding() const {
    float widest = 0;
    for (const Mixer& mixer : l_.parts.mixers) {
      if (!mixer.attends()) continue;
      const Range range = score_range(l_, *mixer.node);
      widest = std::max(widest, range.high - range.low);
    }
    return Encoding::covering({-widest, 0});
  }

  TensorId masked(TensorId scores) {
    Shape shape = npu_.shape(scores);
    if (l_.tokens == 1) shape[kRowAxis] = 1;
    const std::string suffix = l_.variant.blocks > 1 ? fmt::format("_of_{}", shape.back()) : "";
    const TensorId mask = l_.common_input(role::kMask, window_layer(), shape, [&] { return mask_encoding(); }, suffix);
    const Encoding encoding = npu_.encoding(scores);
    if (l_.variant.mask == DecoderVariant::kAddedMask)
      return npu_.apply(QnnOpType::ElementWiseAdd, {scores, mask}, encoding);

    const TensorId visible =
        npu_.apply(QnnOpType::ElementWiseEqual, {mask, npu_.scalar(0, npu_.encoding(mask))}, Encoding::truth());
    const float depth = -kMaskDepth / node_.number("score_scale");
    const TensorId floor =
        npu_.apply(QnnOpType::ElementWiseAdd,
                   {npu_.reduce_min(scores), npu_.scalar(depth, Encoding::covering({depth, 0}))}, encoding);
    return npu_.apply(QnnOpType::ElementWiseSelect, {visible, scores, floor}, encoding);
  }

  TensorId attend(TensorId queries, TensorId keys, TensorId values) {
    const TensorId scores = npu_.matmul(queries, keys, Encoding::covering(score_range(l_, node_)));
    const TensorId probabilities = npu_.softmax(masked(scores), node_.number("score_scale"));
    return npu_.matmul(probabilities, values, l_.encoding_of(node_, inner::kContext));
  }

  // The contexts of queries that share a key head.
  Tensors attend_in_blocks(std::span<const TensorId> queries, const Tensors& keys, const Tensors& values) {
    std::vector<Tensors> by_block(keys.size()), by_head(queries.size());
    for (const TensorId head : queries) {
      const Tensors blocks = npu_.split(head, std::ssize(keys), kRowAxis);
      for (size_t block = 0; block < keys.size(); ++block) by_block[block].push_back(blocks[block]);
    }
    for (size_t block = 0; block < keys.size(); ++block) {
      const TensorId context = attend(npu_.concat(by_block[block], kRowAxis), keys[block], values[block]);
      const Tensors heads = npu_.split(context, std::ssize(queries), kRowAxis);
      for (size_t head = 0; head < heads.size(); ++head) by_head[head].push_back(heads[head]);
    }
    Tensors contexts;
    for (const Tensors& blocks : by_head) contexts.push_back(npu_.concat(blocks, kRowAxis));
    return contexts;
  }

  Lowering& l_;
  NpuBuilder& npu_;
  const Node& node_;
  HeadLayout heads_;
  int layer_;
};

}  // namespace

TensorId lower_attention(Lowering& lowering, const Node& node, int layer) {
  return AttentionLowering(lowering, node, layer).run();
}

}  // namespace hexcast::htp
