#include "backend/cpu/decoder/cpu_decoder.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <functional>

#include "backend/cpu/decoder/attender.h"
#include "backend/cpu/decoder/history_cache.h"
#include "backend/cpu/decoder/kv_cache.h"
#include "backend/cpu/decoder/projector.h"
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
        kernels_(options.kernels != nullptr ? *options.kernels : *best_kernels().kernels),
        projector_(graph, threads, kernels_, options.arithmetic, options.resident_bytes),
        attender_(threads, kernels_),
        buffer_of_(assign_buffers(graph)),
        vectors_(graph.values().size()) {
    for (size_t index = 0; index < graph.nodes().size(); ++index) {
      const Node& node = graph.nodes()[index];
      buffers_.resize(std::max(buffers_.size(), buffer_of_[static_cast<size_t>(node.output)] + 1));
      for (const ValueId id : node.inputs) {
        if (id == kAbsent || !graph.value(id).is_constant() || graph.value(id).shape.size() != 1) continue;
        vectors_[static_cast<size_t>(id)] = graph.value(id).constant.to_floats();
        graph.value(id).constant.values.release_pages();
      }
      if (node.op == Op::RotaryAngles)
        rope_axes_[node.output] = rope_axes(node.attributes, graph.width(node.inputs[1]));
      const BlockState state = state_of(graph, node);
      if (state.kind == BlockState::None) continue;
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
    for (const auto& [cache, offset] : kv_caches_)
      cache->write(cell, &states[offset], &states[offset + cache->width()]);
    for (const auto& [cache, offset] : histories_) cache->write(cell, &states[offset]);
  }

  void move_cells(std::span<const CellMove> moves) override {
    const std::span states(inner_.reserve(cell_width_), static_cast<size_t>(cell_width_));
    for (const auto [from, to] : moves) {
      read_cell(from, states);
      write_cell(to, states);
    }
  }

  void read_cell(int32_t cell, std::span<float> states) const override {
    check_cell(cell, std::ssize(states));
    for (const auto& [cache, offset] : kv_caches_) cache->read(cell, &states[offset], &states[offset + cache->width()]);
    for (const auto& [cache, offset] : histories_) cache->read(cell, &states[offset]);
  }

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

  void add_cache(const Node& node, const BlockState& state) {
    const bool exact = options_.arithmetic == Arithmetic::Float;
    const std::optional<Caches>& given = options_.caches;
    if (state.kind == BlockState::History) {
      histories_.push_back(
          {given ? given->histories.at(histories_.size())
                 : std::make_shared<HistoryCache>(state.width(), options_.cells, exact ? DType::F32 : DType::I16),
           cell_width_});
      depth_ = std::max(depth_, state.depth);
    } else {
      kv_caches_.push_back(
          {given ? given->keys_and_values.at(kv_caches_.size())
                 : make_cache(HeadLayout(node.attributes), options_.cells, exact ? DType::F32 : DType::F16, kernels_),
           cell_width_});
      attender_.allow_window(window_of(node.attributes));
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

  [[nodiscard]] int64_t row_count() const { return std::ssize(rows_); }
  [[nodiscard]] const Row& row_at(int64_t row) const { return rows_[static_cast<size_t>(row)]; }
  Buffer& buffer(ValueId id) { return buffers_[buffer_of_[static_cast<size_t>(id)]]; }
  const float* computed(const Node& node, size_t input) { return buffer(node.inputs[input]).values.data(); }

  // A gain, a bias or the like; null if absent.
  [[nodiscard]] const float* vector(const Node& node, size_t input) const {
    const ValueId id = node.inputs[input];
    return id == kAbsent ? nullptr : vectors_[static_cast<size_t>(id)].data();
  }

  void show(const Node& node, std::string_view name, const float* values, int64_t columns, int64_t rows) const {
    if (options_.observer == nullptr) return;
    options_.observer->see(static_cast<size_t>(&node - graph_.nodes().data()), name,
                           {values, static_cast<size_t>(rows * columns)}, columns);
  }

  // Leaves rows_ holding the rows that wanted output.
  void run_pass(std::span<const Row> rows, const CellPool& pool, float* outputs) {
    rows_.assign(rows.begin(), rows.end());
    if (!kv_caches_.empty()) attender_.plan(rows, pool);
    earlier_.reserve(row_count() * depth_);
    for (int64_t row = 0; row < row_count() && depth_ > 0; ++row) pool.find_earlier(row_at(row), earlier_cells(row));
    next_kv_cache_ = next_history_ = 0;
    for (Buffer& each : buffers_) each.width = 0;
    const std::vector<Node>& nodes = graph_.nodes();
    run_to_buffers(std::span(nodes).first(tail_));
    drop_unwanted_rows();
    if (rows_.empty()) return;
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
    std::erase_if(rows_, [](const Row& row) { return !row.wants_output; });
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
        projector_.project(computed(node, 0), row_count(), {{node.inputs[1], y, vector(node, 2)}});
        break;
      case Op::SelfAttention:
        self_attention(node, *kv_caches_[next_kv_cache_++].cache, y);
        break;
      case Op::GatedMlp:
        gated_mlp(node, y);
        break;
      case Op::ShortConv:
        gated_conv(node, *histories_[next_history_++].cache, y);
        break;
      default:
        throw Error(node.name + " is no part of a language model", "compile the model again");
    }
    show(node, inner::kOutput, y, width, row_count());
  }

  void embed(const Node& node, float* y, int64_t width) {
    const Weight& table = *graph_.weight(node, 1);
    for (int64_t row = 0; row < row_count(); ++row) {
      if (const float* given = row_at(row).embedding) {
        std::copy_n(given, width, y + row * width);
        continue;
      }
      const int32_t token = row_at(row).token;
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
    const float* frequencies = vector(node, 1);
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
    if (node.op == Op::RmsNorm) return kernels_.rms_norm(x, vector(node, 1), node.number("epsilon"), width, y + first);
    std::transform(x, x + width, computed(node, 1) + first, y + first, std::plus());
    const float* additions = row_at(first / width).additions;
    if (const int64_t index = additions != nullptr ? addition_of(node.attributes) : -1; index >= 0)
      std::transform(y + first, y + first + width, additions + index * width, y + first, std::plus());
  }

  void normalize_heads(const Node& node, size_t gain_input, std::string_view name, float* heads, int64_t width) {
    const float* gain = vector(node, gain_input);
    if (gain == nullptr) return;
    const int64_t size = graph_.width(node.inputs[gain_input]);
    const float epsilon = node.number("epsilon");
    for_each_row(threads_, row_count(), [&](int64_t row) {
      for (int64_t i = row * width; i < (row + 1) * width; i += size) {
        kernels_.rms_norm(heads + i, gain, epsilon, size, heads + i);
      }
    });
    show(node, name, heads, width, row_count());
  }

  void self_attention(const Node& node, KvCache& cache, float* y) {
    using namespace attention;
    const HeadLayout& layout = cache.layout();
    const int64_t rows = row_count();
    const int64_t q_width = layout.heads * layout.head_size;
    const int64_t kv_width = cache.width();
    float* q = inner_.reserve(2 * rows * (q_width + kv_width) + 2 * layout.heads);
    float* k = q + rows * q_width;
    float* v = k + rows * kv_width;
    float* context = v + rows * kv_width;
    float* score_ranges = options_.observer != nullptr ? context + rows * q_width : nullptr;

    projector_.project(computed(node, X), rows,
                       {{node.inputs[Q], q, vector(node, QBias)},
                        {node.inputs[K], k, vector(node, KBias)},
                        {node.inputs[V], v, vector(node, VBias)}});
    show(node, inner::kQ, q, q_width, rows);
    show(node, inner::kK, k, kv_width, rows);
    show(node, inner::kV, v, kv_width, rows);
    normalize_heads(node, QGain, inner::kQNormed, q, q_width);
    normalize_heads(node, KGain, inner::kKNormed, k, kv_width);

    const float* angles = node.inputs[Angles] != kAbsent ? computed(node, Angles) : nullptr;
    for_each_row(threads_, rows, [&](int64_t row) {
      if (angles != nullptr) {
        apply_rope(q + row * q_width, q_width, layout.head_size, angles + row * layout.head_size);
        apply_rope(k + row * kv_width, kv_width, layout.head_size, angles + row * layout.head_size);
      }
      cache.write(row_at(row).cell, k + row * kv_width, v + row * kv_width);
    });
    show(node, inner::kQRope, q, q_width, rows);
    show(node, inner::kKRope, k, kv_width, rows);

    attender_.attend(cache, q, node.number("score_scale"), window_of(node.attributes), context, score_ranges);
    show(node, inner::kScores, score_ranges, layout.heads, 2);
    show(node, inner::kContext, context, q_width, rows);
    projector_.project(context, rows, {{node.inputs[Out], y, vector(node, OutBias)}});
  }

  void gated_mlp(const Node& node, float* y) {
    const int64_t rows = row_count();
    const int64_t width = graph_.width(node.inputs[mlp::Down]);
    float* gate = inner_.reserve(2 * rows * width);
    float* up = gate + rows * width;
    projector_.project(computed(node, mlp::X), rows, {{node.inputs[mlp::Gate], gate}, {node.inputs[mlp::Up], up}});
    show(node, inner::kGate, gate, width, rows);
    show(node, inner::kUp, up, width, rows);
    const Activation activation = activation_of(node.attributes);
    const auto open_gate = [&](int64_t row) {
      const std::span values(gate + row * width, static_cast<size_t>(width));
      if (activation == Activation::Silu) return kernels_.gate(values.data(), up + row * width, width);
      activate(activation, values);
      std::transform(values.begin(), values.end(), up + row * width, values.begin(), std::multiplies());
    };
    projector_.project(gate, rows, {{node.inputs[mlp::Down], y}}, std::cref(open_gate));
    show(node, inner::kProduct, gate, width, rows);
  }

  // Earlier rows always come from the cache, so that a row's result does not depend on where its call began.
  void gated_conv(const Node& node, HistoryCache& cache, float* y) {
    using namespace short_conv;
    const int64_t rows = row_count();
    const int64_t width = cache.width();
    float* b = inner_.reserve(3 * rows * width);
    float* c = b + rows * width;
    float* v = c + rows * width;
    projector_.project(computed(node, X), rows, {{node.inputs[B], b}, {node.inputs[C], c}, {node.inputs[V], v}});
    show(node, inner::kB, b, width, rows);
    show(node, inner::kC, c, width, rows);
    show(node, inner::kV, v, width, rows);
    for_each_row(threads_, rows, [&](int64_t row) {
      float* gated = b + row * width;
      std::transform(gated, gated + width, v + row * width, gated, std::multiplies());
      cache.write(row_at(row).cell, gated);
    });
    show(node, inner::kGated, b, width, rows);

    const int64_t depth = graph_.width(node.inputs[Taps]) / width - 1;
    const float* own_tap = vector(node, Taps) + depth * width;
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
    projector_.project(c, rows, {{node.inputs[Out], y}}, std::cref(convolve));
    show(node, inner::kConvolved, v, width, rows);
    show(node, inner::kProduct, c, width, rows);
  }

  const Graph& graph_;
  ThreadPool& threads_;
  Options options_;
  const Kernels& kernels_;
  Projector projector_;
  Attender attender_;
  std::vector<size_t> buffer_of_;            // by value
  std::vector<std::vector<float>> vectors_;  // by value: the constants of rank 1
  std::map<ValueId, std::vector<uint8_t>> rope_axes_;
  std::vector<Placed<KvCache>> kv_caches_;
  std::vector<Placed<HistoryCache>> histories_;
  int64_t depth_ = 0;  // the longest history
  int64_t cell_width_ = 0;
  size_t tail_ = 0;  // the first node that runs only for rows that want output

  std::vector<Row> rows_;
  std::vector<Buffer> buffers_;
  Scratch<float> inner_;
  Scratch<int32_t> earlier_;  // [row][depth_]
  size_t next_kv_cache_ = 0;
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
