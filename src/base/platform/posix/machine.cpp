#include "base/machine.h"

#include <fmt/format.h>
#include <malloc.h>
#include <pwd.h>
#include <sched.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <fstream>
#include <string>
#include <thread>
#include <vector>

#include "base/platform.h"
#include "base/platform/posix/posix.h"

namespace hexcast {
namespace {

// A group without a limit says "max" (version 2) or -1 (version 1).
std::optional<int> cpu_limit_of(const fs::path& group) {
  double quota = 0;
  double period = 0;
  if (!(std::ifstream(group / "cpu.max") >> quota >> period)) {
    std::ifstream(group / "cpu.cfs_quota_us") >> quota;
    std::ifstream(group / "cpu.cfs_period_us") >> period;
  }
  if (quota <= 0 || period <= 0) return std::nullopt;
  return static_cast<int>(std::min<double>(std::ceil(quota / period), CPU_SETSIZE));
}

std::optional<int64_t> memory_limit_of(const fs::path& group) {
  int64_t bytes = 0;
  if (!(std::ifstream(group / "memory.max") >> bytes)) std::ifstream(group / "memory.limit_in_bytes") >> bytes;
  return bytes > 0 ? std::optional(bytes) : std::nullopt;
}

// Over this process's groups and all their parents.
template <class Limit>
std::optional<Limit> tightest(const fs::path& root, std::string_view controller,
                              std::optional<Limit> (*limit_of)(const fs::path&)) {
  std::optional<Limit> least;
  std::ifstream memberships(root / "proc/self/cgroup");
  for (std::string id, controllers, path; std::getline(memberships, id, ':') &&
                                          std::getline(memberships, controllers, ':') &&
                                          std::getline(memberships, path);) {
    const bool listed = fmt::format(",{},", controllers).find(fmt::format(",{},", controller)) != std::string::npos;
    if (!controllers.empty() && !listed) continue;
    const fs::path mount = root / "sys/fs/cgroup" / controllers;
    for (fs::path group = fs::path(path).relative_path();; group = group.parent_path()) {
      if (const auto limit = limit_of(mount / group)) least = std::min(*limit, least.value_or(*limit));
      if (group.empty()) break;
    }
  }
  return least;
}

std::vector<int> allowed_cores() {
  cpu_set_t allowed;
  const bool known = sched_getaffinity(0, sizeof allowed, &allowed) == 0;
  const int count = known ? CPU_SETSIZE : static_cast<int>(std::thread::hardware_concurrency());
  std::vector<int> cores;
  for (int core = 0; core < count; ++core) {
    if (!known || CPU_ISSET(core, &allowed)) cores.push_back(core);
  }
  return cores;
}

}  // namespace

int count_big_cores(const fs::path& root, std::span<const int> cores) {
  std::vector<int> capacities;
  int largest = 0;
  for (const int core : cores) {
    std::ifstream(root / fmt::format("sys/devices/system/cpu/cpu{}/cpu_capacity", core)) >> capacities.emplace_back();
    largest = std::max(largest, capacities.back());
  }
  return static_cast<int>(std::ranges::count_if(capacities, [&](int capacity) { return 2 * capacity >= largest; }));
}

std::optional<int> container_cpu_limit(const fs::path& root) { return tightest(root, "cpu", cpu_limit_of); }

int available_threads() {
  const int cores = count_big_cores("/", allowed_cores());
  return std::max(1, std::min(cores, container_cpu_limit("/").value_or(cores)));
}

std::optional<int64_t> container_memory_limit(const fs::path& root) {
  return tightest(root, "memory", memory_limit_of);
}

#ifdef __GLIBC__
MemoryReuse::MemoryReuse() {
  mallopt(M_MMAP_MAX, 0);
  mallopt(M_TRIM_THRESHOLD, INT32_MAX);
}

// glibc no longer adapts its thresholds once one has been set, so they get middling values.
MemoryReuse::~MemoryReuse() {
  mallopt(M_MMAP_MAX, 65536);
  mallopt(M_MMAP_THRESHOLD, 4 << 20);
  mallopt(M_TRIM_THRESHOLD, 8 << 20);
  malloc_trim(0);
}
#else
MemoryReuse::MemoryReuse() = default;
MemoryReuse::~MemoryReuse() = default;
#endif

int64_t memory_limit() {
  const int64_t installed = int64_t{sysconf(_SC_PHYS_PAGES)} * sysconf(_SC_PAGESIZE);
  rlimit addresses{RLIM_INFINITY, RLIM_INFINITY};
  getrlimit(RLIMIT_AS, &addresses);
  const int64_t allowed = std::min(installed, container_memory_limit("/").value_or(installed));
  uint64_t mapped_pages = 0;
  std::ifstream("/proc/self/statm") >> mapped_pages;
  const uint64_t mapped = std::min<uint64_t>(mapped_pages * sysconf(_SC_PAGESIZE), addresses.rlim_cur);
  return static_cast<int64_t>(std::min<uint64_t>(allowed, addresses.rlim_cur - mapped));
}

fs::path native::home_folder() {
  if (const char* home = std::getenv("HOME"); home != nullptr && *home != '\0') return home;
  const passwd* user = getpwuid(getuid());
  return user != nullptr ? user->pw_dir : "";
}

// On Android neither an app nor the shell can write to its home folder.
fs::path native::default_cache_folder() { return kHostSystem == HostSystem::Android ? temporary_root() : "~/.cache"; }

}  // namespace hexcast
