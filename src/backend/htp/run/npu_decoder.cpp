#include "backend/htp/run/npu_decoder.h"

#include <algorithm>
#include <cstring>
#include <map>
#include <set>
#include <utility>

#include "backend/htp/npu_graph.h"
#include "backend/htp/run/call_plan.h"
#include "backend/htp/run/logit_reader.h"
#include "backend/htp/run/npu_adapters.h"
#include "backend/htp/run/npu_cache.h"
#include "backend/htp/run/npu_histories.h"
#include "backend/htp/run/npu_recurrence.h"
#include "backend/htp/run/row_inputs.h"

namespace hexcast::htp {
namespace {

bool is_cache(const Port& port) { return port.role == role::kKeys || port.role == role::kValues; }
bool is_angles(const Port& port) { return port.role == role::kCosines || port.role == role::kSines; }

class ChainDecoder final : public NpuDecoder {
 public:
  ChainDecoder(const Graph& graph, std::vector<CompiledGraph> compiled, int32_t cells,
               std::unique_ptr<Executor> executor, Recompute recompute)
      : parts_(graph),
        row_inputs_(graph, parts_),
        logits_(graph),
        compiled_(std::move(compiled)),
        plan_(compiled_, parts_),
        executor_(std::move(executor)),
        recompute_(std::move(recompute)),
        cache_(parts_, cells, *executor_),
        histories_(parts_, cells),
        recurrence_(graph, parts_),
        adapters_(graph, *executor_),
        pending_(cells) {
    for (const CompiledGraph& part : compiled_) {
      for (const Port& port : part.inputs) {
        if (is_cache(port)) cache_.adopt(port);
      }
    }
    allocate_buffers();
  }

  void forward(std::span<const Row> rows, const CellPool& pool, std::span<float> outputs) override {
    forward_some(rows, rows.size(), pool, outputs);
  }

  void forward_some(std::span<const Row> rows, size_t count, const CellPool& pool, std::span<float> outputs) override {
    std::fill(pending_.begin(), pending_.end(), false);
    for (const Row& row : rows) {
      pending_[row.cell] = true;
      logits_.forget(row.sequence);
    }
    deferred_.clear();
    filled_ = std::min(filled_, pool.extent());
    while (filled_ > 0 && pending_[filled_ - 1]) --filled_;

    for (rows = rows.first(count); !rows.empty();) {
      const std::span<const Row> run(rows.begin(), std::ranges::find_if(rows, [&](const Row& row) {
                                       return row.adapter != rows[0].adapter ||
                                              (is_recurrent() && row.sequence != rows[0].sequence);
                                     }));
      is_recurrent() ? run_with_replays(run, pool, outputs) : run_in_calls(run, pool, outputs);
      outputs = outputs.subspan(output_size(run));
      rows = rows.subspan(run.size());
    }
  }

  void write_cell(int32_t cell, std::span<const float> states) override {
    make_room(cell + 1);
    for (int layer = 0; layer < parts_.count(); ++layer) {
      const Mixer& mixer = parts_.mixers[layer];
      if (mixer.has_cache()) cache_.store(layer, mixer.part_of(states), cell);
      if (mixer.state.kind == BlockState::History) histories_.store(layer, mixer.part_of(states), cell);
    }
    recurrence_.states()->write_cell(cell, states);
  }

  [[nodiscard]] bool is_recurrent() const override { return !recurrence_.states()->empty(); }
  std::vector<State> take_saved_states() override { return recurrence_.states()->take_saved(); }
  void restore_state(int32_t sequence, const State& state) override { recurrence_.states()->restore(sequence, state); }

  void move_cells(std::span<const CellMove> moves) override { cache_.move_cells(moves); }

  [[nodiscard]] bool defers_drafts() const override { return true; }

  bool read_draft(const Row& row, std::span<float> logits) override {
    const auto found = deferred_.find(row.cell);
    return found != deferred_.end() && logits_.read(found->second, row.sequence, row.position, logits);
  }

  std::span<Candidate> likeliest_after(const Row& draft, size_t count) override {
    const auto found = deferred_.find(draft.cell);
    return found != deferred_.end() ? logits_.likeliest(found->second, count) : std::span<Candidate>();
  }

  bool rescore(int32_t sequence, int32_t position, std::span<Candidate> candidates) override {
    return logits_.rescore(sequence, position, candidates);
  }

  std::optional<cpu::Caches> caches_for(const CellPool& pool) override {
    expect_writes(pool);
    return cpu::Caches{cache_.layers(), histories_.share()};
  }

  cpu::Caches share_cache() override { return {cache_.share(), histories_.share(), recurrence_.states()}; }

  void expect_writes(const CellPool& pool) override {
    filled_ = std::min(filled_, pool.extent());
    make_room(pool.extent());
  }

 private:
  // Drafts past the end of a short call are not run, and so give no logits.
  void run_with_replays(std::span<const Row> rows, const CellPool& pool, std::span<float> outputs) {
    RecurrentStates& states = *recurrence_.states();
    const std::vector<Row> all = states.with_replays(rows, pool);
    for (const Row& row : all) pending_[row.cell] = true;
    size_t count = all.size();
    while (std::cmp_greater(count, plan_.short_rows()) && all[count - 1].is_draft() && !all[count - 1].wants_output)
      --count;
    run_in_calls(std::span(all).first(count), pool, outputs);
    for (const Row& row : std::span(all).subspan(count)) states.advance(RecurrentState{states.before(row), row});
  }

  void run_in_calls(std::span<const Row> rows, const CellPool& pool, std::span<float> outputs) {
    while (!rows.empty()) {
      const CallPlan::Step step = next_step(rows);
      const bool is_last = std::cmp_equal(step.rows, rows.size());
      const size_t sound =
          step.chain != nullptr ? run_call(*step.chain, rows.first(step.rows), is_last, pool, outputs) : 0;
      outputs = outputs.subspan(output_size(rows.first(sound)));
      rows = rows.subspan(sound);
      if (std::cmp_equal(sound, step.rows)) continue;

      const std::span<const Row> again =
          rows.first(rows[0].sees_ahead > 0 ? step.rows : rows_to_recompute(overflows_, sound));
      if (!recompute_) throw Error("no graph of this chip holds a whole picture", "use --device cpu or sim");
      occupy_cells(again);
      deferred_.clear();
      for (const Row& row : again) logits_.forget(row.sequence);
      recompute_(*this, again, pool, outputs);
      outputs = outputs.subspan(output_size(again));
      rows = rows.subspan(again.size());
    }
  }

  // A picture whose rows see each other has a call to itself. Without a chain that large it goes to the CPU.
  [[nodiscard]] CallPlan::Step next_step(std::span<const Row> rows) const {
    if (const int32_t ahead = rows[0].sees_ahead; ahead > 0) return {plan_.at_once(ahead + 1, filled_), ahead + 1};
    const auto picture = std::ranges::find_if(rows, [](const Row& row) { return row.sees_ahead > 0; });
    const auto count = static_cast<int32_t>(picture - rows.begin());
    if (parts_.keeping_count() == parts_.count()) return plan_.next(count, filled_);
    const auto silent = static_cast<int32_t>(
        std::find_if(rows.begin(), picture, [](const Row& row) { return row.wants_output || row.is_draft(); }) -
        rows.begin());
    if (silent >= std::min(count, plan_.short_rows())) return plan_.next(silent, filled_);
    return plan_.next(std::min(count, plan_.short_rows()), filled_, true);
  }

  // Returns how many rows are done. Those after one that overflows saw its wrong cell, and in a picture all did.
  size_t run_call(const Chain& chain, std::span<const Row> call, bool is_last, const CellPool& pool,
                  std::span<float> outputs) {
    recurrence_.begin(call, !is_last || std::ssize(call) >= std::min(chain.tokens, plan_.short_rows()));
    const std::byte* hidden = run_layers(chain, call, pool);
    set_drafts_aside(call);
    run_head(call.first(sound_rows()), hidden, outputs);
    const size_t sound = sound_rows() < call.size() && call[0].sees_ahead > 0 ? 0 : sound_rows();
    keep_new_cells(chain, call.first(sound));
    recurrence_.end(sound);
    return sound;
  }

  // Each is as large as any graph needs it, and never moves, so that the NPU maps it once.
  void allocate_buffers() {
    std::map<std::string, size_t> sizes;
    size_t stream = 0;
    for (const CompiledGraph& part : compiled_) {
      for (const std::vector<Port>* ports : {&part.inputs, &part.outputs}) {
        for (const Port& port : *ports) {
          if ((is_cache(port) && ports == &part.inputs) || NpuAdapters::carries_factor(port)) continue;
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

  // A draft that overflows is not worth computing again. It gives no logits, and if its token is chosen, that comes
  // back as an ordinary row.
  void set_drafts_aside(std::span<const Row> rows) {
    failed_drafts_.assign(rows.size(), false);
    for (size_t r = 0; r < rows.size(); ++r) {
      if (!rows[r].is_draft() || rows[r].wants_output) continue;
      failed_drafts_[r] = overflows_[r] && recompute_;
      overflows_[r] = false;
    }
  }

  // Returns the residual stream after the last layer.
  const std::byte* run_layers(const Chain& chain, std::span<const Row> rows, const CellPool& pool) {
    cache_.set_length(chain.past, filled_);
    const Port& stream = *std::ranges::find(chain.shards[0]->inputs, role::kHidden, &Port::role);
    // Shards hand the stream on by swapping two buffers.
    std::byte* hidden = stream_.get();
    std::byte* next_hidden = next_stream_.get();
    overflows_.assign(rows.size(), false);
    row_inputs_.write_embeddings(stream, rows, hidden, overflows_);
    row_inputs_.begin_call();
    histories_.plan(rows, pool, pending_);
    std::set<std::string_view> written;
    for (const CompiledGraph* shard : chain.shards) {
      for (const Port& port : shard->inputs) {
        if (is_cache(port) || NpuAdapters::carries_factor(port) || !written.insert(port.name).second) continue;
        if (is_angles(port)) row_inputs_.write_angles(port, rows, buffer(port));
        if (port.role == role::kMask)
          row_inputs_.write_mask(port, chain, rows, {pool, filled_, pending_}, buffer(port));
        if (port.role == role::kAdditions) row_inputs_.write_additions(port, rows, buffer(port), overflows_);
        if (port.role == role::kContinues) histories_.write_continuations(port, buffer(port));
        if (port.role == role::kHistory) histories_.write_past(port, buffer(port), overflows_);
        if (port.role == role::kEmbedded) row_inputs_.write_embeddings(port, rows, buffer(port), overflows_);
        if (port.role == role::kLayerRows) row_inputs_.write_layer_rows(port, rows, buffer(port));
        if (port.role == role::kReal) RowInputs::write_real_rows(port, rows.size(), buffer(port));
        if (NpuRecurrence::carries_state(port)) recurrence_.write(port, buffer(port), overflows_);
      }
      execute(*shard, hidden, next_hidden, rows[0].adapter);
      std::swap(hidden, next_hidden);
      for (const Port& port : shard->outputs) {
        if (port.role == role::kOverflow) flag_overflows(port, buffer(port), overflows_);
        if (port.role == role::kHistory) NpuHistories::flag_clipped(port, buffer(port), overflows_);
        if (NpuRecurrence::carries_state(port)) recurrence_.check(port, buffer(port), overflows_);
      }
    }
    return hidden;
  }

  void execute(const CompiledGraph& graph, std::byte* hidden_in, std::byte* hidden_out, int32_t adapter = 0) {
    inputs_.clear();
    outputs_.clear();
    for (const Port& port : graph.inputs) {
      inputs_.push_back(port.role == role::kHidden          ? hidden_in
                        : is_cache(port)                    ? cache_.buffer(port)
                        : NpuAdapters::carries_factor(port) ? adapters_.buffer(port, adapter)
                                                            : buffer(port));
    }
    for (const Port& port : graph.outputs) outputs_.push_back(port.role == role::kHidden ? hidden_out : buffer(port));
    executor_->execute(graph, inputs_, outputs_);
  }

  void keep_new_cells(const Chain& chain, std::span<const Row> rows) {
    occupy_cells(rows);
    for (const CompiledGraph* shard : chain.shards) {
      for (const Port& port : shard->outputs) {
        if (is_cache(port)) cache_.store(port, buffer(port), rows);
        for (int64_t r = 0; port.role == role::kHistory && r < std::ssize(rows); ++r)
          histories_.store(port, buffer(port), r, rows[r].cell);
      }
    }
  }

  void run_head(std::span<const Row> rows, const std::byte* hidden, std::span<float> outputs) {
    const size_t row_bytes = parts_.width * sizeof(uint16_t);
    wanting_.clear();
    for (size_t r = 0; r < rows.size(); ++r) {
      if (rows[r].wants_output || (rows[r].is_draft() && !failed_drafts_[r])) wanting_.push_back(r);
    }
    for (std::span<const size_t> rest = wanting_; !rest.empty();) {
      const CompiledGraph& head = plan_.head(static_cast<int32_t>(rest.size()));
      const size_t count = std::min<size_t>(rest.size(), head.tokens);
      std::byte* gathered = head_input_.get();
      for (size_t r = 0; r < count; ++r) std::memcpy(gathered + r * row_bytes, hidden + rest[r] * row_bytes, row_bytes);
      execute(head, gathered, nullptr);
      head_ports_ = outputs_;
      deferred_.clear();
      for (size_t r = 0; r < count; ++r) {
        const Row& row = rows[rest[r]];
        const HeadRow result{&head, head_ports_, r, gathered + r * row_bytes};
        if (!row.wants_output) {
          deferred_.emplace(row.cell, result);
          continue;
        }
        if (!logits_.read(result, row.sequence, row.position, outputs.first(parts_.vocabulary)))
          overflows_[rest[r]] = true;
        outputs = outputs.subspan(parts_.vocabulary);
      }
      rest = rest.subspan(count);
    }
  }

  Layers parts_;
  RowInputs row_inputs_;
  LogitReader logits_;
  std::vector<CompiledGraph> compiled_;
  CallPlan plan_;
  std::unique_ptr<Executor> executor_;
  Recompute recompute_;
  NpuCache cache_;
  NpuHistories histories_;
  NpuRecurrence recurrence_;
  NpuAdapters adapters_;
  int32_t filled_ = 0;           // one past the last cell that holds anything
  std::vector<bool> pending_;    // cells that the pool has given out, but whose rows have not run yet
  std::vector<bool> overflows_;  // by row of the last call
  std::vector<size_t> wanting_;  // its rows that want output
  std::vector<bool> failed_drafts_;
  std::map<int32_t, HeadRow> deferred_;  // by cell: the drafts of the head's last call
  std::vector<std::byte*> head_ports_;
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
