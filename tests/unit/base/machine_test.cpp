#include "base/machine.h"

#include <fmt/format.h>
#include <gtest/gtest.h>
#include <sched.h>

#include <array>
#include <thread>

#include "base/files.h"
#include "base/process.h"

namespace hexcast {
namespace {

TEST(AvailableThreads, FollowsTheAffinity) {
  std::thread([] {
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    ASSERT_EQ(sched_setaffinity(0, sizeof one, &one), 0);
    EXPECT_EQ(available_threads(), 1);
  }).join();
}

class Machine : public testing::Test {
 protected:
  void put(const fs::path& name, std::string_view content) const {
    fs::create_directories((root / name).parent_path());
    fs::remove(root / name);
    write_file(root / name, content);
  }

  TemporaryFolder folder;
  fs::path root = folder.path();
};

TEST_F(Machine, FindsTheTightestCpuLimitOfEitherCgroupVersion) {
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
}

TEST_F(Machine, FindsTheMemoryLimitOfEitherCgroupVersion) {
  put("proc/self/cgroup", "0::/pod/job\n");
  put("sys/fs/cgroup/pod/job/memory.max", "max\n");
  EXPECT_EQ(container_memory_limit(root), std::nullopt);
  put("sys/fs/cgroup/pod/memory.max", "8000000000\n");
  EXPECT_EQ(container_memory_limit(root), 8'000'000'000);
  put("proc/self/cgroup", "4:memory:/job\n");
  put("sys/fs/cgroup/memory/memory.limit_in_bytes", "9223372036854771712\n");
  put("sys/fs/cgroup/memory/job/memory.limit_in_bytes", "1000\n");
  EXPECT_EQ(container_memory_limit(root), 1000);
}

TEST_F(Machine, LeavesOutLittleCoresUnlessThereAreNoOthers) {
  const std::array cores{0, 1, 2, 3};
  EXPECT_EQ(count_big_cores(root, cores), 4);
  for (const int core : cores) {
    put(fmt::format("sys/devices/system/cpu/cpu{}/cpu_capacity", core), std::array{"280", "280", "855", "1024"}[core]);
  }
  EXPECT_EQ(count_big_cores(root, cores), 2);
  EXPECT_EQ(count_big_cores(root, std::span(cores).first(2)), 2);
  EXPECT_EQ(count_big_cores(root, std::span(cores).first(3)), 1);
}

}  // namespace
}  // namespace hexcast
