#include "base/thread_pool.h"

#include <fmt/format.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <exception>
#include <mutex>
#include <system_error>
#include <thread>
#include <utility>
#include <vector>

#include "base/error.h"

namespace hexcast {
namespace {

constexpr size_t kCacheLine = 64;

void relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

// Waits for a condition on atomics: by spinning, then by offering the core to others, then asleep.
class Signal {
 public:
  template <class Ready>
  void await(const Ready& ready) {
    using Clock = std::chrono::steady_clock;
    constexpr std::chrono::microseconds kSpin{20};
    constexpr std::chrono::microseconds kStayAwake{500};
    if (ready()) return;
    const Clock::time_point start = Clock::now();
    for (Clock::duration waited{}; waited < kStayAwake; waited = Clock::now() - start) {
      for (int i = 0; i < 16; ++i) {
        if (ready()) return;
        relax();
      }
      if (waited > kSpin) std::this_thread::yield();
    }
    std::unique_lock lock(mutex_);
    ++sleepers_;
    wake_.wait(lock, ready);
    --sleepers_;
  }

  void notify() {
    if (sleepers_ == 0) return;
    const std::scoped_lock lock(mutex_);
    wake_.notify_all();
  }

 private:
  std::atomic<int> sleepers_ = 0;
  std::mutex mutex_;
  std::condition_variable wake_;
};

// Each worker starts on a run of neighbouring indices, which keeps its reads in order, and then helps the others.
struct alignas(kCacheLine) Share {
  std::atomic<int64_t> next = 0;
  int64_t end = 0;
};

}  // namespace

// A loop waits only for the workers that joined it, so one that has lost its core delays nobody.
struct ThreadPool::State {
  explicit State(int threads) : shares(static_cast<size_t>(threads)) {}
  State(const State&) = delete;
  State& operator=(const State&) = delete;

  ~State() {
    stopping = true;
    opened.notify();
    for (std::thread& worker : workers) worker.join();
  }

  void work(int worker) {
    try {
      for (size_t i = 0; i < shares.size(); ++i) {
        Share& share = shares[(static_cast<size_t>(worker) + i) % shares.size()];
        for (int64_t index = share.next++; index < share.end; index = share.next++) call(body, index, worker);
      }
    } catch (...) {
      if (!failed.exchange(true)) failure = std::current_exception();
      for (Share& share : shares) share.next = share.end;
    }
  }

  void serve(int worker) {
    for (uint64_t last = 0;;) {
      uint64_t loop = 0;
      opened.await([&] {
        loop = open_loop;
        return loop > last || stopping;
      });
      if (stopping) return;
      last = loop;
      ++joined;
      if (open_loop == loop) work(worker);
      if (--joined == 0) emptied.notify();
    }
  }

  std::atomic<uint64_t> open_loop = 0;  // the number of the loop that may be joined, or 0
  std::atomic<int> joined = 0;
  std::atomic<bool> stopping = false;
  std::atomic<bool> failed = false;
  uint64_t loops = 0;
  const void* body = nullptr;
  void (*call)(const void*, int64_t, int) = nullptr;
  std::vector<Share> shares;
  std::exception_ptr failure;
  Signal opened;
  Signal emptied;
  std::vector<std::thread> workers;
};

ThreadPool::ThreadPool(int threads) : state_(std::make_unique<State>(std::max(threads, 1))) {
  try {
    for (int worker = 1; worker < threads; ++worker) state_->workers.emplace_back(&State::serve, state_.get(), worker);
  } catch (const std::system_error& error) {
    throw Error(fmt::format("cannot start {} threads: {}", threads, error.what()), "ask for fewer threads");
  }
}

ThreadPool::~ThreadPool() = default;

int ThreadPool::threads() const { return static_cast<int>(state_->shares.size()); }

void ThreadPool::run(int64_t count, const void* body, void (*call)(const void*, int64_t, int)) {
  State& state = *state_;
  if (count <= 1 || state.workers.empty()) {
    for (int64_t index = 0; index < count; ++index) call(body, index, 0);
    return;
  }
  int64_t dealt = 0;
  int64_t shares_left = threads();
  for (Share& share : state.shares) {
    share.next.store(dealt, std::memory_order_relaxed);
    dealt += (count - dealt) / shares_left--;
    share.end = dealt;
  }
  state.body = body;
  state.call = call;
  state.open_loop = ++state.loops;
  state.opened.notify();
  state.work(0);
  state.open_loop = 0;
  state.emptied.await([&] { return state.joined == 0; });
  if (state.failed) {
    state.failed = false;
    std::rethrow_exception(std::exchange(state.failure, nullptr));
  }
}

}  // namespace hexcast
