#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "text/jinja/budget.h"
#include "text/jinja/fault.h"

namespace hexcast::jinja {

class Arguments;
class Object;
class Value;
using Values = std::vector<Value>;
using Entries = std::vector<std::pair<Value, Value>>;

inline constexpr int kMaxValueDepth = 160;  // above JSON's own limit

// A Python value. All but objects are immutable, as in transformers' sandbox, so copies share their contents.
class Value {
 public:
  // The sequences come last. A View is what dict.items() gives; a Generator is what filters such as map give.
  enum class Kind : uint8_t { Undefined, None, Bool, Int, Float, String, Dict, Object, List, Tuple, View, Generator };

  Value() = default;  // None
  Value(bool value) : kind_(Kind::Bool), data_(int64_t{value}) {}
  Value(int64_t value) : kind_(Kind::Int), data_(value) {}
  Value(int value) : Value(int64_t{value}) {}
  Value(size_t value) : Value(static_cast<int64_t>(value)) {}
  Value(double value) : kind_(Kind::Float), data_(value) {}
  Value(std::string text) : Value(Kind::String, std::move(text)) {}
  Value(std::string_view text) : Value(std::string(text)) {}
  Value(const char* text) : Value(std::string(text)) {}
  Value(Values items, Kind kind = Kind::List);
  explicit Value(Entries entries);
  explicit Value(std::shared_ptr<Object> object);

  // `reason` is the message of the fault that using it causes.
  static Value undefined(std::string reason) { return {Kind::Undefined, std::move(reason)}; }
  // A string marked as safe HTML: whatever is added to it gets escaped.
  static Value markup(std::string_view text);
  static Value function(std::function<Value(Arguments&)> body, int depth = 0);

  [[nodiscard]] Kind kind() const { return kind_; }
  [[nodiscard]] bool is(Kind kind) const { return kind_ == kind; }
  [[nodiscard]] bool is_integral() const { return is(Kind::Int) || is(Kind::Bool); }
  [[nodiscard]] bool is_number() const { return is_integral() || is(Kind::Float); }
  [[nodiscard]] bool is_list_or_tuple() const { return is(Kind::List) || is(Kind::Tuple); }
  [[nodiscard]] bool is_sequence() const { return kind_ >= Kind::List; }
  [[nodiscard]] bool is_markup() const { return markup_; }
  [[nodiscard]] std::string_view type_name() const;
  [[nodiscard]] bool truthy() const;
  [[nodiscard]] int depth() const { return depth_; }
  // Equal for copies of one string, container or object; null for the other kinds.
  [[nodiscard]] const void* identity() const { return shared_.get(); }

  // Each is a Fault on a value of another kind.
  [[nodiscard]] int64_t integer() const;
  [[nodiscard]] double number() const;
  [[nodiscard]] const std::string& string() const;
  [[nodiscard]] const Values& items() const;
  [[nodiscard]] const Entries& entries() const;
  [[nodiscard]] Object& object() const;
  [[nodiscard]] const Value* find(const Value& key) const;
  [[nodiscard]] size_t length() const;  // of a string, in characters

  // A sequence of what a loop over this value visits.
  [[nodiscard]] Value iterated() const;
  void require_defined() const;

 private:
  Value(Kind kind, std::string text);
  void require(bool holds, std::string_view wanted) const;
  void contain(int inner_depth);

  Kind kind_ = Kind::None;
  bool markup_ = false;
  int depth_ = 0;
  std::variant<int64_t, double> data_;
  std::shared_ptr<void> shared_;
};

// Python's == and <.
bool equal(const Value& left, const Value& right);
bool less(const Value& left, const Value& right);

// A call's arguments. The callee takes its parameters in order, and the caller then checks that none is left.
class Arguments {
 public:
  void add(Value value) { positional_.push_back(std::move(value)); }
  void add(std::string_view name, Value value) {
    spend(name.size());
    named_.emplace_back(name, std::move(value));
  }

  std::optional<Value> take_if_given(std::string_view name);
  std::optional<Value> take_if_named(std::string_view name);
  Value take(std::string_view name);
  Value take(std::string_view name, const Value& fallback) { return take_if_given(name).value_or(fallback); }
  Values take_positional();
  Entries take_named();
  [[nodiscard]] bool has_positional() const { return next_ < positional_.size(); }
  void finish() const;

 private:
  Values positional_;
  size_t next_ = 0;
  std::vector<std::pair<std::string, Value>> named_;
};

// A function, macro, namespace or loop.
class Object {
 public:
  Object() = default;
  virtual ~Object() = default;
  Object(const Object&) = delete;
  Object& operator=(const Object&) = delete;

  [[nodiscard]] virtual std::optional<Value> attribute(std::string_view /*name*/) { return std::nullopt; }
  [[nodiscard]] virtual bool is_callable() const { return false; }
  virtual Value call(Arguments& /*arguments*/) { fail("this object cannot be called"); }
  // How deep the values that it keeps alive are nested.
  [[nodiscard]] virtual int depth() const { return 0; }

 private:
  Held held_{256};
};

}  // namespace hexcast::jinja
