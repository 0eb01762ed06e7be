#pragma once

#include <deque>
#include <exception>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "runtime/decoder/drafter.h"
#include "runtime/decoder/session.h"

namespace hexcast {

// One answer in the making, as a Scheduler sees it.
class Job {
 public:
  virtual ~Job() = default;

  // Once it is not, the job is dropped without a further call.
  [[nodiscard]] virtual bool is_wanted() const = 0;
  // While it is not, as when its reader lags, it gives up its place.
  [[nodiscard]] virtual bool is_ready() const { return true; }
  // `cached` of the prompt's tokens do not have to be run.
  virtual void begin(size_t cached) = 0;
  // The token to go on with, or none if the answer is over. It must be if `is_last`, since the context is then full.
  virtual std::optional<int32_t> choose(std::span<const float> logits, bool is_last) = 0;
  virtual void fail(const std::exception_ptr& error) = 0;

  // Session::rescore, for the logits that `choose` has been given. A scheduler sets it.
  std::function<bool(std::span<const float> preference)> rescore;
};

struct ScheduleLimits {
  size_t parallel = 1;  // at most kMostParallel
  size_t cells = 0;     // of the session's, in whole pages
  size_t context = 0;   // the longest text, at most `cells`
  size_t rows = 0;      // a call takes no more prompt tokens than bring it to this many
  DraftCost drafting;
};

// Runs many answers over one cache, a token of each in every call. Finished texts stay until their cells are needed,
// and a job shares the cells of any text that starts as its own does. Requests take turns: a free place goes to the
// one with the fewest, and none keeps two more than one that waits.
class Scheduler {
 public:
  static constexpr size_t kMostParallel = CellPool::kSharers / 2;

  // Nothing else may use the session.
  Scheduler(Session& session, const ScheduleLimits& limits, SuccessorTable successors = {});

  // The prompt is not empty, and fits the context.
  void add(Tokens prompt, std::unique_ptr<Job> job);
  struct Order {
    Tokens prompt;
    std::unique_ptr<Job> job;
    Gap gap;  // that the prompt has, if it is a conversation past the context
  };
  // The same for the answers of one request.
  void add(std::vector<Order> orders);
  enum class Step : uint8_t { Done, Failed, Idle };
  // Makes one call of the model, unless no job is ready. If the call fails, so does every job in it.
  Step step();

  // Gets the sequence of each answer that is over, and the length of its prompt. It may be empty.
  std::function<void(int32_t sequence, size_t prompt_tokens)> after_answer;

  [[nodiscard]] size_t running() const { return running_.size(); }
  [[nodiscard]] size_t waiting() const;

 private:
  struct Entry {
    std::unique_ptr<Job> job;  // null once it is over
    Tokens text;
    size_t prompt_tokens = 0;
    Gap gap;
    uint64_t request = 0;
    bool has_begun = false;
    int32_t sequence = 0;
    Tokens fed;  // in this call
    std::vector<Draft> drafts;
  };

  // A request's answers that are not running, in their order.
  struct Queue {
    std::deque<Entry> entries;
    uint64_t last_turn = 0;  // when it last got a place
  };
  enum class Obstacle : uint8_t { None, Room, SharedStart };

  void drop_finished();
  [[nodiscard]] size_t places_of(uint64_t request) const;
  [[nodiscard]] Queue* next_in_turn();
  // The youngest answer of the request that has the most places.
  [[nodiscard]] size_t greediest() const;
  void put_back(size_t place);
  [[nodiscard]] size_t pages_needed(std::span<const int32_t> held, bool with_drafts) const;
  [[nodiscard]] std::vector<int32_t> running_sequences() const;
  [[nodiscard]] Obstacle obstacle_to(const Tokens& text, uint64_t key) const;
  int32_t take_sequence(const Tokens& text);
  void take_cells(Entry& entry);
  void admit();
  void plan_rows();
  void make_room(size_t spare_pages = 0);
  void run_rows();
  // While its RowError is being handled.
  void leave_out(const Row& row);
  void draw(Entry& entry);

  Session& session_;
  ScheduleLimits limits_;
  std::unique_ptr<Drafter> drafter_;
  std::map<uint64_t, Queue> waiting_;  // by request, oldest first
  uint64_t clock_ = 0;
  std::vector<Entry> running_;  // oldest first
  std::vector<int32_t> idle_;   // the other sequences, least recently used first
};

}  // namespace hexcast
