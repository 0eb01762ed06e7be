#include <atomic>
#include <cstdlib>
#include <latch>
#include <new>

#include "backend/cpu/decoder/cpu_decoder.h"
#include "cpu/random_model.h"
#include "runtime/decoder/generate.h"

namespace {

std::atomic<int64_t> allocations = 0;

}  // namespace

#ifdef __SANITIZE_ADDRESS__
// NOLINTNEXTLINE(bugprone-reserved-identifier,readability-identifier-naming)
extern "C" [[gnu::visibility("default")]] void __sanitizer_malloc_hook(const volatile void* /*memory*/,
                                                                       size_t /*bytes*/) {
  ++allocations;
}
#else
[[gnu::noinline]] void* operator new(size_t bytes) {
  ++allocations;
  return std::malloc(bytes);
}
[[gnu::noinline]] void* operator new(size_t bytes, std::align_val_t alignment) {
  ++allocations;
  return std::aligned_alloc(static_cast<size_t>(alignment), bytes);
}
[[gnu::noinline]] void operator delete(void* memory) noexcept { std::free(memory); }
[[gnu::noinline]] void operator delete(void* memory, size_t /*bytes*/) noexcept { std::free(memory); }
#endif

namespace hexcast {
namespace {

TEST(Generate, AllocatesNothingPerToken) {
  constexpr int32_t kCells = 300;
  for (const int32_t window : {0, 5}) {
    const Graph graph = cpu::make_graph({.layers = 3, .window = window, .taps = window == 0 ? 3 : 0});
    ThreadPool threads(2);
    // AddressSanitizer allocates when a thread starts, which may be long after its creation.
    std::latch started(2);
    threads.for_each(2, [&](int64_t /*index*/, int /*worker*/) { started.arrive_and_wait(); });
    Session session(graph, cpu::make_decoder(graph, threads, {cpu::Arithmetic::Quick, kCells}), kCells, {});
    // The widest call sizes the buffers.
    session.feed({cpu::random_tokens(8, 1), 8});
    session.feed({Tokens{1}});
    const Request request{.prompt = cpu::random_tokens(5, 2), .drafter = recycling_drafter(DraftCost::linear(7, 0))};
    std::vector<int64_t> counts;
    counts.reserve(kCells);
    const int64_t at_start = allocations;
    const Answer answer = generate(session, request, [&](int32_t /*token*/) { counts.push_back(allocations); });
    ASSERT_GT(answer.drafted, 0);
    ASSERT_GT(counts.size(), 290);
    EXPECT_GT(counts[1], at_start);
    EXPECT_EQ(counts.back(), counts[1]);
  }
}

}  // namespace
}  // namespace hexcast
