#include "text/jinja/value.h"

#include <algorithm>
#include <array>
#include <unordered_map>

#include "text/utf8.h"

namespace hexcast::jinja {
namespace {

using Kind = Value::Kind;

constexpr size_t kOverheadBytes = 96;  // of a shared allocation

struct String {
  explicit String(std::string value)
      : held(kOverheadBytes + value.size()),
        text(std::move(value)),
        length(text.size() - static_cast<size_t>(std::ranges::count_if(text, text::is_continuation))) {}

  Held held;
  std::string text;
  size_t length;
};

struct Sequence {
  explicit Sequence(Values values) : held(kOverheadBytes + (values.size() * sizeof(Value))), items(std::move(values)) {}

  Held held;
  Values items;
};

struct Dict {
  explicit Dict(Entries given) : held((given.size() + 1) * (kOverheadBytes + sizeof(Entries::value_type))) {
    for (auto& [key, value] : given) {
      const size_t position = position_of(key);
      if (position == entries.size()) {
        if (key.is(Kind::String)) string_keys.emplace(key.string(), position);
        entries.emplace_back(std::move(key), Value());
      }
      entries[position].second = std::move(value);
    }
  }

  // entries.size() if there is no such key.
  [[nodiscard]] size_t position_of(const Value& key) const {
    if (key.is(Kind::List) || key.is(Kind::Dict)) fail("a {} cannot be a key", key.type_name());
    if (key.is(Kind::String)) {
      spend_bytes(key.string().size());
      const auto found = string_keys.find(key.string());
      return found == string_keys.end() ? entries.size() : found->second;
    }
    const auto found = std::ranges::find_if(entries, [&](const auto& entry) { return equal(entry.first, key); });
    return static_cast<size_t>(found - entries.begin());
  }

  Held held;
  Entries entries;
  std::unordered_map<std::string_view, size_t> string_keys;
};

class Function final : public Object {
 public:
  Function(std::function<Value(Arguments&)> body, int depth) : body_(std::move(body)), depth_(depth) {}

  [[nodiscard]] bool is_callable() const override { return true; }
  Value call(Arguments& arguments) override { return body_(arguments); }
  [[nodiscard]] int depth() const override { return depth_; }

 private:
  std::function<Value(Arguments&)> body_;
  int depth_;
};

}  // namespace

Value::Value(Kind kind, std::string text) : kind_(kind), shared_(std::make_shared<String>(std::move(text))) {}

Value::Value(Values items, Kind kind) : kind_(kind) {
  spend(items.size());
  for (const Value& item : items) contain(item.depth_);
  shared_ = std::make_shared<Sequence>(std::move(items));
}

Value::Value(Entries entries) : kind_(Kind::Dict) {
  for (const auto& [key, value] : entries) contain(std::max(key.depth_, value.depth_));
  shared_ = std::make_shared<Dict>(std::move(entries));
}

Value::Value(std::shared_ptr<Object> object) : kind_(Kind::Object) {
  contain(object->depth());
  shared_ = std::move(object);
}

// Printing, comparing and destroying all recurse, so depth is bounded where values are made.
void Value::contain(int inner_depth) {
  if (inner_depth >= kMaxValueDepth) {
    throw Fault(fmt::format("it nests values over {} deep", kMaxValueDepth), Fault::Kind::Limit);
  }
  depth_ = std::max(depth_, inner_depth + 1);
}

Value Value::markup(std::string_view text) {
  Value value(text);
  value.markup_ = true;
  return value;
}

Value Value::function(std::function<Value(Arguments&)> body, int depth) {
  return Value(std::make_shared<Function>(std::move(body), depth));
}

std::string_view Value::type_name() const {
  constexpr std::array kNames{"undefined value", "none", "boolean", "integer",   "float",    "string", "dict",
                              "object",          "list", "tuple",   "dict view", "generator"};
  return kNames.at(static_cast<size_t>(kind_));
}

bool Value::truthy() const {
  if (is(Kind::Undefined) || is(Kind::None)) return false;
  if (is(Kind::Object) || is(Kind::Generator)) return true;
  return is_number() ? number() != 0 : length() != 0;
}

void Value::require_defined() const {
  if (is(Kind::Undefined)) throw Fault(static_cast<const String*>(shared_.get())->text);
}

void Value::require(bool holds, std::string_view wanted) const {
  if (holds) return;
  require_defined();
  fail("expected {}, found {}", wanted, type_name());
}

int64_t Value::integer() const {
  require(is_integral(), "an integer");
  return std::get<int64_t>(data_);
}

double Value::number() const {
  require(is_number(), "a number");
  return is(Kind::Float) ? std::get<double>(data_) : static_cast<double>(integer());
}

const std::string& Value::string() const {
  require(is(Kind::String), "a string");
  return static_cast<const String*>(shared_.get())->text;
}

const Values& Value::items() const {
  require(is_sequence(), "a list");
  return static_cast<const Sequence*>(shared_.get())->items;
}

const Entries& Value::entries() const {
  require(is(Kind::Dict), "a dict");
  return static_cast<const Dict*>(shared_.get())->entries;
}

Object& Value::object() const {
  require(is(Kind::Object), "a function or namespace");
  return *static_cast<Object*>(shared_.get());
}

const Value* Value::find(const Value& key) const {
  const Entries& all = entries();
  const size_t position = static_cast<const Dict*>(shared_.get())->position_of(key);
  return position < all.size() ? &all[position].second : nullptr;
}

size_t Value::length() const {
  if (is(Kind::Undefined)) return 0;
  if (is(Kind::String)) return static_cast<const String*>(shared_.get())->length;
  if (is(Kind::Dict)) return entries().size();
  require(is_sequence() && !is(Kind::Generator), "something with a length");
  return items().size();
}

Value Value::iterated() const {
  if (is_sequence()) return *this;
  require(is(Kind::Undefined) || is(Kind::String) || is(Kind::Dict), "something to loop over");
  Values visited;
  if (is(Kind::String)) {
    text::for_each_character(string(), [&](char32_t, std::string_view character) { visited.emplace_back(character); });
  } else if (is(Kind::Dict)) {
    for (const auto& entry : entries()) visited.push_back(entry.first);
  }
  return {std::move(visited)};
}

bool equal(const Value& left, const Value& right) {
  spend();
  if (left.is_integral() && right.is_integral()) return left.integer() == right.integer();
  if (left.is_number() && right.is_number()) return left.number() == right.number();
  if (left.kind() != right.kind()) return false;
  if (left.is(Kind::Undefined) || left.identity() == right.identity()) return true;
  if (left.is(Kind::Object) || left.is(Kind::Generator) || left.length() != right.length()) return false;
  if (left.is(Kind::String)) {
    spend_bytes(left.string().size());
    return left.string() == right.string();
  }
  if (left.is_sequence()) return std::ranges::equal(left.items(), right.items(), equal);
  return std::ranges::all_of(left.entries(), [&](const auto& entry) {
    const Value* other = right.find(entry.first);
    return other != nullptr && equal(entry.second, *other);
  });
}

bool less(const Value& left, const Value& right) {
  spend();
  if (left.is_integral() && right.is_integral()) return left.integer() < right.integer();
  if (left.is_number() && right.is_number()) return left.number() < right.number();
  if (left.is(Kind::String) && right.is(Kind::String)) {
    spend_bytes(std::min(left.string().size(), right.string().size()));
    return left.string() < right.string();
  }
  if (left.is_list_or_tuple() && left.kind() == right.kind()) {
    const auto [first, second] = std::ranges::mismatch(left.items(), right.items(), equal);
    return second != right.items().end() && (first == left.items().end() || less(*first, *second));
  }
  left.require_defined();
  right.require_defined();
  fail("cannot order {} and {}", left.type_name(), right.type_name());
}

std::optional<Value> Arguments::take_if_given(std::string_view name) {
  if (has_positional()) return std::move(positional_[next_++]);
  return take_if_named(name);
}

std::optional<Value> Arguments::take_if_named(std::string_view name) {
  spend(named_.size());
  const auto found = std::ranges::find(named_, name, &decltype(named_)::value_type::first);
  if (found == named_.end()) return std::nullopt;
  Value value = std::move(found->second);
  named_.erase(found);
  return value;
}

Value Arguments::take(std::string_view name) {
  if (auto value = take_if_given(name)) return std::move(*value);
  fail("the argument '{}' is missing", name);
}

Values Arguments::take_positional() {
  Values rest;
  while (has_positional()) rest.push_back(std::move(positional_[next_++]));
  return rest;
}

Entries Arguments::take_named() {
  Entries rest(named_.begin(), named_.end());
  named_.clear();
  return rest;
}

void Arguments::finish() const {
  if (has_positional()) fail("a call has too many arguments");
  if (!named_.empty()) fail("the argument '{}' is not expected", named_.front().first);
}

}  // namespace hexcast::jinja
