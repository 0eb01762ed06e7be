#include <string>

#include "text/jinja/builtins.h"
#include "text/jinja/objects.h"
#include "text/jinja/printing.h"

namespace hexcast::jinja {
namespace {

constexpr size_t kMaxRange = 100'000;  // as in Jinja's sandbox
constexpr size_t kMaxDateBytes = 4096;

Value range(Arguments& arguments) {
  int64_t next = 0;
  int64_t stop = arguments.take("stop").integer();
  if (arguments.has_positional()) next = std::exchange(stop, arguments.take("stop").integer());
  const int64_t step = arguments.take("step", 1).integer();
  if (step == 0) fail("a range's step cannot be zero");
  Values numbers;
  while (step > 0 ? next < stop : next > stop) {
    if (numbers.size() == kMaxRange) {
      throw Fault(fmt::format("it asks for a range of over {} numbers", kMaxRange), Fault::Kind::Limit);
    }
    numbers.emplace_back(next);
    if (__builtin_add_overflow(next, step, &next)) break;
  }
  return {std::move(numbers)};
}

Value joiner(Arguments& arguments) {
  const Value separator = arguments.take("sep", ", ");
  return Value::function(
      [separator, used = false](Arguments&) mutable { return std::exchange(used, true) ? separator : Value(""); },
      separator.depth());
}

Value raise_exception(Arguments& arguments) {
  throw Fault(to_string(arguments.take("message")).string(), Fault::Kind::Raised);
}

Value format_date(const std::string& pattern, const std::tm& date) {
  std::string text(kMaxDateBytes, '\0');
  spend_bytes(text.size() + pattern.size());
  text.resize(std::strftime(text.data(), text.size(), pattern.c_str(), &date));
  if (text.empty() && !pattern.empty()) fail("strftime_now cannot write the format '{:.80}'", pattern);
  return text;
}

}  // namespace

Entries take_entries(Arguments& arguments) {
  Entries entries;
  if (arguments.has_positional()) {
    const Value given = arguments.take("mapping");
    const Value pairs = given.is(Value::Kind::Dict) ? Value(item_tuples(given)) : given.iterated();
    for (const Value& pair : pairs.items()) {
      if (pair.items().size() != 2) fail("a dict needs pairs of key and value");
      entries.emplace_back(pair.items()[0], pair.items()[1]);
    }
  }
  for (auto& entry : arguments.take_named()) entries.push_back(std::move(entry));
  return entries;
}

Entries global_functions(const std::tm& now) {
  return {
      {"range", Value::function(range)},
      {"dict", Value::function([](Arguments& arguments) { return Value(take_entries(arguments)); })},
      {"cycler", Value::function([](Arguments& arguments) {
         return Value(std::make_shared<Cycler>(arguments.take_positional()));
       })},
      {"joiner", Value::function(joiner)},
      {"raise_exception", Value::function(raise_exception)},
      {"strftime_now",
       Value::function([now](Arguments& arguments) { return format_date(arguments.take("format").string(), now); })},
  };
}

}  // namespace hexcast::jinja
