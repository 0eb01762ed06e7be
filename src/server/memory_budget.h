#pragma once

#include <atomic>
#include <cstddef>

namespace hexcast::server {

// What all requests together may hold: bodies that are being read, prompts, schemas, and answers that are not sent.
class MemoryBudget {
 public:
  static constexpr size_t kBytes = size_t{256} << 20;

  // One request's part, until it is destroyed. Any thread may use it, one at a time.
  class Claim {
   public:
    explicit Claim(MemoryBudget& budget) : budget_(budget) {}
    ~Claim() { budget_.used_ -= held_; }
    Claim(const Claim&) = delete;
    Claim& operator=(const Claim&) = delete;

    // An ApiError if there is not that much left. The first `exempt` bytes are always granted, so that large requests
    // cannot keep small ones out.
    void resize(size_t bytes, size_t exempt);

   private:
    MemoryBudget& budget_;
    size_t held_ = 0;
  };

 private:
  std::atomic<size_t> used_ = 0;
};

}  // namespace hexcast::server
