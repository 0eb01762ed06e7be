#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <span>

// What this process may use of its machine. A `root` holds proc/ and sys/.
namespace hexcast {

// The cores that are worth a thread.
int available_threads();
// How many of `cores` have at least half the capacity of the largest. A little core would hold up every barrier.
int count_big_cores(const std::filesystem::path& root, std::span<const int> cores);
// The cores' worth of time, rounded up, that the control groups allow.
std::optional<int> container_cpu_limit(const std::filesystem::path& root);

// In bytes: the least of what is installed, what the control groups allow, and what is left of the address space.
int64_t memory_limit();
std::optional<int64_t> container_memory_limit(const std::filesystem::path& root);
// While one lives, large blocks of memory are kept when they are freed. Work that makes and drops many large matrices
// would otherwise spend a tenth of its time on fresh pages.
class MemoryReuse {
 public:
  MemoryReuse();
  ~MemoryReuse();
  MemoryReuse(const MemoryReuse&) = delete;
  MemoryReuse& operator=(const MemoryReuse&) = delete;
};

// An environment variable, or `fallback` if it is unset or empty. A leading ~/ is the home folder.
std::filesystem::path path_variable(const char* name, const std::filesystem::path& fallback);
// The user's folder for whatever can be made again.
std::filesystem::path cache_folder();

}  // namespace hexcast
