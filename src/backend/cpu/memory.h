#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string_view>
#include <vector>

namespace hexcast::cpu {

constexpr int64_t blocks_in(int64_t count, int64_t block) { return (count + block - 1) / block; }
constexpr int64_t round_up(int64_t count, int64_t block) { return blocks_in(count, block) * block; }

// Zeroed memory that costs nothing until it is touched.
class Pages {
 public:
  enum class Use : uint8_t { Whole, Gradual };

  Pages() = default;
  // `what` names the contents, for the Error if they do not fit.
  Pages(int64_t bytes, Use use, std::string_view what);

  [[nodiscard]] std::byte* data() const { return data_.get(); }

 private:
  std::shared_ptr<std::byte> data_;
};

// Working space that starts on a cache line and only grows, so that steady work allocates nothing.
template <class T>
class Scratch {
 public:
  // Growing loses the contents.
  T* reserve(int64_t count) {
    const auto needed = static_cast<size_t>(blocks_in(count * static_cast<int64_t>(sizeof(T)), sizeof(Line)));
    if (needed > lines_.size()) lines_ = std::vector<Line>(needed);
    return data();
  }
  [[nodiscard]] T* data() { return reinterpret_cast<T*>(lines_.data()); }
  [[nodiscard]] const T* data() const { return reinterpret_cast<const T*>(lines_.data()); }

 private:
  struct alignas(64) Line {
    std::byte first;
  };
  std::vector<Line> lines_;
};

}  // namespace hexcast::cpu
