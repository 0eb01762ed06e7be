#include "backend/cpu/decoder/cpu_decoder.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <functional>

#include "backend/cpu/decoder/attender.h"
#include "backend/cpu/decoder/delta_net.h"
#include "backend/cpu/decoder/experts.h"
#include "backend/cpu/decoder/feed_forward.h"
#include "backend/cpu/decoder/history_cache.h"
#include "backend/cpu/decoder/kv_cache.h"
#include "base/error.h"

namespace hexcast::cpu {
namespace {

// A long call runs in passes whose activations stay in the processor's caches.
constexpr size_t kPassRows = 11 * kRowBlock;

// Gives each node's result a buffer, taking over those whose values are no longer read.
std::vector<size_t> assign_buffers(const Graph& graph) {
  std::vector<const Node*> last_reader(graph.values().size());
  for (const Node& node : graph.nodes()) {
    for (const ValueId id : node.inputs) {
      if (id != kAbsent) last_reader[static_cast<size_t>(id)] = &node;
    }
  }
  std::vector<size_t> buffers(graph.values().size(), SIZE_MAX);
  std::vector<size_t> spare;
  size_t count = 0;
  for (const Node& node : graph.nodes()) {
    if (spare.empty()) spare.push_back(count++);
    buffers[static_cast<size_t>(node.output)] = spare.back();
    spare.pop_back();
    for (const ValueId id : node.inputs) {
      const auto input = static_cast<size_t>(id);
      if (id == kAbsent || last_reader[input] != &node || buffers[input] == SIZE_MAX) continue;
      spare.push_back(buffers[input]);
      last_reader[input] = nullptr;
    }
  }
  return buffers;
}

// Rotates the pairs (i, i + size/2) of each head.
void apply_rope(float* heads, int64_t width, int64_t size, const float* angles) {
  const int64_t half = size / 2;
  for (float* head = heads; head < heads + width; head += size) {
    for (int64_t i = 0; i < half; ++i) {
      const float first = head[i];
      const float second = head[half + i];
      head[i] = first * angles[i] - second * angles[half + i];
      head[half + i] = second * angles[i] + first * angles[half + i];
    }
  }
}

class GraphDecoder final : public CpuDecoder {
 public:
  GraphDecoder(const Graph& graph, ThreadPool& threads, const Options& options)
      : graph_(graph),
        threads_(threads),
        options_(options),
        pass_(graph, threads, options),
        kernels_(pass_.kernels),
        attender_(threads, kernels_),
        delta_nets_(options.caches ? options.caches->recurrent : std::make_shared<RecurrentStates>(graph)),
        buffer_of_(assign_buffers(graph)) {
    for (size_t index = 0; index < graph.nodes().size(); ++index) {
      const Node& node = graph.nodes()[index];
      buffers_.resize(std::max(buffers_.size(), buffer_of_[static_cast<size_t>(node.output)] + 1));
      if (node.op == Op::SelfAttention) attender_.allow_window(window_of(node.attributes));
      if (node.op == Op::RotaryAngles)
        rope_axes_[node.output] = rope_axes(node.attributes, graph.width(node.inputs[1]));
      const BlockState state = state_of(graph, node);
      if (state.kind == BlockState::Borrowed) cache_of_[node.output] = cache_of_.at(node.inputs[attention::Source]);
      if (state.width() == 0) continue;
      add_cache(node, state);
      tail_ = index + 1;
    }
    if (options.observer != nullptr) tail_ = std::max(tail_, graph.nodes().size() - 1);
  }

  void forward(std::span<const Row> rows, const CellPool& pool, std::span<float> outputs) override {
    const int64_t width = graph_.width(graph_.output());
    if (std::ranges::count_if(rows, &Row::wants_output) * width > std::ssize(outputs)) {
      throw internal_error("no room for the decoder's outputs");
    }
    if (cell_width_ != 0) {
      check_cell(std::max(pool.extent(), 1) - 1, cell_width_);
      for (const Row& row : rows) check_cell(row.cell, cell_width_);
    }
    std::vector<Row> with_replays;
    if (is_recurrent()) rows = with_replays = delta_nets_.states().with_replays(rows, pool);
    const size_t pass_rows = options_.observer != nullptr ? rows.size() : kPassRows;
    float* next_output = outputs.data();
    while (!rows.empty()) {
      size_t count = std::min(pass_rows, rows.size());
      count += rows[count - 1].sees_ahead;
      if (count > rows.size()) throw internal_error("a call ends inside a picture");
      run_pass(rows.first(count), pool, next_output);
      next_output += row_count() * width;
      rows = rows.subspan(count);
    }
  }

  void write_cell(int32_t cell, std::span<const float> states) override {
    check_cell(cell, std::ssize(states));
    write_caches(cell, states);
    delta_nets_.states().write_cell(cell, states);
  }

  void move_cells(std::span<const CellMove> moves) override {
    const std::span states(pass_.inner.reserve(cell_width_), static_cast<size_t>(cell_width_));
    for (const auto [from, to] : moves) {
      read_caches(from, states);
      write_caches(to, states);
    }
  }

  void read_cell(int32_t cell, std::span<float> states) const override {
    check_cell(cell, std::ssize(states));
    read_caches(cell, states);
    delta_nets_.states().read_cell(cell, states);
  }

  std::optional<Caches> caches_for(const CellPool& /*pool*/) override {
    Caches caches;
    for (const auto& placed : kv_caches_) caches.keys_and_values.push_back(placed.cache);
    for (const auto& placed : histories_) caches.histories.push_back(placed.cache);
    return caches;
  }

  [[nodiscard]] bool is_recurrent() const override { return !delta_nets_.states().empty(); }
  std::vector<State> take_saved_states() override { return delta_nets_.states().take_saved(); }
  void restore_state(int32_t sequence, const State& state) override { delta_nets_.states().restore(sequence, state); }

 private:
  struct Buffer {
    Scratch<float> values;
    int64_t width = 0;
  };
  template <class Cache>
  struct Placed {
    std::shared_ptr<Cache> cache;
    int64_t offset;  // in a cell
  };

  void write_caches(int32_t cell, std::span<const float> states) {
    for (const auto& [cache, offset] : kv_caches_)
      cache->write(cell, &states[offset], &states[offset + cache->width()]);
    for (const auto& [cache, offset] : histories_) cache->write(cell, &states[offset]);
  }

  void read_caches(int32_t cell, std::span<float> states) const {
    for (const auto& [cache, offset] : kv_caches_) cache->read(cell, &states[offset], &states[offset + cache->width()]);
    for (const auto& [cache, offset] : histories_) cache->read(cell, &states[offset]);
  }

  void add_cache(const Node& node, const BlockState& state) {
    const bool exact = options_.arithmetic == Arithmetic::Float;
    const std::optional<Caches>& given = options_.caches;
    if (state.kind == BlockState::History) {
      histories_.push_back(
          {given ? given->histories.at(histories_.size())
                 : std::make_shared<HistoryCache>(state.width(), options_.cells, exact ? DType::F32 : DType::I16),
           cell_width_});
      depth_ = std::max(depth_, state.depth);
    } else if (state.kind == BlockState::KeysAndValues) {
      kv_caches_.push_back(
          {given ? given->keys_and_values.at(kv_caches_.size())
                 : make_cache(HeadLayout(node.attributes), options_.cells, exact ? DType::F32 : DType::F16, kernels_),
           cell_width_});
      cache_of_[node.output] = kv_caches_.back().cache.get();
    }
    cell_width_ += state.width();
  }

  // The cells of the tokens before a row of this pass, as CellPool::find_earlier gives them.
  std::span<int32_t> earlier_cells(int64_t row) {
    return {earlier_.data() + row * depth_, static_cast<size_t>(depth_)};
  }

  void check_cell(int32_t cell, int64_t width) const {
    if (cell < 0 || cell >= options_.cells || width != cell_width_) {
      throw internal_error(fmt::format("cell {} of {} numbers does not suit a cache of {} cells of {}", cell, width,
                                       options_.cells, cell_width_));
    }
  }

  [[nodiscard]] int64_t row_count() const { return std::ssize(pass_.rows); }
  [[nodiscard]] const Row& row_at(int64_t row) const { return pass_.rows[static_cast<size_t>(row)]; }
  Buffer& buffer(ValueId id) { return buffers_[buffer_of_[static_cast<size_t>(id)]]; }
  const float* computed(const Node& node, size_t input) { return buffer(node.inputs[input]).values.data(); }

  // Leaves pass_.rows holding the rows that wanted output.
  void run_pass(std::span<const Row> rows, const CellPool& pool, float* outputs) {
    pass_.rows.assign(rows.begin(), rows.end());
    if (!kv_caches_.empty()) attender_.plan(rows, pool);
    earlier_.reserve(row_count() * depth_);
    for (int64_t row = 0; row < row_count() && depth_ > 0; ++row) pool.find_earlier(row_at(row), earlier_cells(row));
    delta_nets_.plan(rows);
    next_history_ = 0;
    for (Buffer& each : buffers_) each.width = 0;
    const std::vector<Node>& nodes = graph_.nodes();
    run_to_buffers(std::span(nodes).first(tail_));
    delta_nets_.finish();
    drop_unwanted_rows();
    if (pass_.rows.empty()) return;
    // Layers that borrow a cache are still to come.
    if (kv_caches_.size() < cache_of_.size() && pass_.rows.size() < rows.size()) attender_.plan(pass_.rows, pool);
    if (tail_ == nodes.size()) {
      const Buffer& result = buffer(graph_.output());
      std::copy_n(result.values.data(), row_count() * result.width, outputs);
      return;
    }
    run_to_buffers(std::span(nodes).subspan(tail_, nodes.size() - 1 - tail_));
    run_node(nodes.back(), outputs);
  }

  float* claim_buffer(const Node& node) {
    Buffer& result = buffer(node.output);
    result.width = graph_.width(node.output);
    return result.values.reserve(row_count() * result.width);
  }

  void run_to_buffers(std::span<const Node> nodes) {
    while (!nodes.empty()) {
      const int64_t width = graph_.width(nodes[0].output);
      const auto fuses = [&](const Node& node) {
        return (node.op == Op::Add || node.op == Op::RmsNorm) && graph_.width(node.output) == width;
      };
      // An observer must see a value before its buffer is used again.
      const std::span fused(nodes.begin(),
                            options_.observer != nullptr ? nodes.begin() : std::ranges::find_if_not(nodes, fuses));
      fused.empty() ? run_node(nodes[0], claim_buffer(nodes[0])) : run_fused(fused, width);
      nodes = nodes.subspan(std::max<size_t>(fused.size(), 1));
    }
  }

  // Sums and norms follow each other a row at a time, while it is in the nearest cache.
  void run_fused(std::span<const Node> nodes, int64_t width) {
    for (const Node& node : nodes) claim_buffer(node);
    for_each_row(threads_, row_count(), [&](int64_t row) {
      for (const Node& node : nodes) add_or_normalize(node, row * width, width, buffer(node.output).values.data());
    });
  }

  void drop_unwanted_rows() {
    int64_t kept = 0;
    for (int64_t row = 0; row < row_count(); ++row) {
      if (!row_at(row).wants_output) continue;
      for (Buffer& each : buffers_) {
        float* values = each.values.data();
        if (kept < row) std::copy_n(values + row * each.width, each.width, values + kept * each.width);
      }
      ++kept;
    }
    std::erase_if(pass_.rows, [](const Row& row) { return !row.wants_output; });
  }

  void run_node(const Node& node, float* y) {
    const int64_t width = graph_.width(node.output);
    switch (node.op) {
      case Op::Embedding:
        embed(node, y, width);
        break;
      case Op::RotaryAngles:
        return make_angles(node, y, width);
      case Op::RmsNorm:
      case Op::Add:
        for_each_row(threads_, row_count(), [&](int64_t row) { add_or_normalize(node, row * width, width, y); });
        break;
      case Op::Linear:
        pass_.project(node, computed(node, 0), {{1, y, 2}});
        break;
      case Op::SelfAttention:
        self_attention(node, *cache_of_.at(node.output), y);
        break;
      case Op::GatedMlp:
        run_gated_mlp(pass_, node, computed(node, mlp::X), y);
        break;
      case Op::DeltaNet:
        delta_nets_.run(pass_, node, computed(node, delta_net::X), y);
        break;
      case Op::Experts:
        run_experts(pass_, routing_, node, computed(node, experts::X), y);
        break;
      case Op::PerLayerInput:
        run_per_layer_input(pass_, node, computed(node, per_layer::X), computed(node, per_layer::Embedded),
                            computed(node, per_layer::Rows), y);
        break;
      case Op::ShortConv:
        gated_conv(node, *histories_[next_history_++].cache, y);
        break;
      default:
        throw Error(node.name + " is no part of a language model", "compile the model again");
    }
    pass_.show(node, inner::kOutput, y, width);
    if (node.op == Op::Linear)
      apply_softcap(softcap_of(node.attributes), {y, static_cast<size_t>(row_count() * width)});
  }

  void embed(const Node& node, float* y, int64_t width) {
    const Weight& table = *graph_.weight(node, 1);
    const auto picture_token = static_cast<int32_t>(attribute_or(node.attributes, "picture_token", -1));
    for (int64_t row = 0; row < row_count(); ++row) {
      const float* given = row_at(row).embedding;
      if (given != nullptr && picture_token < 0) {
        std::copy_n(given, width, y + row * width);
        continue;
      }
      const int32_t token = given != nullptr ? picture_token : row_at(row).token;
      if (token < 0 || token >= table.values.rows()) {
        throw Error(fmt::format("token {} is outside the model's vocabulary of {}", token, table.values.rows()),
                    "check that the tokenizer belongs to this model");
      }
      table.read_row(token, y + row * width);
      // Scattered rows would soon have the whole table mapped.
      if (row % kRowBlock == 0) table.values.release_pages();
    }
  }

  void make_angles(const Node& node, float* y, int64_t width) {
    const float* frequencies = pass_.vector(node, 1);
    const std::vector<uint8_t>& axes = rope_axes_.at(node.output);
    for_each_row(threads_, row_count(), [&](int64_t row) {
      for (int64_t i = 0; i < width / 2; ++i) {
        const float angle = static_cast<float>(row_at(row).position + row_at(row).rope_shift[axes[i]]) * frequencies[i];
        y[row * width + i] = std::cos(angle);
        y[row * width + width / 2 + i] = std::sin(angle);
      }
    });
  }

  void add_or_normalize(const Node& node, int64_t first, int64_t width, float* y) {
    const float* x = computed(node, 0) + first;
    if (node.op == Op::RmsNorm)
      return kernels_.rms_norm(x, pass_.vector(node, 1), node.number("epsilon"), width, y + first);
    std::transform(x, x + width, computed(node, 1) + first, y + first, std::plus());
    if (const float scale = scale_of_sum(node.attributes); scale != 1) {
      for (float& value : std::span(y + first, width)) value *= scale;
    }
    const float* additions = row_at(first / width).additions;
    if (const int64_t index = additions != nullptr ? addition_of(node.attributes) : -1; index >= 0)
      std::transform(y + first, y + first + width, additions + index * width, y + first, std::plus());
  }

  // `gain` may be null.
  void normalize_heads(const Node& node, const float* gain, std::string_view name, float* heads, int64_t width) {
    const int64_t size = node.integer("head_size");
    const float epsilon = node.number("epsilon");
    for_each_row(threads_, row_count(), [&](int64_t row) {
      for (int64_t i = row * width; i < (row + 1) * width; i += size) {
        kernels_.rms_norm(heads + i, gain, epsilon, size, heads + i);
      }
    });
    pass_.show(node, name, heads, width);
  }

  void self_attention(const Node& node, KvCache& cache, float* y) {
    using namespace attention;
    const HeadLayout& layout = cache.layout();
    const int64_t rows = row_count();
    const int64_t q_width = layout.heads * layout.head_size;
    const int64_t kv_width = node.inputs[Source] == kAbsent ? cache.width() : 0;
    float* q = pass_.inner.reserve(rows * (3 * q_width + 2 * kv_width) + 2 * layout.heads);
    float* k = q + rows * q_width;
    float* v = k + rows * kv_width;
    float* context = v + rows * kv_width;
    float* gate = context + rows * q_width;
    float* score_ranges = pass_.is_observed() ? gate + rows * q_width : nullptr;

    pass_.project(node, computed(node, X), {{Q, q, QBias}, {K, k, KBias}, {V, v, VBias}, {Gate, gate}});
    pass_.show(node, inner::kQ, q, q_width);
    if (const float* gain = pass_.vector(node, QGain)) normalize_heads(node, gain, inner::kQNormed, q, q_width);
    if (kv_width > 0) {
      const bool norms_values = node.flag("value_norm");
      pass_.show(node, inner::kK, k, kv_width);
      pass_.show(node, norms_values ? inner::kVProjected : inner::kV, v, kv_width);
      if (const float* gain = pass_.vector(node, KGain)) normalize_heads(node, gain, inner::kKNormed, k, kv_width);
      if (norms_values) normalize_heads(node, nullptr, inner::kV, v, kv_width);
    }

    const float* angles = node.inputs[Angles] != kAbsent ? computed(node, Angles) : nullptr;
    for_each_row(threads_, rows, [&](int64_t row) {
      if (angles != nullptr) {
        apply_rope(q + row * q_width, q_width, layout.head_size, angles + row * layout.head_size);
        apply_rope(k + row * kv_width, kv_width, layout.head_size, angles + row * layout.head_size);
      }
      if (kv_width > 0 && !row_at(row).is_replayed)
        cache.write(row_at(row).cell, k + row * kv_width, v + row * kv_width);
    });
    pass_.show(node, inner::kQRope, q, q_width);
    if (kv_width > 0) pass_.show(node, inner::kKRope, k, kv_width);

    attender_.attend(cache, q, node.number("score_scale"), window_of(node.attributes), context, score_ranges);
    pass_.show(node, inner::kScores, score_ranges, layout.heads, 2);
    pass_.show(node, inner::kContext, context, q_width);
    if (node.inputs[Gate] == kAbsent) return pass_.project(node, context, {{Out, y, OutBias}});
    pass_.show(node, inner::kGate, gate, q_width);
    const auto open_gate = [&](int64_t row) {
      float* own = gate + row * q_width;
      kernels_.sigmoid(own, q_width);
      std::transform(own, own + q_width, context + row * q_width, own, std::multiplies());
    };
    pass_.project(node, gate, {{Out, y, OutBias}}, std::cref(open_gate));
    pass_.show(node, inner::kProduct, gate, q_width);
  }

  // Earlier rows always come from the cache, so that a row's result does not depend on where its call began.
  void gated_conv(const Node& node, HistoryCache& cache, float* y) {
    using namespace short_conv;
    const int64_t rows = row_count();
    const int64_t width = cache.width();
    float* b = pass_.inner.reserve(3 * rows * width);
    float* c = b + rows * width;
    float* v = c + rows * width;
    pass_.project(node, computed(node, X), {{B, b}, {C, c}, {V, v}});
    pass_.show(node, inner::kB, b, width);
    pass_.show(node, inner::kC, c, width);
    pass_.show(node, inner::kV, v, width);
    for_each_row(threads_, rows, [&](int64_t row) {
      float* gated = b + row * width;
      std::transform(gated, gated + width, v + row * width, gated, std::multiplies());
      cache.write(row_at(row).cell, gated);
    });
    pass_.show(node, inner::kGated, b, width);

    const int64_t depth = graph_.width(node.inputs[Taps]) / width - 1;
    const float* own_tap = pass_.vector(node, Taps) + depth * width;
    const auto convolve = [&](int64_t row) {
      float* sums = v + row * width;
      std::transform(own_tap, own_tap + width, b + row * width, sums, std::multiplies());
      const float* tap = own_tap;
      for (const int32_t cell : earlier_cells(row).first(depth)) {
        tap -= width;
        if (cell != CellPool::kNoCell) cache.accumulate(cell, tap, sums);
      }
      std::transform(sums, sums + width, c + row * width, c + row * width, std::multiplies());
    };
    pass_.project(node, c, {{Out, y}}, std::cref(convolve));
    pass_.show(node, inner::kConvolved, v, width);
    pass_.show(node, inner::kProduct, c, width);
  }

  const Graph& graph_;
  ThreadPool& threads_;
  Options options_;
  Pass pass_;
  const Kernels& kernels_;
  Attender attender_;
  DeltaNets delta_nets_;
  Routing routing_;
  std::vector<size_t> buffer_of_;  // by value
  std::map<ValueId, std::vector<uint8_t>> rope_axes_;
  std::vector<Placed<KvCache>> kv_caches_;
  std::map<ValueId, KvCache*> cache_of_;  // by the result of each node that attends
  std::vector<Placed<HistoryCache>> histories_;
  int64_t depth_ = 0;  // the longest history
  int64_t cell_width_ = 0;
  size_t tail_ = 0;  // the first node that runs only for rows that want output

  std::vector<Buffer> buffers_;
  Scratch<int32_t> earlier_;  // [row][depth_]
  size_t next_history_ = 0;
};

}  // namespace

std::unique_ptr<CpuDecoder> make_decoder(const Graph& graph, ThreadPool& threads, const Options& options) {
  if (graph.nodes().empty() || options.cells < 0) throw internal_error("a decoder needs nodes and a cache");
  return std::make_unique<GraphDecoder>(graph, threads, options);
}

int64_t matrix_bytes(const Graph& graph) {
  int64_t bytes = 0;
  for (const ValueId id : multiplied_matrices(graph)) bytes += stored_bytes(graph.value(id).constant);
  return bytes;
}

std::string_view kernel_name() { return best_kernels().name; }

}  // namespace hexcast::cpu
