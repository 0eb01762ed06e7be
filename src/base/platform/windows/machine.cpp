#include "base/machine.h"

#include <algorithm>
#include <bit>
#include <thread>

#include "base/platform.h"
#include "base/platform/windows/win32.h"

namespace hexcast {

// The Snapdragons that run Windows with an NPU have no little cores to leave out.
int available_threads() {
  DWORD_PTR allowed = 0;
  DWORD_PTR installed = 0;
  ::GetProcessAffinityMask(::GetCurrentProcess(), &allowed, &installed);
  return std::max(1, allowed != 0 ? std::popcount(allowed) : static_cast<int>(std::thread::hardware_concurrency()));
}

MemoryReuse::MemoryReuse() = default;
MemoryReuse::~MemoryReuse() = default;

int64_t memory_limit() {
  MEMORYSTATUSEX memory{.dwLength = sizeof memory};
  ::GlobalMemoryStatusEx(&memory);
  uint64_t limit = std::min(memory.ullTotalPhys, memory.ullAvailVirtual);
  JOBOBJECT_EXTENDED_LIMIT_INFORMATION job{};
  if (::QueryInformationJobObject(nullptr, JobObjectExtendedLimitInformation, &job, sizeof job, nullptr) != 0) {
    const DWORD flags = job.BasicLimitInformation.LimitFlags;
    if ((flags & JOB_OBJECT_LIMIT_PROCESS_MEMORY) != 0) limit = std::min<uint64_t>(limit, job.ProcessMemoryLimit);
    if ((flags & JOB_OBJECT_LIMIT_JOB_MEMORY) != 0) limit = std::min<uint64_t>(limit, job.JobMemoryLimit);
  }
  return static_cast<int64_t>(limit);
}

fs::path native::home_folder() { return path_from_utf8(get_variable("USERPROFILE").value_or("")); }

// Where huggingface_hub keeps its cache on Windows too.
fs::path native::default_cache_folder() { return "~/.cache"; }

}  // namespace hexcast
