#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "backend/decoder.h"
#include "base/error.h"
#include "runtime/decoder/attention_sink.h"
#include "runtime/decoder/context_shift.h"
#include "runtime/decoder/embedded_rows.h"
#include "runtime/decoder/snapshots.h"

namespace hexcast {

using Tokens = std::vector<int32_t>;

// A token that may follow, for the model to check. Drafts form a tree, and each comes after its parent.
struct Draft {
  static constexpr int32_t kRoot = -1;
  static constexpr size_t kMost = 31;

  int32_t token = 0;
  int32_t parent = kRoot;  // another draft, or else the text's last token
};

// One row cannot be computed. The call may be made again without it.
class RowError : public Error {
 public:
  RowError(const Error& error, const Row& row) : Error(error), row_(row) {}
  [[nodiscard]] const Row& row() const { return row_; }

 private:
  Row row_;
};

// A model on a device, and the sequences that its KV cache holds.
class Session {
 public:
  // Without `attention_sinks`, the decoder runs position 0 itself, which only a float one can do well.
  Session(const Graph& graph, std::unique_ptr<Decoder> decoder, int32_t cells,
          std::optional<AttentionSinks> attention_sinks);

  // For a model that has no graph of ours.
  Session(size_t vocabulary, std::unique_ptr<Decoder> decoder, int32_t cells);

  // The float model, with nothing left out.
  static Session exact(const Graph& graph, ThreadPool& threads, int32_t cells);

  // Gives keys to rows of the stream's width. They may be fed for as long as the result is held.
  std::shared_ptr<const EmbeddedRows> embed(std::vector<float> values, RowLayout layout = {});
  // `length`, or more if that would cut a picture whose rows see each other. No feed may end inside one.
  [[nodiscard]] size_t whole_length(std::span<const int32_t> text, size_t length) const;

  struct Feed {
    std::span<const int32_t> tokens;
    size_t logit_rows = 1;  // how many of the last tokens want logits
    int32_t sequence = 0;
    std::span<const Draft> drafts;  // the last token must then want logits
  };
  // A sequence's first token is a FirstToken's key.
  // Appends to several sequences in one pass. The logits, a row per wanting token, last until the next call.
  // Tokens past the cache's size are an Error, and a result that is not finite is a RowError. A call that fails leaves
  // every sequence as it was.
  std::span<const float> feed(std::span<const Feed> feeds);
  std::span<const float> feed(const Feed& one) { return feed(std::span(&one, 1)); }

  // What the last call gave for a sequence's last token. With drafts, feed's result is no dense list of rows.
  [[nodiscard]] std::span<const float> last_logits(int32_t sequence) {
    return logits_row(outcomes_[sequence].logits_row);
  }
  // Follows the last call's drafts a step. If one here holds `token`, it joins the sequence, and its logits are given
  // until the next step. Drafts that were not reached are dropped by `settle`, or by whatever next changes a sequence.
  std::span<const float> accept(int32_t token, int32_t sequence = 0);
  void settle();
  // The likeliest tokens after one of those drafts, or after Draft::kRoot, with their logits; or none.
  std::span<Candidate> likeliest_after(int32_t draft, size_t count, int32_t sequence = 0);
  // Makes the sequence's latest logits exact for the tokens that are highest in `preference`, as a caller must if it
  // forbids or favours some. False if nothing changed.
  bool rescore(std::span<const float> preference, int32_t sequence = 0);

  // Should the NPU fail for good, `spare` gives a decoder to go on with, or throws. Every sequence is then run again.
  using Spare = std::function<std::unique_ptr<Decoder>(const Error& cause)>;
  void fall_back_to(Spare spare) { spare_ = std::move(spare); }

  // `check` runs before and after each call, and throws if the model's files can no longer be trusted.
  void check_files_with(std::function<void()> check) { check_files_ = std::move(check); }

  // Makes sequence 0 equal to `text`, running only what differs, and gives the logits of its last `logit_rows` tokens.
  std::span<const float> catch_up(std::span<const int32_t> text, size_t logit_rows, std::span<const Draft> drafts = {});

  // Makes `sequence` the longest start of `text` that any sequence holds, in whole pages and without running it.
  // Each position then has the place in its page that it has in a lone sequence, so that on the CPU it gives the
  // very same logits. Sequences must be below CellPool::kSharers.
  // `key` is the text's, as in Gap.
  void reuse(std::span<const int32_t> text, int32_t sequence, uint64_t key = 0);
  // How long that start is.
  [[nodiscard]] size_t reusable_length(std::span<const int32_t> text, uint64_t key = 0);

  // A recurrent state sums up its whole text, so nothing can be taken out of it.
  [[nodiscard]] bool can_close_gaps() const { return graph_ != nullptr && !is_recurrent() && !cache_is_lost_; }
  // Takes the gap's tokens out of a sequence that has them, without running the rest again. Whatever of that rest it
  // shares needs free cells.
  void close_gap(const Gap& gap, int32_t sequence = 0);

  // What a sequence holds, as far as that depends on nothing but its tokens.
  struct Contents {
    Tokens tokens;
    std::vector<int32_t> cells;
    cpu::Caches caches;
    Snapshots snapshots;
  };
  std::optional<Contents> contents_of(int32_t sequence);
  // Empties the cache, and gives sequence 0 these tokens in cells 0 and on. The caller must fill those.
  cpu::Caches adopt(const Tokens& tokens, Snapshots snapshots);
  void clear();
  // Keeps only sequence 0, and of that what lies where it would in a cache of its own, and has never moved.
  void leave_one_sequence();

  // Keeps a sequence's first `length` tokens, or with a recurrent state as many as have a snapshot. Returns how many.
  size_t truncate(size_t length, int32_t sequence = 0);
  [[nodiscard]] const Tokens& tokens(int32_t sequence = 0) { return sequences_[sequence]; }

  // A token that this model's texts often start with.
  [[nodiscard]] std::optional<int32_t> usual_sink_token() const {
    return attention_sinks_ ? attention_sinks_->any_stored() : std::nullopt;
  }
  [[nodiscard]] bool is_recurrent() const { return decoder_->is_recurrent(); }
  [[nodiscard]] size_t capacity() const { return static_cast<size_t>(pool_.capacity()); }
  [[nodiscard]] const CellPool& pool() const { return pool_; }
  [[nodiscard]] size_t vocabulary() const { return vocabulary_; }

 private:
  // Of a sequence's last feed.
  struct Outcome {
    size_t logits_row = 0;  // of its last token, which its drafts follow unless they are deferred
    size_t latest_row = 0;  // that was given out
    std::vector<Draft> drafts;
    std::vector<Row> rows;      // of the drafts
    std::vector<int32_t> path;  // the accepted ones
  };

  std::span<float> logits_row(size_t row) { return std::span(logits_).subspan(row * vocabulary_, vocabulary_); }
  size_t add_drafts(const Feed& feed, size_t before, int32_t rope_shift);
  [[nodiscard]] int32_t adapter_of(const Tokens& sequence) const;
  size_t cut(size_t length, int32_t sequence);
  void check(std::span<const Feed> feeds) const;
  void run(std::span<const Feed> feeds);
  void undo(size_t length, int32_t sequence);
  void run_or_undo(std::span<const Feed> feeds);
  void refill_cache();
  void keep_saved_states();
  [[nodiscard]] size_t reusable_from(int32_t sequence, std::span<const int32_t> text, uint64_t key);

  const Graph* graph_ = nullptr;
  std::unique_ptr<Decoder> decoder_;
  Spare spare_;
  std::function<void()> check_files_ = [] {};
  bool cache_is_lost_ = false;
  std::optional<AttentionSinks> attention_sinks_;
  CellPool pool_;
  size_t vocabulary_;
  int64_t adapters_ = 0;
  std::map<int32_t, Tokens> sequences_;
  std::map<int32_t, Snapshots> snapshots_;  // by sequence, if the decoder is recurrent
  struct Shift {
    size_t first;  // of the cells that have moved
    uint64_t key;
  };
  std::map<int32_t, Shift> shifts_;  // by sequence
  EmbeddingStore embeddings_{0};
  std::vector<size_t> lengths_before_;   // by feed
  std::map<int32_t, Outcome> outcomes_;  // by sequence
  std::vector<CellMove> moves_;
  TopTokens top_;
  std::vector<Row> rows_;
  std::vector<float> logits_;
};

// How many tokens two texts start with alike, rounded down to whole pages of the cache.
size_t shared_length(std::span<const int32_t> one, std::span<const int32_t> other);

// Refuses a text of `tokens` tokens that a context of `context` cannot hold; `what` names it.
void check_fits(std::string_view what, size_t tokens, size_t context);

}  // namespace hexcast
