#pragma once

#include <cstddef>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "text/jinja/value.h"

namespace hexcast::jinja {

// What namespace() makes: the one value that a template can change.
class Namespace final : public Object {
 public:
  [[nodiscard]] std::optional<Value> attribute(std::string_view name) override;
  void set(const std::string& name, Value value);
  void clear() { fields_.clear(); }

 private:
  std::map<std::string, Value, std::less<>> fields_;
  Held held_;
};

// The variable `loop`.
class Loop final : public Object {
 public:
  explicit Loop(Value sequence) : sequence_(std::move(sequence)) {}

  [[nodiscard]] std::optional<Value> attribute(std::string_view name) override;
  [[nodiscard]] int depth() const override { return sequence_.depth(); }
  void move_to(size_t index) { index_ = index; }

 private:
  Value sequence_;
  size_t index_ = 0;
};

}  // namespace hexcast::jinja
