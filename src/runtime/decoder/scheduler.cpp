#include "runtime/decoder/scheduler.h"

#include <algorithm>
#include <numeric>

namespace hexcast {
namespace {

size_t pages_for(size_t tokens) { return (tokens + CellPool::kPageCells - 1) / CellPool::kPageCells; }

// A recurrent state takes megabytes, however short its text.
size_t kept_sequences(const Session& session, const ScheduleLimits& limits) {
  return std::min<size_t>(CellPool::kSharers, session.is_recurrent() ? limits.parallel + 2 : SIZE_MAX);
}

// The last token runs in any case, for its logits.
std::span<const int32_t> reusable(const Tokens& text) { return std::span(text).first(text.size() - 1); }

}  // namespace

Scheduler::Scheduler(Session& session, const ScheduleLimits& limits, SuccessorTable successors)
    : session_(session),
      limits_(limits),
      drafter_(recycling_drafter(limits.drafting, std::move(successors))),
      idle_(kept_sequences(session, limits)) {
  std::iota(idle_.begin(), idle_.end(), 0);
  // It may hold a saved prompt, so it is taken last.
  std::ranges::rotate(idle_, idle_.begin() + 1);
}

void Scheduler::add(Tokens prompt, std::unique_ptr<Job> job) {
  std::vector<Order> one;
  one.push_back({std::move(prompt), std::move(job)});
  add(std::move(one));
}

void Scheduler::add(std::vector<Order> orders) {
  const uint64_t request = ++clock_;
  Queue& queue = waiting_[request];
  queue.last_turn = request;
  for (Order& order : orders) {
    const size_t length = order.prompt.size();
    queue.entries.push_back({std::move(order.job), std::move(order.prompt), length, std::move(order.gap), request});
  }
}

size_t Scheduler::waiting() const {
  size_t count = 0;
  for (const auto& [request, queue] : waiting_) count += queue.entries.size();
  return count;
}

void Scheduler::drop_finished() {
  const auto is_over = [](const Entry& entry) { return !entry.job || !entry.job->is_wanted(); };
  for (auto& [request, queue] : waiting_) std::erase_if(queue.entries, is_over);
  std::erase_if(waiting_, [](const auto& each) { return each.second.entries.empty(); });
  std::erase_if(running_, [&](const Entry& entry) {
    if (!is_over(entry)) return false;
    idle_.push_back(entry.sequence);
    if (after_answer) after_answer(entry.sequence, entry.prompt_tokens);
    return true;
  });
}

std::vector<int32_t> Scheduler::running_sequences() const {
  std::vector<int32_t> sequences(running_.size());
  std::ranges::transform(running_, sequences.begin(), &Entry::sequence);
  return sequences;
}

// To keep those sequences, and to run all that is known of the running texts.
size_t Scheduler::pages_needed(std::span<const int32_t> held, bool with_drafts) const {
  auto pages = static_cast<size_t>(session_.pool().pages_of(held));
  for (const Entry& entry : running_) {
    const size_t has = pages_for(session_.tokens(entry.sequence).size());
    pages += std::max(pages_for(entry.text.size() + (with_drafts ? entry.drafts.size() : 0)), has) - has;
  }
  return pages;
}

Scheduler::Obstacle Scheduler::obstacle_to(const Tokens& text, uint64_t key) const {
  if (running_.empty()) return Obstacle::None;
  size_t shared = 0;
  for (const Entry& entry : running_) {
    const size_t common = entry.gap.key == key ? shared_length(reusable(text), entry.text) : 0;
    // It is about to be computed, and can then be shared.
    if (common > session_.tokens(entry.sequence).size()) return Obstacle::SharedStart;
    shared = std::max(shared, common);
  }
  // A page to spare for each, so that none is put back at once.
  const size_t spare = running_.size() + 1;
  const size_t pages = pages_needed(running_sequences(), false) + pages_for(text.size() - shared) + spare;
  return running_.size() < limits_.parallel && pages <= pages_for(limits_.cells) ? Obstacle::None : Obstacle::Room;
}

// The earlier turn of the same conversation, if there is one, since the new text outdates it; else the stalest.
int32_t Scheduler::take_sequence(const Tokens& text) {
  const auto continued = std::ranges::find_if(idle_, [&](int32_t sequence) {
    const Tokens& held = session_.tokens(sequence);
    return !held.empty() && shared_length(text, held) + CellPool::kPageCells > held.size();
  });
  const auto chosen = continued != idle_.end() ? continued : idle_.begin();
  const int32_t sequence = *chosen;
  idle_.erase(chosen);
  return sequence;
}

void Scheduler::take_cells(Entry& entry) {
  const Gap& gap = entry.gap;
  const std::span<const int32_t> text = reusable(entry.text);
  const bool shifts =
      !gap.tokens.empty() && session_.can_close_gaps() && session_.reusable_length(text, gap.key) <= gap.first;
  const Tokens earlier = shifts ? gap.restored(text) : Tokens();
  entry.sequence = take_sequence(shifts ? earlier : entry.text);
  if (!shifts) return session_.reuse(text, entry.sequence, gap.key);
  session_.reuse(earlier, entry.sequence, gap.earlier_key);
  make_room(pages_for(text.size()) - gap.first / CellPool::kPageCells);
  session_.close_gap(gap, entry.sequence);
}

size_t Scheduler::places_of(uint64_t request) const { return std::ranges::count(running_, request, &Entry::request); }

Scheduler::Queue* Scheduler::next_in_turn() {
  Queue* next = nullptr;
  std::pair<size_t, uint64_t> least;
  for (auto& [request, queue] : waiting_) {
    if (queue.entries.empty() || !queue.entries.front().job->is_ready()) continue;
    const std::pair claim(places_of(request), queue.last_turn);
    if (next == nullptr || claim < least) std::tie(next, least) = std::pair(&queue, claim);
  }
  return next;
}

size_t Scheduler::greediest() const {
  size_t found = 0;
  for (size_t place = 1; place < running_.size(); ++place) {
    if (places_of(running_[place].request) >= places_of(running_[found].request)) found = place;
  }
  return found;
}

// Its pages stay until they are needed, and otherwise it later runs its text again.
void Scheduler::put_back(size_t place) {
  Entry& entry = running_[place];
  idle_.push_back(entry.sequence);
  waiting_[entry.request].entries.push_front(std::move(entry));
  running_.erase(running_.begin() + static_cast<ptrdiff_t>(place));
}

void Scheduler::admit() {
  for (size_t place = running_.size(); place-- > 0;) {
    if (!running_[place].job->is_ready()) put_back(place);
  }
  for (Queue* next = next_in_turn(); next != nullptr; next = next_in_turn()) {
    const Obstacle obstacle = obstacle_to(next->entries.front().text, next->entries.front().gap.key);
    if (obstacle == Obstacle::SharedStart) break;
    if (obstacle == Obstacle::Room) {
      if (places_of(running_[greediest()].request) < places_of(next->entries.front().request) + 2) break;
      put_back(greediest());
      continue;
    }
    Entry& entry = running_.emplace_back(std::move(next->entries.front()));
    next->entries.pop_front();
    next->last_turn = ++clock_;
    take_cells(entry);
    entry.job->rescore = [this, sequence = entry.sequence](std::span<const float> preference) {
      return session_.rescore(preference, sequence);
    };
    if (!std::exchange(entry.has_begun, true)) entry.job->begin(session_.tokens(entry.sequence).size());
  }
  while (running_.size() > 1 && pages_needed(running_sequences(), false) > pages_for(limits_.cells))
    put_back(greediest());
}

// Every answer gets its next token, and prompts share the rest of the call, the shortest first.
void Scheduler::plan_rows() {
  const auto left_of = [&](const Entry& entry) {
    return std::span(entry.text).subspan(session_.tokens(entry.sequence).size());
  };
  const auto answering = static_cast<size_t>(
      std::ranges::count_if(running_, [&](const Entry& entry) { return left_of(entry).size() == 1; }));
  size_t room = std::max(limits_.rows, 2 * answering) - answering;
  // Drafts take only rows that would otherwise be padding, or nearly free.
  const size_t short_call = limits_.drafting.most() + 1;
  const size_t drafts_each = answering == running_.size() ? std::max<size_t>(short_call / answering, 1) - 1 : 0;
  std::vector<Entry*> by_length;
  by_length.reserve(running_.size());
  for (Entry& entry : running_) by_length.push_back(&entry);
  std::ranges::sort(by_length, {}, [&](const Entry* entry) { return std::pair(left_of(*entry).size(), entry); });
  for (Entry* next : by_length) {
    Entry& entry = *next;
    const std::span<const int32_t> left = left_of(entry);
    const size_t count = left.size() == 1 ? 1 : session_.whole_length(left, std::min(left.size(), room));
    room -= left.size() == 1 ? 0 : std::min(count, room);
    const size_t most = std::min(drafts_each, limits_.context - entry.text.size());
    const std::span<const Draft> drafts =
        most > 0 ? drafter_->draft(entry.text, most, answering) : std::span<const Draft>();
    entry.fed.assign(left.begin(), left.begin() + static_cast<ptrdiff_t>(count));
    entry.drafts.assign(drafts.begin(), drafts.end());
  }
  if (pages_needed(running_sequences(), true) <= pages_for(limits_.cells)) return;
  for (Entry& entry : running_) entry.drafts.clear();
}

void Scheduler::make_room(size_t spare_pages) {
  std::vector<int32_t> held = running_sequences();
  for (auto sequence = idle_.rbegin(); sequence != idle_.rend(); ++sequence) {
    if (!session_.tokens(*sequence).empty()) held.push_back(*sequence);
  }
  for (; held.size() > running_.size() && pages_needed(held, true) + spare_pages > pages_for(limits_.cells);
       held.pop_back()) {
    session_.truncate(0, held.back());
  }
}

// A draft is right only if it is the token that the job chooses.
void Scheduler::draw(Entry& entry) {
  try {
    if (limits_.drafting.most() > 0) drafter_->learn(session_, entry.sequence, entry.text, entry.drafts);
    for (std::span<const float> logits = session_.last_logits(entry.sequence); !logits.empty();) {
      const std::optional<int32_t> token = entry.job->choose(logits, entry.text.size() == limits_.context);
      if (!token) return entry.job.reset();
      logits = session_.accept(entry.text.emplace_back(*token), entry.sequence);
    }
  } catch (...) {
    std::exchange(entry.job, nullptr)->fail(std::current_exception());
  }
}

// Only the answer that a row belongs to fails with it, and not even that if the row was a draft.
void Scheduler::leave_out(const Row& row) {
  Entry& entry = *std::ranges::find(running_, row.sequence, &Entry::sequence);
  if (row.is_draft()) return entry.drafts.clear();
  std::exchange(entry.job, nullptr)->fail(std::current_exception());
  drop_finished();
}

void Scheduler::run_rows() {
  std::vector<Session::Feed> feeds;
  for (const Entry& entry : running_) {
    const bool reaches_end = session_.tokens(entry.sequence).size() + entry.fed.size() >= entry.text.size();
    feeds.push_back({entry.fed, reaches_end ? size_t{1} : 0, entry.sequence, entry.drafts});
  }
  try {
    session_.feed(feeds);
  } catch (const RowError& error) {
    if (std::ranges::count(running_, error.row().sequence, &Entry::sequence) == 0) throw;
    leave_out(error.row());
    return run_rows();
  }
  for (size_t i = 0; i < feeds.size(); ++i) {
    if (feeds[i].logit_rows > 0) draw(running_[i]);
  }
  session_.settle();
}

Scheduler::Step Scheduler::step() {
  drop_finished();
  admit();
  if (running_.empty()) return Step::Idle;
  plan_rows();
  make_room();
  try {
    run_rows();
  } catch (...) {
    for (Entry& entry : running_) {
      if (entry.job) std::exchange(entry.job, nullptr)->fail(std::current_exception());
    }
    drop_finished();
    return Step::Failed;
  }
  drop_finished();
  return Step::Done;
}

}  // namespace hexcast
