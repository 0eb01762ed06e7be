#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace hexcast::jinja {

inline constexpr size_t kMaxSteps = 20'000'000;
inline constexpr size_t kMaxTextBytes = size_t{64} << 20;  // of the output, and of any one string
inline constexpr size_t kMaxHeldBytes = size_t{256} << 20;

// The time and memory of one rendering. While it lives, all that its thread does with values counts against it, so no
// operation can be left out by accident. It must outlive those values.
class Budget {
 public:
  Budget();
  ~Budget();
  Budget(const Budget&) = delete;
  Budget& operator=(const Budget&) = delete;

 private:
  friend void spend(size_t steps);
  friend class Held;

  Budget* outer_;
  size_t steps_ = 0;
  size_t held_ = 0;
};

void spend(size_t steps = 1);
// For copying or comparing in bulk.
inline void spend_bytes(size_t bytes) { spend(1 + (bytes / 128)); }

// Memory that counts against the budget until this is destroyed.
class Held {
 public:
  explicit Held(size_t bytes = 0);
  ~Held();
  Held(const Held&) = delete;
  Held& operator=(const Held&) = delete;

  void add(size_t bytes);

 private:
  Budget* budget_;
  size_t bytes_ = 0;
};

// A string that grows within the budget.
class TextBuilder {
 public:
  TextBuilder& operator+=(std::string_view part);
  void append(char32_t code);
  void repeat(std::string_view part, size_t times);
  std::string take() { return std::move(text_); }

 private:
  std::string text_;
  Held held_;
};

}  // namespace hexcast::jinja
