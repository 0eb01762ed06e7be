#pragma once

#include <atomic>
#include <condition_variable>
#include <functional>
#include <list>
#include <mutex>
#include <thread>

#include "runtime/decoder/scheduler.h"

namespace hexcast::server {

// The one thread that runs models. Any thread may give it work.
class Engine {
 public:
  using Order = Scheduler::Order;
  // Takes turns with the language model's calls for as long as it returns true. It must not throw.
  using Chore = std::function<bool()>;

  // There is a scheduler for each language model. `after_call` runs on the engine's thread.
  Engine(std::vector<std::unique_ptr<Scheduler>> schedulers, std::function<void()> after_call);
  ~Engine();
  Engine(const Engine&) = delete;
  Engine& operator=(const Engine&) = delete;

  // The answers of one request, for the language model of that number.
  void submit(size_t model, std::vector<Order> orders);
  // One that holds much memory while it lasts waits until those like it are over.
  enum class Turn : uint8_t { Shared, OneAtATime };
  void submit(Chore chore, Turn turn = Turn::Shared);

  // Returns once it has no work. Until it is given more, the caller may then use the models.
  void wait_until_idle();

  [[nodiscard]] size_t running() const { return running_; }
  // Whether the latest call of a model failed. A chore tells of its own.
  [[nodiscard]] bool is_failing() const { return is_failing_; }
  void note_call(bool failed) { is_failing_ = failed; }

 private:
  void work();
  bool step_line();
  // Gives each language model a call, and returns whether any made one.
  bool step_models();

  std::vector<std::unique_ptr<Scheduler>> schedulers_;
  std::function<void()> after_call_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::vector<std::pair<size_t, std::vector<Order>>> orders_;  // by request
  std::list<Chore> chores_;
  std::list<Chore> in_line_;  // the first of which a chore is running
  bool closing_ = false;
  bool is_idle_ = false;
  std::atomic<size_t> running_ = 0;
  std::atomic<bool> is_failing_ = false;
  std::thread thread_;
};

}  // namespace hexcast::server
