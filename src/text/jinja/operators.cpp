#include "text/jinja/operators.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "text/jinja/builtins.h"
#include "text/jinja/printing.h"
#include "text/jinja/strings.h"

namespace hexcast::jinja {
namespace {

using Kind = Value::Kind;

bool both_integral(const Value& left, const Value& right) { return left.is_integral() && right.is_integral(); }

void check_overflow(bool overflowed) {
  if (overflowed) fail("an integer does not fit in 64 bits");
}

Value concatenate(const Value& left, const Value& right) {
  TextBuilder out;
  print(out, left);
  print(out, right);
  return out.take();
}

Value add(const Value& left, const Value& right) {
  if (left.is(Kind::String) && right.is(Kind::String)) {
    if (!left.is_markup() && !right.is_markup()) return concatenate(left, right);
    const auto safe = [](const Value& part) { return part.is_markup() ? part : Value(escape_html(part.string())); };
    return Value::markup(concatenate(safe(left), safe(right)).string());
  }
  if (left.is_list_or_tuple() && left.kind() == right.kind()) {
    Values items = left.items();
    items.insert(items.end(), right.items().begin(), right.items().end());
    return {std::move(items), left.kind()};
  }
  left.require_defined();
  right.require_defined();
  if (!left.is_number() || !right.is_number()) fail("cannot add {} and {}", left.type_name(), right.type_name());
  if (!both_integral(left, right)) return left.number() + right.number();
  int64_t sum = 0;
  check_overflow(__builtin_add_overflow(left.integer(), right.integer(), &sum));
  return sum;
}

Value subtract(const Value& left, const Value& right) {
  if (!both_integral(left, right)) return left.number() - right.number();
  int64_t difference = 0;
  check_overflow(__builtin_sub_overflow(left.integer(), right.integer(), &difference));
  return difference;
}

Value repeat(const Value& sequence, int64_t count) {
  const size_t times = sequence.length() == 0 || count < 0 ? 0 : static_cast<size_t>(count);
  if (sequence.is(Kind::String)) {
    TextBuilder out;
    out.repeat(sequence.string(), times);
    return out.take();
  }
  const Held room(std::min(times, kMaxHeldBytes) * sequence.length() * sizeof(Value));
  Values items;
  items.reserve(times * sequence.length());
  for (size_t i = 0; i < times; ++i) items.insert(items.end(), sequence.items().begin(), sequence.items().end());
  return {std::move(items), sequence.kind()};
}

Value multiply(const Value& left, const Value& right) {
  if (left.is(Kind::String) || left.is_list_or_tuple()) return repeat(left, right.integer());
  if (right.is(Kind::String) || right.is_list_or_tuple()) return repeat(right, left.integer());
  if (!both_integral(left, right)) return left.number() * right.number();
  int64_t product = 0;
  check_overflow(__builtin_mul_overflow(left.integer(), right.integer(), &product));
  return product;
}

Value divide(const Value& left, const Value& right) {
  if (right.number() == 0) fail("division by zero");
  return left.number() / right.number();
}

// The result has the sign of the divisor.
Value modulo(const Value& left, const Value& right) {
  if (left.is(Kind::String)) return format_percent(left.string(), right);
  if (right.number() == 0) fail("division by zero");
  const auto adjust = [](auto rest, auto divisor) {
    return rest != 0 && (rest < 0) != (divisor < 0) ? rest + divisor : rest;
  };
  if (!both_integral(left, right)) {
    return std::copysign(adjust(std::fmod(left.number(), right.number()), right.number()), right.number());
  }
  return right.integer() == -1 ? 0 : adjust(left.integer() % right.integer(), right.integer());
}

Value floor_divide(const Value& left, const Value& right) {
  const Value exact = subtract(left, modulo(left, right));
  if (exact.is(Kind::Float)) return std::round(exact.number() / right.number());
  return right.integer() == -1 ? subtract(0, exact) : Value(exact.integer() / right.integer());
}

Value power(const Value& left, const Value& right) {
  if (left.number() == 0 && right.number() < 0) fail("division by zero");
  if (!both_integral(left, right) || right.integer() < 0) return std::pow(left.number(), right.number());
  Value result = 1;
  Value square = left;
  for (int64_t exponent = right.integer(); exponent > 0; exponent /= 2) {
    if (exponent % 2 == 1) result = multiply(result, square);
    if (exponent > 1) square = multiply(square, square);
  }
  return result;
}

bool is_in(const Value& item, const Value& container) {
  if (container.is(Kind::String)) return search(container.string(), item.string()) != kNotFound;
  if (container.is(Kind::Dict)) return container.find(item) != nullptr;
  const Value members = container.iterated();
  return std::ranges::any_of(members.items(), [&](const Value& member) { return equal(member, item); });
}

Value characters(const Value& string, size_t first, size_t count) {
  const size_t begin = offset_of_character(string, first);
  return std::string_view(string.string()).substr(begin, offset_of_character(string, first + count) - begin);
}

std::optional<Value> find_item(const Value& container, const Value& key) {
  if (container.is(Kind::Dict) && !key.is(Kind::List) && !key.is(Kind::Dict)) {
    if (const Value* item = container.find(key)) return *item;
  }
  if (!key.is_integral() || !(container.is(Kind::String) || container.is_list_or_tuple())) return std::nullopt;
  const auto length = static_cast<int64_t>(container.length());
  if (key.integer() < -length || key.integer() >= length) return std::nullopt;
  const auto index = static_cast<size_t>(key.integer() < 0 ? key.integer() + length : key.integer());
  return container.is(Kind::String) ? characters(container, index, 1) : container.items()[index];
}

std::optional<Value> find_attribute(const Value& container, const Value& name) {
  if (!name.is(Kind::String)) return std::nullopt;
  spend_bytes(name.string().size());
  return container.is(Kind::Object) ? container.object().attribute(name.string())
                                    : find_method(container, name.string());
}

Value missing(const Value& container, const Value& key) {
  container.require_defined();
  const bool printable = key.is(Kind::String) || key.is_number();
  return Value::undefined(fmt::format("this {} has no '{:.80}'", container.type_name(),
                                      printable ? to_string(key).string() : key.type_name()));
}

}  // namespace

Operator find_operator(std::string_view symbol) {
  using Operand = const Value&;
  static const std::map<std::string_view, Operator> kBySymbol{
      {"+", add},
      {"-", subtract},
      {"*", multiply},
      {"/", divide},
      {"//", floor_divide},
      {"%", modulo},
      {"**", power},
      {"~", concatenate},
      {"==", [](Operand left, Operand right) -> Value { return equal(left, right); }},
      {"!=", [](Operand left, Operand right) -> Value { return !equal(left, right); }},
      {"<", [](Operand left, Operand right) -> Value { return less(left, right); }},
      {">", [](Operand left, Operand right) -> Value { return less(right, left); }},
      {"<=", [](Operand left, Operand right) -> Value { return less(left, right) || equal(left, right); }},
      {">=", [](Operand left, Operand right) -> Value { return less(right, left) || equal(left, right); }},
      {"in", [](Operand left, Operand right) -> Value { return is_in(left, right); }},
      {"not in", [](Operand left, Operand right) -> Value { return !is_in(left, right); }},
  };
  const auto found = kBySymbol.find(symbol);
  return found == kBySymbol.end() ? nullptr : found->second;
}

Value get_attribute(const Value& container, const Value& name) {
  auto found = find_attribute(container, name);
  if (!found) found = find_item(container, name);
  return found ? std::move(*found) : missing(container, name);
}

Value get_item(const Value& container, const Value& key) {
  auto found = find_item(container, key);
  if (!found) found = find_attribute(container, key);
  return found ? std::move(*found) : missing(container, key);
}

Value get_slice(const Value& sequence, const Value& start, const Value& stop, const Value& step) {
  sequence.require_defined();
  if (!sequence.is(Kind::String) && !sequence.is_list_or_tuple()) fail("cannot slice this {}", sequence.type_name());
  const auto length = static_cast<int64_t>(sequence.length());
  const int64_t stride = step.is(Kind::None) ? 1 : std::clamp(step.integer(), -length - 1, length + 1);
  if (stride == 0) fail("a slice's step cannot be zero");
  const int64_t lowest = stride > 0 ? 0 : -1;
  const int64_t highest = length + lowest;
  const auto bound = [&](const Value& given, int64_t fallback) {
    if (given.is(Kind::None)) return fallback;
    return std::clamp(given.integer() < 0 ? given.integer() + length : given.integer(), lowest, highest);
  };
  const int64_t first = bound(start, stride > 0 ? lowest : highest);
  const int64_t end = bound(stop, stride > 0 ? highest : lowest);
  if (sequence.is(Kind::String) && stride == 1) {
    return characters(sequence, static_cast<size_t>(first), static_cast<size_t>(std::max(end, first) - first));
  }

  const Value all = sequence.iterated();
  Values items;
  for (int64_t i = first; stride > 0 ? i < end : i > end; i += stride)
    items.push_back(all.items()[static_cast<size_t>(i)]);
  if (!sequence.is(Kind::String)) return {std::move(items), sequence.kind()};
  TextBuilder out;
  for (const Value& character : items) out += character.string();
  return out.take();
}

}  // namespace hexcast::jinja
