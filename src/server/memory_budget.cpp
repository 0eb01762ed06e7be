#include "server/memory_budget.h"

#include <fmt/format.h>

#include <algorithm>

#include "server/api_error.h"

namespace hexcast::server {

void MemoryBudget::Claim::resize(size_t bytes, size_t exempt) {
  const size_t wanted = bytes - std::min(bytes, exempt);
  if (wanted > kBytes) {
    throw ApiError(
        ApiError::kBadRequest,
        fmt::format("the response could take {} MiB of memory, and all may take {}", bytes >> 20, kBytes >> 20),
        "stream it, or lower 'n', 'max_tokens' or the number of logprobs", "request_too_large");
  }
  size_t used = budget_.used_;
  do {
    if (used - held_ + wanted > kBytes) {
      throw ApiError(ApiError::kTooMany, "other large requests hold the memory that this one needs",
                     "try again shortly", "rate_limit_exceeded");
    }
  } while (!budget_.used_.compare_exchange_weak(used, used - held_ + wanted));
  held_ = wanted;
}

}  // namespace hexcast::server
