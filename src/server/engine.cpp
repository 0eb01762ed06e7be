#include "server/engine.h"

#include <algorithm>
#include <chrono>
#include <utility>

namespace hexcast::server {

Engine::Engine(std::vector<std::unique_ptr<Scheduler>> schedulers, std::function<void()> after_call)
    : schedulers_(std::move(schedulers)), after_call_(std::move(after_call)), thread_(&Engine::work, this) {}

Engine::~Engine() {
  {
    const std::scoped_lock lock(mutex_);
    closing_ = true;
  }
  changed_.notify_all();
  thread_.join();
}

void Engine::submit(size_t model, std::vector<Order> orders) {
  const std::scoped_lock lock(mutex_);
  orders_.emplace_back(model, std::move(orders));
  changed_.notify_all();
}

void Engine::wait_until_idle() {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return is_idle_ && orders_.empty() && chores_.empty(); });
}

bool Engine::step_line() {
  std::unique_lock lock(mutex_);
  const Chore& first = in_line_.front();
  lock.unlock();
  if (first()) return true;
  lock.lock();
  in_line_.pop_front();
  return !in_line_.empty();
}

void Engine::submit(Chore chore, Turn turn) {
  const std::scoped_lock lock(mutex_);
  if (turn == Turn::OneAtATime) {
    in_line_.push_back(std::exchange(chore, [this] { return step_line(); }));
    if (in_line_.size() > 1) return;
  }
  chores_.push_back(std::move(chore));
  changed_.notify_all();
}

bool Engine::step_models() {
  bool has_called = false;
  size_t answering = 0;
  for (const auto& scheduler : schedulers_) {
    const Scheduler::Step step = scheduler->step();
    answering += scheduler->running();
    if (step == Scheduler::Step::Idle) continue;
    note_call(step == Scheduler::Step::Failed);
    has_called = true;
  }
  running_ = answering;
  return has_called;
}

void Engine::work() {
  const auto has_jobs = [&] {
    return std::ranges::any_of(schedulers_, [](const auto& each) { return each->running() + each->waiting() > 0; });
  };
  bool is_stalled = false;  // whatever is left waits for its reader
  for (std::list<Chore> chores;;) {
    {
      std::unique_lock lock(mutex_);
      const auto has_news = [&] { return closing_ || orders_.size() + chores_.size() > 0; };
      is_idle_ = !has_jobs() && chores.empty();
      if (is_idle_) {
        changed_.notify_all();
        changed_.wait(lock, has_news);
      } else if (is_stalled) {
        changed_.wait_for(lock, std::chrono::milliseconds(20), has_news);
      }
      is_idle_ = false;
      if (closing_) return;
      for (auto& [model, request] : orders_) schedulers_[model]->add(std::move(request));
      orders_.clear();
      chores.splice(chores.end(), chores_);
    }
    if (!chores.empty()) {
      if (chores.front()()) chores.push_back(std::move(chores.front()));
      chores.pop_front();
    }
    is_stalled = has_jobs() && !step_models() && chores.empty();
    after_call_();
  }
}

}  // namespace hexcast::server
