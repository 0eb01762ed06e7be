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
  changed_.notify_one();
  thread_.join();
}

void Engine::submit(size_t model, std::vector<Order> orders) {
  const std::scoped_lock lock(mutex_);
  orders_.emplace_back(model, std::move(orders));
  changed_.notify_one();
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
  changed_.notify_one();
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
  for (std::list<Chore> chores;;) {
    {
      std::unique_lock lock(mutex_);
      changed_.wait(lock,
                    [&] { return closing_ || has_jobs() || orders_.size() + chores_.size() + chores.size() > 0; });
      if (closing_) return;
      for (auto& [model, request] : orders_) schedulers_[model]->add(std::move(request));
      orders_.clear();
      chores.splice(chores.end(), chores_);
    }
    if (!chores.empty()) {
      if (chores.front()()) chores.push_back(std::move(chores.front()));
      chores.pop_front();
    }
    // Whatever is left waits for its reader.
    if (has_jobs() && !step_models() && chores.empty()) std::this_thread::sleep_for(std::chrono::milliseconds(2));
    after_call_();
  }
}

}  // namespace hexcast::server
