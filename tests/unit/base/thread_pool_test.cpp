#include "base/thread_pool.h"

#include <gtest/gtest.h>

#include <atomic>
#include <chrono>
#include <thread>
#include <vector>

#include "base/error.h"
#include "base/machine.h"

namespace hexcast {
namespace {

TEST(ThreadPool, CallsEachIndexOnceEvenWithMoreThreadsThanCores) {
  for (const int threads : {1, 2, 4 * available_threads()}) {
    ThreadPool pool(threads);
    ASSERT_EQ(pool.threads(), threads);
    std::vector<std::atomic<bool>> busy(threads);
    for (int loop = 0; loop < 3000; ++loop) {
      std::vector<int> calls(loop % 67);
      pool.for_each(std::ssize(calls), [&](int64_t index, int worker) {
        EXPECT_FALSE(busy.at(worker).exchange(true));
        ++calls.at(index);
        busy.at(worker) = false;
      });
      ASSERT_EQ(calls, std::vector(calls.size(), 1));
    }
  }
}

TEST(ThreadPool, WakesASleeperWhoTakesOverTheShareOfAStalledThread) {
  ThreadPool pool(2);
  std::this_thread::sleep_for(std::chrono::milliseconds(20));
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(30);
  std::atomic<int> done = 0;
  pool.for_each(10, [&](int64_t index, int) {
    while (index == 0 && done < 9 && std::chrono::steady_clock::now() < deadline) std::this_thread::yield();
    if (index == 0) {
      EXPECT_EQ(done, 9);
    }
    ++done;
  });
  EXPECT_EQ(done, 10);
}

TEST(ThreadPool, PassesOnAnExceptionAndGoesOn) {
  ThreadPool pool(3);
  for (int64_t failing = 0; failing < 30; ++failing) {
    const auto body = [&](int64_t index, int) {
      if (index >= failing) throw Error("cause", "remedy");
    };
    EXPECT_THROW(pool.for_each(30, body), Error);
    std::atomic<int> calls = 0;
    pool.for_each(30, [&](int64_t, int) { ++calls; });
    EXPECT_EQ(calls, 30);
  }
}

}  // namespace
}  // namespace hexcast
