#pragma once

#include <cstdint>
#include <memory>

namespace hexcast {

// The calling thread and `threads - 1` others. One caller at a time; loops do not nest.
class ThreadPool {
 public:
  explicit ThreadPool(int threads);
  ~ThreadPool();
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;

  [[nodiscard]] int threads() const;

  // Calls body(index, worker) for each index below `count`, with worker below threads(), and waits for all.
  // An exception from the body is thrown here.
  template <class Body>
  void for_each(int64_t count, const Body& body) {
    run(count, &body,
        [](const void* erased, int64_t index, int worker) { (*static_cast<const Body*>(erased))(index, worker); });
  }

 private:
  void run(int64_t count, const void* body, void (*call)(const void*, int64_t, int));

  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace hexcast
