#include "backend/cpu/memory.h"

#include <fmt/format.h>
#include <sys/mman.h>

#include "base/error.h"
#include "base/machine.h"

namespace hexcast::cpu {

Pages::Pages(int64_t bytes, Use use, std::string_view what) {
  if (bytes == 0) return;
  const auto size = static_cast<size_t>(bytes);
  void* start = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED) {
    throw Error(fmt::format("no room for {} MB of {}; this process may use {} MB", bytes / 1'000'000, what,
                            memory_limit() / 1'000'000),
                "use a shorter context or a smaller model");
  }
  data_.reset(static_cast<std::byte*>(start), [size](std::byte* pages) { munmap(pages, size); });
  // Huge pages fill and stream faster, but one touch would claim 2 MiB.
  madvise(start, size, use == Use::Whole ? MADV_HUGEPAGE : MADV_NOHUGEPAGE);
}

}  // namespace hexcast::cpu
