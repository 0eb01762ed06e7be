#pragma once

#include <cstddef>
#include <functional>
#include <map>
#include <memory>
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
  using Recursion = std::function<Value(const Value& items)>;

  // `level` counts the calls of a recursive loop, from 1. Other loops have no `recursion`.
  Loop(Value sequence, int level, Recursion recursion)
      : sequence_(std::move(sequence)), level_(level), recursion_(std::move(recursion)) {}

  [[nodiscard]] std::optional<Value> attribute(std::string_view name) override;
  [[nodiscard]] int depth() const override { return sequence_.depth(); }
  [[nodiscard]] bool is_callable() const override { return true; }
  Value call(Arguments& arguments) override;
  void move_to(size_t index) { index_ = index; }

 private:
  Value sequence_;
  int level_;
  Recursion recursion_;
  size_t index_ = 0;
  // What loop.changed last saw, as text: the values themselves could hold this loop.
  std::shared_ptr<Value> last_seen_ = std::make_shared<Value>();
};

// What cycler() makes.
class Cycler final : public Object {
 public:
  explicit Cycler(Values items);

  [[nodiscard]] std::optional<Value> attribute(std::string_view name) override;
  [[nodiscard]] int depth() const override { return items_.depth(); }

 private:
  Value items_;
  std::shared_ptr<size_t> position_ = std::make_shared<size_t>();
};

}  // namespace hexcast::jinja
