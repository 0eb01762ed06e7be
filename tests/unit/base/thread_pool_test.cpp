#include "base/thread_pool.h"

#include <gtest/gtest.h>
#include <sched.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <thread>
#include <vector>

#include "base/error.h"
#include "base/files.h"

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

TEST(AvailableThreads, FollowsTheAffinity) {
  std::thread([] {
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    ASSERT_EQ(sched_setaffinity(0, sizeof one, &one), 0);
    EXPECT_EQ(available_threads(), 1);
  }).join();
}

TEST(AvailableThreads, FindsTheTightestLimitOfEitherCgroupVersion) {
  const fs::path root = fs::path(testing::TempDir()) / ("hexcast-cgroups-" + std::to_string(getpid()));
  const auto put = [&](const char* name, std::string_view content) {
    fs::create_directories((root / name).parent_path());
    fs::remove(root / name);
    write_file(root / name, content);
  };
  EXPECT_EQ(container_cpu_limit(root), std::nullopt);

  put("proc/self/cgroup", "0::/pod/job\n");
  put("sys/fs/cgroup/pod/job/cpu.max", "max 100000\n");
  EXPECT_EQ(container_cpu_limit(root), std::nullopt);
  put("sys/fs/cgroup/pod/cpu.max", "250000 100000\n");
  put("sys/fs/cgroup/cpu.max", "800000 100000\n");
  EXPECT_EQ(container_cpu_limit(root), 3);

  put("proc/self/cgroup", "3:cpuset:/\n2:cpu,cpuacct:/docker/job\n");
  put("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us", "100000\n");
  put("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "-1\n");
  EXPECT_EQ(container_cpu_limit(root), std::nullopt);
  put("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "50000\n");
  EXPECT_EQ(container_cpu_limit(root), 1);
  fs::remove_all(root);
}

}  // namespace
}  // namespace hexcast
