#pragma once

#include <deque>
#include <exception>
#include <memory>
#include <optional>
#include <vector>

#include "runtime/guesser.h"
#include "runtime/session.h"

namespace hexcast {

// One answer in the making, as a Scheduler sees it.
class Job {
 public:
  virtual ~Job() = default;

  // Once it is not, the job is dropped without a further call.
  [[nodiscard]] virtual bool is_wanted() const = 0;
  // `cached` of the prompt's tokens do not have to be run.
  virtual void begin(size_t cached) = 0;
  // The token to go on with, or none if the answer is over. It must be if `is_last`, since the context is then full.
  virtual std::optional<int32_t> choose(std::span<const float> logits, bool is_last) = 0;
  virtual void fail(const std::exception_ptr& error) = 0;
};

struct ScheduleLimits {
  size_t parallel = 1;  // at most kMostParallel
  size_t cells = 0;     // of the session's, in whole pages
  size_t context = 0;   // the longest text, at most `cells`
  size_t rows = 0;      // a call takes no more prompt tokens than bring it to this many
  GuessCost guessing;
};

// Runs many answers over one cache, a token of each in every call. Finished texts stay until their cells are needed,
// and a job shares the cells of any text that starts as its own does.
class Scheduler {
 public:
  static constexpr size_t kMostParallel = CellPool::kSharers / 2;

  // Nothing else may use the session.
  Scheduler(Session& session, const ScheduleLimits& limits);

  // The prompt is not empty, and fits the context.
  void add(Tokens prompt, std::unique_ptr<Job> job);
  // Makes one call of the model. If that fails, so does every job in it, and the result is false.
  bool step();

  [[nodiscard]] size_t running() const { return running_.size(); }
  [[nodiscard]] size_t waiting() const { return waiting_.size(); }

 private:
  struct Entry {
    std::unique_ptr<Job> job;  // null once it is over
    Tokens text;
    bool has_begun = false;
    int32_t sequence = 0;
    Tokens fed;  // in this call
    size_t guesses = 0;
  };

  void drop_finished();
  [[nodiscard]] size_t pages_needed(std::span<const int32_t> held, bool with_guesses) const;
  [[nodiscard]] std::vector<int32_t> running_sequences() const;
  [[nodiscard]] bool can_start(const Tokens& text) const;
  int32_t take_sequence(const Tokens& text);
  void admit();
  void plan_rows();
  void make_room();
  void run_rows();
  // While its RowError is being handled.
  void leave_out(const Row& row);
  void draw(Entry& entry, std::span<const float> logits);

  Session& session_;
  ScheduleLimits limits_;
  Guesser guesser_;
  std::deque<Entry> waiting_;
  std::vector<Entry> running_;  // oldest first
  std::vector<int32_t> idle_;   // the other sequences, least recently used first
};

}  // namespace hexcast
