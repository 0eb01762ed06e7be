#pragma once

#include <fmt/core.h>

#include <cstdint>
#include <stdexcept>
#include <string>
#include <utility>

namespace hexcast::jinja {

// Why a template cannot be parsed or rendered. ChatTemplate turns it into an Error.
struct Fault : std::runtime_error {
  enum class Kind : uint8_t { Mistake, Limit, Raised };

  explicit Fault(const std::string& message, Kind fault_kind = Kind::Mistake, int fault_line = 0)
      : std::runtime_error(message), kind(fault_kind), line(fault_line) {}

  Kind kind;
  int line;  // 0 until the statement is known
};

template <class... Values>
[[noreturn]] void fail(fmt::format_string<Values...> format, Values&&... values) {
  throw Fault(fmt::format(format, std::forward<Values>(values)...));
}

template <class... Values>
[[noreturn]] void fail_at(int line, fmt::format_string<Values...> format, Values&&... values) {
  throw Fault(fmt::format(format, std::forward<Values>(values)...), Fault::Kind::Mistake, line);
}

}  // namespace hexcast::jinja
