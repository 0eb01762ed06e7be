#include "runtime/decoder/session.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cfloat>
#include <cmath>

#include "backend/cpu/decoder/cpu_decoder.h"
#include "backend/htp/npu_error.h"
#include "graph/adapters.h"

namespace hexcast {
namespace {

void require_finite(std::span<const float> values, const Row& row) {
  // A count, unlike a search, is vectorized.
  if (std::ranges::count_if(values, [](float value) { return std::abs(value) <= FLT_MAX; }) == std::ssize(values))
    return;
  throw RowError({fmt::format("the model's values overflow at position {}", row.position),
                  "check that its checkpoint is not damaged"},
                 row);
}

}  // namespace

void check_fits(std::string_view what, size_t tokens, size_t context) {
  if (tokens <= context) return;
  throw Error(fmt::format("{} has {} tokens, but the context holds {}", what, tokens, context),
              "shorten it, or give a larger --context; past the model's own, compile it again");
}

size_t shared_length(std::span<const int32_t> one, std::span<const int32_t> other) {
  const auto length = static_cast<size_t>(std::ranges::mismatch(one, other).in1 - one.begin());
  return length - length % CellPool::kPageCells;
}

Session::Session(const Graph& graph, std::unique_ptr<Decoder> decoder, int32_t cells,
                 std::optional<AttentionSinks> attention_sinks)
    : graph_(&graph),
      decoder_(std::move(decoder)),
      attention_sinks_(std::move(attention_sinks)),
      pool_(cells),
      vocabulary_(graph.width(graph.output())),
      adapters_(std::ssize(Adapters(graph).names)),
      embeddings_(graph.width(graph.nodes().back().inputs[0])) {
  sequences_[0].reserve(capacity());
}

Session::Session(size_t vocabulary, std::unique_ptr<Decoder> decoder, int32_t cells)
    : decoder_(std::move(decoder)), pool_(cells), vocabulary_(vocabulary) {}

Session Session::exact(const Graph& graph, ThreadPool& threads, int32_t cells) {
  const cpu::Options options{.arithmetic = cpu::Arithmetic::Float, .cells = cells, .resident_bytes = 0};
  return {graph, cpu::make_decoder(graph, threads, options), cells, {}};
}

std::shared_ptr<const EmbeddedRows> Session::embed(std::vector<float> values, RowLayout layout) {
  return embeddings_.add(std::move(values), layout, [&](const EmbeddedRows& rows) {
    const auto is_its = [&](int32_t key) { return key >= rows.keys.front() && key <= rows.keys.back(); };
    return std::ranges::any_of(sequences_, [&](const auto& each) { return std::ranges::any_of(each.second, is_its); });
  });
}

size_t Session::whole_length(std::span<const int32_t> text, size_t length) const {
  const EmbeddedRows* rows = length > 0 ? embeddings_.find(text[length - 1]) : nullptr;
  return rows != nullptr && rows->layout.is_mutual ? length + (rows->keys.back() - text[length - 1]) : length;
}

void Session::check(std::span<const Feed> feeds) const {
  size_t total = capacity() - static_cast<size_t>(pool_.free_cells());
  for (const Feed& feed : feeds) {
    total += feed.tokens.size() + feed.drafts.size();
    for (const Draft& draft : feed.drafts) {
      if (feed.logit_rows == 0 || feed.drafts.size() > Draft::kMost ||
          static_cast<size_t>(draft.token) >= vocabulary_ || draft.parent < Draft::kRoot ||
          draft.parent >= &draft - feed.drafts.data())
        throw internal_error("drafts do not form a tree of tokens");
    }
    if (feed.logit_rows > feed.tokens.size()) throw internal_error("logits are wanted for tokens that are not there");
    if (whole_length(feed.tokens, feed.tokens.size()) != feed.tokens.size())
      throw internal_error("a feed ends inside a picture");
    const bool begins = !sequences_.contains(feed.sequence) || sequences_.at(feed.sequence).empty();
    for (const int32_t& token : feed.tokens) {
      const size_t keys = begins && &token == feed.tokens.data() ? vocabulary_ * (1 + adapters_) : vocabulary_;
      if (static_cast<size_t>(token) < keys || embeddings_.find(token) != nullptr) continue;
      throw Error(fmt::format("token {} is outside the model's vocabulary of {}", token, vocabulary_),
                  "use the tokenizer that came with the model");
    }
  }
  check_fits("the text", total, capacity());
}

int32_t Session::adapter_of(const Tokens& sequence) const {
  return FirstToken::of(sequence.front(), static_cast<int64_t>(vocabulary_)).adapter;
}

// Returns how many want output.
size_t Session::add_drafts(const Feed& feed, size_t before, int32_t rope_shift) {
  Outcome& outcome = outcomes_[feed.sequence];
  for (auto* list : {&outcome.rows, &rows_}) list->reserve(Draft::kMost + 1);
  outcome.path.reserve(Draft::kMost);
  outcome.drafts.reserve(Draft::kMost);
  outcome.drafts.assign(feed.drafts.begin(), feed.drafts.end());
  const auto length = static_cast<int32_t>(before + feed.tokens.size());
  for (const Draft& draft : feed.drafts) {
    const size_t index = outcome.rows.size();
    const Row parent = draft.parent == Draft::kRoot ? Row{.position = length - 1} : outcome.rows[draft.parent];
    const Row row{.token = draft.token,
                  .position = parent.position + 1,
                  .sequence = feed.sequence,
                  .wants_output = !decoder_->defers_drafts(),
                  .cell = pool_.claim(feed.sequence, length + static_cast<int32_t>(index)),
                  .saves_state = decoder_->is_recurrent(),
                  .lineage = parent.lineage | 1U << index,
                  .rope_shift = {rope_shift, rope_shift, rope_shift},
                  .adapter = adapter_of(sequences_[feed.sequence])};
    pool_.mark_draft(row.cell, 1U << index, row.position);
    rows_.push_back(outcome.rows.emplace_back(row));
  }
  return decoder_->defers_drafts() ? 0 : feed.drafts.size();
}

void Session::run(std::span<const Feed> feeds) {
  std::vector<std::pair<size_t, std::vector<float>>> first_logits;  // with their place among the rows of logits
  size_t wanted = 0;
  rows_.clear();
  const bool is_recurrent = decoder_->is_recurrent();
  for (const Feed& feed : feeds) {
    Tokens& sequence = sequences_[feed.sequence];
    const size_t before = sequence.size();
    int32_t rope_shift = embeddings_.rope_shift_after(sequence);
    for (size_t i = 0; i < feed.tokens.size(); ++i) {
      const auto position = static_cast<int32_t>(sequence.size());
      Row row{.token = feed.tokens[i],
              .position = position,
              .sequence = feed.sequence,
              .wants_output = i + feed.logit_rows >= feed.tokens.size(),
              .cell = pool_.claim(feed.sequence, position),
              .saves_state = is_recurrent && Snapshots::is_wanted(before, i, feed.tokens.size())};
      embeddings_.describe(row, rope_shift);
      sequence.push_back(row.token);
      row.adapter = adapter_of(sequence);
      if (position == 0) row.token = FirstToken::of(row.token, static_cast<int64_t>(vocabulary_)).token;
      if (position == 0 && attention_sinks_) {
        AttentionSink first = attention_sinks_->get(sequence.front(), row.embedding);
        require_finite(first.cell, row);
        require_finite(first.logits, row);
        decoder_->write_cell(row.cell, first.cell);
        if (row.wants_output) first_logits.emplace_back(wanted, std::move(first.logits));
      } else {
        rows_.push_back(row);
      }
      wanted += row.wants_output ? 1 : 0;
    }
    Outcome& outcome = outcomes_[feed.sequence];
    outcome.logits_row = outcome.latest_row = wanted - 1;
    wanted += add_drafts(feed, before, rope_shift);
  }
  // The spare row is for a deferred draft's.
  logits_.reserve((wanted + 1) * vocabulary_);
  logits_.resize((wanted - first_logits.size()) * vocabulary_);
  if (is_recurrent) decoder_->take_saved_states();  // those of a call that failed
  if (!rows_.empty()) decoder_->forward(rows_, pool_, logits_);
  if (is_recurrent) keep_saved_states();
  std::span<const float> unchecked = logits_;
  for (const Row& row : rows_) {
    if (!row.wants_output) continue;
    require_finite(unchecked.first(vocabulary_), row);
    unchecked = unchecked.subspan(vocabulary_);
  }
  for (const auto& [place, logits] : first_logits) {
    logits_.insert(logits_.begin() + static_cast<ptrdiff_t>(place * vocabulary_), logits.begin(), logits.end());
  }
  logits_.resize((wanted + 1) * vocabulary_);
}

void Session::keep_saved_states() {
  std::vector<Decoder::State> states = decoder_->take_saved_states();
  size_t next = 0;
  for (const Row& row : rows_) {
    if (!row.saves_state) continue;
    // Only a prompt saves a state before its last token.
    const bool is_in_prompt = row.position + 1 < std::ssize(sequences_[row.sequence]);
    snapshots_[row.sequence].add(row.position + 1, std::move(states.at(next++)), is_in_prompt);
  }
}

// An attention sink leaves no snapshot, but is soon put back.
void Session::undo(size_t length, int32_t sequence) {
  const std::array first{length > 0 ? sequences_[sequence].front() : 0};
  if (cut(length, sequence) == 0 && length == 1) run(std::array{Feed{first, 0, sequence}});
}

void Session::run_or_undo(std::span<const Feed> feeds) {
  lengths_before_.clear();
  for (const Feed& feed : feeds) lengths_before_.push_back(sequences_[feed.sequence].size());
  try {
    run(feeds);
    check_files_();
  } catch (...) {
    for (size_t i = 0; i < feeds.size(); ++i) undo(lengths_before_[i], feeds[i].sequence);
    check_files_();  // the deeper cause, if it is one
    throw;
  }
  for (size_t i = 0; i < feeds.size() && decoder_->is_recurrent(); ++i) {
    if (!feeds[i].tokens.empty()) snapshots_[feeds[i].sequence].thin_out(lengths_before_[i]);
  }
}

void Session::refill_cache() {
  const std::map<int32_t, Tokens> held = sequences_;
  const CellPool pool = pool_;
  clear();
  try {
    for (const auto& [id, tokens] : held) {
      // Unshared, they might not fit.
      if (held.rbegin()->first < CellPool::kSharers) reuse(tokens, id);
      run(std::array{Feed{std::span(tokens).subspan(sequences_[id].size()), 0, id}});
    }
  } catch (...) {
    sequences_ = held;
    pool_ = pool;
    throw;
  }
  cache_is_lost_ = false;
}

std::span<const float> Session::feed(std::span<const Feed> feeds) {
  settle();
  check(feeds);
  check_files_();
  try {
    if (cache_is_lost_) refill_cache();
    run_or_undo(feeds);
  } catch (const htp::NpuError& error) {
    if (!spare_) throw;
    decoder_ = spare_(error);
    spare_ = nullptr;
    cache_is_lost_ = true;
    return feed(feeds);
  }
  return std::span(logits_).first(logits_.size() - vocabulary_);
}

std::span<const float> Session::accept(int32_t token, int32_t sequence) {
  Outcome& outcome = outcomes_[sequence];
  const int32_t parent = outcome.path.empty() ? Draft::kRoot : outcome.path.back();
  const auto found = std::ranges::find_if(
      outcome.drafts, [&](const Draft& draft) { return draft.parent == parent && draft.token == token; });
  if (found == outcome.drafts.end()) return {};
  const auto index = static_cast<int32_t>(found - outcome.drafts.begin());
  const bool is_deferred = !outcome.rows[index].wants_output;
  const size_t row = is_deferred ? logits_.size() / vocabulary_ - 1 : outcome.logits_row + 1 + index;
  if (is_deferred && !decoder_->read_draft(outcome.rows[index], logits_row(row))) return {};
  outcome.path.push_back(index);
  sequences_[sequence].push_back(token);
  return logits_row(outcome.latest_row = row);
}

// The accepted drafts move to the cells that were claimed first, which are those that they would have had one by one.
void Session::settle() {
  for (auto& [sequence, outcome] : outcomes_) {
    if (outcome.rows.empty()) continue;
    moves_.clear();
    for (size_t depth = 0; depth < outcome.path.size(); ++depth) {
      const CellMove move{outcome.rows[outcome.path[depth]].cell, outcome.rows[depth].cell};
      if (move.from != move.to) moves_.push_back(move);
      pool_.settle(move.to);
    }
    if (!moves_.empty()) decoder_->move_cells(moves_);
    cut(sequences_[sequence].size(), sequence);
  }
}

std::span<Candidate> Session::likeliest_after(int32_t draft, size_t count, int32_t sequence) {
  const Outcome& outcome = outcomes_[sequence];
  if (draft != Draft::kRoot && !outcome.rows.at(draft).wants_output)
    return decoder_->likeliest_after(outcome.rows[draft], count);
  return top_.of(logits_row(outcome.logits_row + 1 + draft), count);
}

bool Session::rescore(std::span<const float> preference, int32_t sequence) {
  constexpr size_t kRescored = 256;
  const std::span<Candidate> wanted = top_.of(preference, kRescored);
  if (!decoder_->rescore(sequence, static_cast<int32_t>(sequences_[sequence].size()) - 1, wanted)) return false;
  for (const auto [logit, token] : wanted) logits_row(outcomes_[sequence].latest_row)[token] = logit;
  return true;
}

std::span<const float> Session::catch_up(std::span<const int32_t> text, size_t logit_rows,
                                         std::span<const Draft> drafts) {
  settle();
  const auto shared = static_cast<size_t>(std::ranges::mismatch(text, tokens()).in1 - text.begin());
  const size_t kept = truncate(std::min(shared, text.size() - logit_rows));
  return feed({text.subspan(kept), logit_rows, 0, drafts});
}

size_t Session::reusable_from(int32_t sequence, std::span<const int32_t> text, uint64_t key) {
  if (const auto shift = shifts_.find(sequence); shift != shifts_.end() && shift->second.key != key)
    text = text.first(std::min(text.size(), shift->second.first));
  const size_t shared = shared_length(text, sequences_[sequence]);
  return decoder_->is_recurrent() ? snapshots_[sequence].longest(shared, true) : shared;
}

size_t Session::reusable_length(std::span<const int32_t> text, uint64_t key) {
  size_t length = 0;
  for (const auto& [id, tokens] : sequences_) length = std::max(length, reusable_from(id, text, key));
  return length;
}

void Session::reuse(std::span<const int32_t> text, int32_t sequence, uint64_t key) {
  settle();
  int32_t source = sequence;
  size_t length = reusable_from(sequence, text, key);
  for (const auto& [id, tokens] : sequences_) {
    if (const size_t shared = reusable_from(id, text, key); shared > length)
      std::tie(source, length) = std::pair(id, shared);
  }
  truncate(source == sequence ? length : 0, sequence);
  if (source == sequence) return;
  if (shifts_.contains(source) && shifts_.at(source).first < length) shifts_[sequence] = shifts_.at(source);
  pool_.share(source, sequence, static_cast<int32_t>(length));
  sequences_[sequence].assign(text.begin(), text.begin() + static_cast<ptrdiff_t>(length));
  if (!decoder_->is_recurrent()) return;
  snapshots_[sequence] = snapshots_[source];
  decoder_->restore_state(sequence, snapshots_[sequence].go_back_to(length));
}

// The page in which the gap begins is copied too, since it may be shared.
void Session::close_gap(const Gap& gap, int32_t sequence) {
  settle();
  const size_t end = gap.first + gap.tokens.size(), start = gap.first - gap.first % CellPool::kPageCells;
  Tokens tokens = sequences_[sequence];
  if (!can_close_gaps() || tokens.size() <= end || !decoder_->caches_for(pool_))
    return static_cast<void>(truncate(gap.first, sequence));
  std::vector<int32_t> cells = pool_.cells_of(sequence);
  for (auto* list : {&tokens, &cells})
    list->erase(list->begin() + static_cast<ptrdiff_t>(gap.first), list->begin() + static_cast<ptrdiff_t>(end));
  const Shift shift{shifts_.contains(sequence) ? std::min(shifts_.at(sequence).first, gap.first) : gap.first, gap.key};
  cut(start, sequence);
  std::vector<CellMove> moves;
  for (size_t position = start; position < cells.size(); ++position)
    moves.push_back({cells[position], pool_.claim(sequence, static_cast<int32_t>(position))});
  shift_cells(*graph_, decoder_->caches_for(pool_).value(), moves, gap.first - start, gap.tokens.size());
  sequences_[sequence] = std::move(tokens);
  shifts_[sequence] = shift;
}

std::optional<Session::Contents> Session::contents_of(int32_t sequence) {
  settle();
  std::optional<cpu::Caches> caches = decoder_->caches_for(pool_);
  if (!caches || cache_is_lost_) return std::nullopt;
  Tokens tokens = sequences_[sequence];
  tokens.erase(std::ranges::find_if(tokens, [](int32_t token) { return token < 0; }), tokens.end());
  if (shifts_.contains(sequence)) tokens.resize(std::min(tokens.size(), shifts_.at(sequence).first));
  return Contents{std::move(tokens), pool_.cells_of(sequence), std::move(*caches), snapshots_[sequence]};
}

cpu::Caches Session::adopt(const Tokens& tokens, Snapshots snapshots) {
  clear();
  for (int32_t position = 0; position < std::ssize(tokens); ++position) pool_.claim(0, position);
  sequences_[0].assign(tokens.begin(), tokens.end());
  snapshots_[0] = std::move(snapshots);
  if (is_recurrent()) decoder_->restore_state(0, snapshots_[0].go_back_to(tokens.size()));
  return decoder_->caches_for(pool_).value();
}

void Session::leave_one_sequence() {
  for (const auto& [id, tokens] : sequences_)
    truncate(id != 0 ? 0 : shifts_.contains(0) ? shifts_.at(0).first : tokens.size(), id);
  const std::vector<int32_t> cells = pool_.cells_of(0);
  truncate(std::ranges::find_if(cells, [&](int32_t cell) { return pool_.position_in(cell) != cell; }) - cells.begin());
}

void Session::clear() {
  for (const auto& [id, tokens] : sequences_) truncate(0, id);
}

size_t Session::truncate(size_t length, int32_t sequence) {
  settle();
  return length < sequences_[sequence].size() ? cut(length, sequence) : sequences_[sequence].size();
}

// Drops the sequence's drafts too.
size_t Session::cut(size_t length, int32_t sequence) {
  Tokens& tokens = sequences_[sequence];
  Outcome& outcome = outcomes_[sequence];
  outcome.drafts.clear();
  outcome.rows.clear();
  outcome.path.clear();
  if (decoder_->is_recurrent()) {
    length = snapshots_[sequence].longest(length, false);
    decoder_->restore_state(sequence, snapshots_[sequence].go_back_to(length));
  }
  if (shifts_.contains(sequence) && shifts_.at(sequence).first >= length) shifts_.erase(sequence);
  tokens.resize(length);
  pool_.roll_back(sequence, static_cast<int32_t>(length));
  return length;
}

}  // namespace hexcast
