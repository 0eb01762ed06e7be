#include "backend/htp/run/npu_decoder.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <map>
#include <set>

#include "backend/htp/npu_graph.h"
#include "backend/htp/run/call_plan.h"
#include "backend/htp/run/npu_cache.h"
#include "backend/htp/run/npu_histories.h"

namespace hexcast::htp {
namespace {

bool is_cache(const Port& port) { return port.role == role::kKeys || port.role == role::kValues; }
bool is_angles(const Port& port) { return port.role == role::kCosines || port.role == role::kSines; }

// Fills the rest of a buffer with copies of its first `size` bytes.
void repeat(std::byte* buffer, size_t size, size_t total) {
  for (size_t done = size; done < total; done += size) std::memcpy(buffer + done, buffer, size);
}

class ChainDecoder final : public NpuDecoder {
 public:
  ChainDecoder(const Graph& graph, std::vector<CompiledGraph> compiled, int32_t cells,
               std::unique_ptr<Executor> executor, Recompute recompute)
      : graph_(graph),
        parts_(graph),
        table_(*graph.weight(*parts_.embedding, 1)),
        compiled_(std::move(compiled)),
        plan_(compiled_),
        executor_(std::move(executor)),
        recompute_(std::move(recompute)),
        cache_(parts_, cells, *executor_),
        histories_(parts_, cells),
        pending_(cells),
        floats_(std::max(parts_.width, parts_.heads.head_size)) {
    for (const CompiledGraph& part : compiled_) {
      for (const Port& port : part.inputs) {
        if (is_cache(port)) cache_.adopt(port);
        if (is_angles(port)) frequencies_.try_emplace(port.layer, frequencies_of(port));
      }
    }
    allocate_buffers();
  }

  void forward(std::span<const Row> rows, const CellPool& pool, std::span<float> outputs) override {
    forward_some(rows, rows.size(), pool, outputs);
  }

  void forward_some(std::span<const Row> rows, size_t count, const CellPool& pool, std::span<float> outputs) override {
    std::fill(pending_.begin(), pending_.end(), false);
    for (const Row& row : rows) pending_[row.cell] = true;
    filled_ = std::min(filled_, pool.extent());
    while (filled_ > 0 && pending_[filled_ - 1]) --filled_;

    for (rows = rows.first(count); !rows.empty();) {
      const CallPlan::Step step = plan_.next(static_cast<int32_t>(rows.size()), filled_);
      const std::span<const Row> call = rows.first(step.rows);
      const std::byte* hidden = run_layers(*step.chain, call, pool);
      run_head(call.first(sound_rows()), hidden, outputs);
      // The rows after one that overflows saw its wrong cell, so they are left for the next call.
      const std::span<const Row> sound = call.first(sound_rows());
      keep_new_cells(*step.chain, sound);
      outputs = outputs.subspan(output_size(sound));
      rows = rows.subspan(sound.size());
      if (sound.size() == call.size()) continue;

      const std::span<const Row> again = rows.first(rows_to_recompute(overflows_, sound.size()));
      occupy_cells(again);
      recompute_(*this, again, pool, outputs);
      outputs = outputs.subspan(output_size(again));
      rows = rows.subspan(again.size());
    }
  }

  void write_cell(int32_t cell, std::span<const float> states) override {
    make_room(cell + 1);
    for (int layer = 0; layer < parts_.count(); ++layer) {
      const Mixer& mixer = parts_.mixers[layer];
      const std::span<const float> state = mixer.part_of(states);
      mixer.attends() ? cache_.store(layer, state, cell) : histories_.store(layer, state, cell);
    }
  }

  cpu::Caches share_cache() override { return {cache_.share(), histories_.share()}; }

  void expect_writes(const CellPool& pool) override {
    filled_ = std::min(filled_, pool.extent());
    make_room(pool.extent());
  }

 private:
  [[nodiscard]] const Node& attention_of(const Port& port) const { return *parts_.mixers.at(port.layer).node; }

  [[nodiscard]] std::vector<float> frequencies_of(const Port& port) const {
    const Node& angles =
        port.layer < 0 ? *parts_.angles : graph_.producer(attention_of(port).inputs[attention::Angles]);
    return graph_.weight(angles, 1)->to_floats();
  }

  // Each is as large as any graph needs it, and never moves, so that the NPU maps it once.
  void allocate_buffers() {
    std::map<std::string, size_t> sizes;
    size_t stream = 0;
    for (const CompiledGraph& part : compiled_) {
      for (const std::vector<Port>* ports : {&part.inputs, &part.outputs}) {
        for (const Port& port : *ports) {
          if (is_cache(port) && ports == &part.inputs) continue;
          size_t& size = port.role == role::kHidden ? stream : sizes[port.name];
          size = std::max(size, bytes_of(port));
        }
      }
    }
    for (const auto& [name, size] : sizes) buffers_[name] = executor_->allocate(size);
    for (Buffer* kept : {&stream_, &next_stream_, &head_input_}) *kept = executor_->allocate(stream);
  }
  std::byte* buffer(const Port& port) { return buffers_.at(port.name).get(); }

  void make_room(int32_t filled) {
    if (filled > cache_.length()) {
      cache_.set_length(plan_.past_holding(filled, static_cast<int32_t>(pending_.size())), filled_);
    }
    filled_ = std::max(filled_, filled);
  }

  void occupy_cells(std::span<const Row> rows) {
    if (!rows.empty()) make_room(std::ranges::max(rows, {}, &Row::cell).cell + 1);
    for (const Row& row : rows) pending_[row.cell] = false;
  }

  // Of the last call: those before the first that overflowed.
  [[nodiscard]] size_t sound_rows() const {
    return recompute_ ? std::ranges::find(overflows_, true) - overflows_.begin() : overflows_.size();
  }

  [[nodiscard]] size_t output_size(std::span<const Row> rows) const {
    return std::ranges::count(rows, true, &Row::wants_output) * parts_.vocabulary;
  }

  void write_embeddings(const Port& port, std::span<const Row> rows, std::byte* out) {
    const Encoding encoding = Encoding::of(port);
    const auto is_outside = [range = encoding.range()](float value) { return value < range.low || value > range.high; };
    for (size_t r = 0; r < rows.size(); ++r) {
      const float* given = rows[r].embedding;
      if (given == nullptr) table_.read_row(rows[r].token, floats_.data());
      const std::span<const float> values(given != nullptr ? given : floats_.data(), parts_.width);
      if (given != nullptr && std::ranges::any_of(values, is_outside)) overflows_[r] = true;
      encoding.encode(values, out + r * parts_.width * encoding.bytes());
    }
  }

  void write_angles(const Port& port, std::span<const Row> rows, std::byte* out) {
    const Encoding encoding = Encoding::of(port);
    const bool sines = port.role == role::kSines;
    const std::vector<float>& frequencies = frequencies_.at(port.layer);
    const size_t half = frequencies.size();
    const size_t row_bytes = port.shape.back() * encoding.bytes();
    for (const Row& row : rows) {
      for (size_t i = 0; i < half; ++i) {
        const float angle = static_cast<float>(row.position) * frequencies[i];
        floats_[half + i] = sines ? std::sin(angle) : std::cos(angle);
        floats_[i] = sines ? -floats_[half + i] : floats_[half + i];
      }
      encoding.encode(std::span(floats_).first(2 * half), out);
      repeat(out, 2 * half * encoding.bytes(), row_bytes);
      out += row_bytes;
    }
  }

  // The stored 0 is the most negative value, and hides a cell. A padding row sees only itself.
  void write_mask(const Port& port, const Chain& chain, std::span<const Row> rows, const CellPool& pool,
                  std::byte* out) {
    const auto open = static_cast<uint16_t>(-port.offset);
    const int32_t window = port.layer < 0 ? kNoWindow : window_of(attention_of(port).attributes);
    const size_t width = port.shape.back();
    const std::span mask(reinterpret_cast<uint16_t*>(out), chain.tokens * width);
    std::ranges::fill(mask, 0);
    for (size_t r = 0; r < static_cast<size_t>(chain.tokens); ++r) {
      uint16_t* line = &mask[r * width];
      line[chain.past + r] = open;
      if (r >= rows.size()) continue;
      for (int32_t cell = 0; cell < filled_; ++cell) {
        if (!pending_[cell] && pool.visible(rows[r], cell, window)) line[cell] = open;
      }
      for (size_t other = 0; other < r; ++other) {
        if (pool.visible(rows[r], rows[other].cell, window)) line[chain.past + other] = open;
      }
    }
    repeat(out, mask.size_bytes(), bytes_of(port));
  }

  // Returns the residual stream after the last layer.
  const std::byte* run_layers(const Chain& chain, std::span<const Row> rows, const CellPool& pool) {
    cache_.set_length(chain.past, filled_);
    const Port& stream = *std::ranges::find(chain.shards[0]->inputs, role::kHidden, &Port::role);
    // Shards hand the stream on by swapping two buffers.
    std::byte* hidden = stream_.get();
    std::byte* next_hidden = next_stream_.get();
    overflows_.assign(rows.size(), false);
    write_embeddings(stream, rows, hidden);
    histories_.plan(rows, pool, pending_);
    std::set<std::string_view> written;
    for (const CompiledGraph* shard : chain.shards) {
      for (const Port& port : shard->inputs) {
        if (is_cache(port) || !written.insert(port.name).second) continue;
        if (is_angles(port)) write_angles(port, rows, buffer(port));
        if (port.role == role::kMask) write_mask(port, chain, rows, pool, buffer(port));
        if (port.role == role::kContinues) histories_.write_continuations(port, buffer(port));
        if (port.role == role::kHistory) histories_.write_past(port, buffer(port), overflows_);
      }
      execute(*shard, hidden, next_hidden);
      std::swap(hidden, next_hidden);
      for (const Port& port : shard->outputs) {
        if (port.role == role::kOverflow) flag_overflows(port, buffer(port), overflows_);
        if (port.role == role::kHistory) NpuHistories::flag_clipped(port, buffer(port), overflows_);
      }
    }
    return hidden;
  }

  void execute(const CompiledGraph& graph, std::byte* hidden_in, std::byte* hidden_out) {
    inputs_.clear();
    outputs_.clear();
    for (const Port& port : graph.inputs) {
      inputs_.push_back(port.role == role::kHidden ? hidden_in : is_cache(port) ? cache_.buffer(port) : buffer(port));
    }
    for (const Port& port : graph.outputs) outputs_.push_back(port.role == role::kHidden ? hidden_out : buffer(port));
    executor_->execute(graph, inputs_, outputs_);
  }

  void keep_new_cells(const Chain& chain, std::span<const Row> rows) {
    occupy_cells(rows);
    for (const CompiledGraph* shard : chain.shards) {
      for (const Port& port : shard->outputs) {
        const bool is_history = port.role == role::kHistory;
        if (!is_history && !is_cache(port)) continue;
        const std::byte* output = buffer(port);
        for (int64_t r = 0; r < std::ssize(rows); ++r) {
          is_history ? histories_.store(port, output, r, rows[r].cell) : cache_.store(port, output, r, rows[r].cell);
        }
      }
    }
  }

  void run_head(std::span<const Row> rows, const std::byte* hidden, std::span<float> outputs) {
    const size_t row_bytes = parts_.width * sizeof(uint16_t);
    wanting_.clear();
    for (size_t r = 0; r < rows.size(); ++r) {
      if (rows[r].wants_output) wanting_.push_back(r);
    }
    for (std::span<const size_t> rest = wanting_; !rest.empty();) {
      const CompiledGraph& head = plan_.head(static_cast<int32_t>(rest.size()));
      const size_t count = std::min<size_t>(rest.size(), head.tokens);
      std::byte* gathered = head_input_.get();
      for (size_t r = 0; r < count; ++r) std::memcpy(gathered + r * row_bytes, hidden + rest[r] * row_bytes, row_bytes);
      execute(head, gathered, nullptr);
      for (size_t r = 0; r < count; ++r) {
        const std::span<const float> logits = outputs.first(parts_.vocabulary);
        for (const Port& port : head.outputs) {
          const Encoding encoding = Encoding::of(port);
          const size_t width = port.shape.back();
          encoding.decode(buffer(port) + r * width * encoding.bytes(), outputs.first(width));
          outputs = outputs.subspan(width);
        }
        if (is_clipped(logits, head.outputs.front())) overflows_[rest[r]] = true;
      }
      rest = rest.subspan(count);
    }
  }

  const Graph& graph_;
  Layers parts_;
  const Weight& table_;
  std::map<int, std::vector<float>> frequencies_;  // by a port's layer
  std::vector<CompiledGraph> compiled_;
  CallPlan plan_;
  std::unique_ptr<Executor> executor_;
  Recompute recompute_;
  NpuCache cache_;
  NpuHistories histories_;
  int32_t filled_ = 0;           // one past the last cell that holds anything
  std::vector<bool> pending_;    // cells that the pool has given out, but whose rows have not run yet
  std::vector<bool> overflows_;  // by row of the last call
  std::vector<size_t> wanting_;  // its rows that want output
  std::vector<float> floats_;
  std::map<std::string, Buffer> buffers_;  // by a port's name
  Buffer stream_;
  Buffer next_stream_;
  Buffer head_input_;
  std::vector<std::byte*> inputs_;
  std::vector<std::byte*> outputs_;
};

}  // namespace

std::unique_ptr<NpuDecoder> make_decoder(const Graph& graph, std::vector<CompiledGraph> compiled, int32_t cells,
                                         std::unique_ptr<Executor> executor, Recompute recompute) {
  return std::make_unique<ChainDecoder>(graph, std::move(compiled), cells, std::move(executor), std::move(recompute));
}

}  // namespace hexcast::htp
