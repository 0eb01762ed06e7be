#include <map>

#include "text/jinja/builtins.h"
#include "text/jinja/operators.h"
#include "text/jinja/printing.h"

namespace hexcast::jinja {
namespace {

using Kind = Value::Kind;
using In = const Value&;

template <Kind... Kinds>
Value is_any_of(In subject, Arguments& /*arguments*/) {
  return (subject.is(Kinds) || ...);
}

template <char... Symbol>
Value by_operator(In subject, Arguments& arguments) {
  return find_operator(std::string{Symbol...})(subject, arguments.take("other"));
}

bool leaves(In subject, In divisor, In rest) { return equal(find_operator("%")(subject, divisor), rest); }

Value ask_string(In subject, std::string_view method, Arguments& arguments) {
  return find_method(to_string(subject), method)->object().call(arguments);
}

Value is_same(In subject, Arguments& arguments) {
  const Value other = arguments.take("other");
  return subject.kind() == other.kind() && subject.identity() == other.identity() && equal(subject, other);
}

}  // namespace

Builtin find_test(std::string_view name) {
  using enum Value::Kind;
  static const std::map<std::string_view, Builtin> kTests{
      {"defined", [](In subject, Arguments&) -> Value { return !subject.is(Undefined); }},
      {"undefined", is_any_of<Undefined>},
      {"none", is_any_of<None>},
      {"boolean", is_any_of<Bool>},
      {"true", [](In subject, Arguments&) -> Value { return subject.is(Bool) && subject.truthy(); }},
      {"false", [](In subject, Arguments&) -> Value { return subject.is(Bool) && !subject.truthy(); }},
      {"integer", is_any_of<Int>},
      {"float", is_any_of<Float>},
      {"number", is_any_of<Bool, Int, Float>},
      {"string", is_any_of<String>},
      {"mapping", is_any_of<Dict>},
      {"sequence", is_any_of<Undefined, String, Dict, List, Tuple>},
      {"iterable", is_any_of<Undefined, String, Dict, List, Tuple, View, Generator>},
      {"callable",
       [](In subject, Arguments&) -> Value {
         return subject.is(Undefined) || (subject.is(Kind::Object) && subject.object().is_callable());
       }},
      {"escaped", [](In subject, Arguments&) -> Value { return subject.is_markup(); }},
      {"lower", [](In subject, Arguments& arguments) { return ask_string(subject, "islower", arguments); }},
      {"upper", [](In subject, Arguments& arguments) { return ask_string(subject, "isupper", arguments); }},
      {"odd", [](In subject, Arguments&) -> Value { return leaves(subject, 2, 1); }},
      {"even", [](In subject, Arguments&) -> Value { return leaves(subject, 2, 0); }},
      {"divisibleby",
       [](In subject, Arguments& arguments) -> Value { return leaves(subject, arguments.take("num"), 0); }},
      {"sameas", is_same},
      {"in", by_operator<'i', 'n'>},
      {"==", by_operator<'=', '='>},
      {"!=", by_operator<'!', '='>},
      {"<", by_operator<'<'>},
      {"<=", by_operator<'<', '='>},
      {">", by_operator<'>'>},
      {">=", by_operator<'>', '='>},
  };
  static const std::map<std::string_view, std::string_view> kAliases{
      {"eq", "=="}, {"equalto", "=="}, {"ne", "!="},         {"lt", "<"},  {"lessthan", "<"},
      {"le", "<="}, {"gt", ">"},       {"greaterthan", ">"}, {"ge", ">="},
  };
  const auto alias = kAliases.find(name);
  const auto found = kTests.find(alias == kAliases.end() ? name : alias->second);
  return found == kTests.end() ? nullptr : found->second;
}

}  // namespace hexcast::jinja
