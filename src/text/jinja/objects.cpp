#include "text/jinja/objects.h"

#include "text/jinja/printing.h"

namespace hexcast::jinja {

std::optional<Value> Namespace::attribute(std::string_view name) {
  const auto found = fields_.find(name);
  return found == fields_.end() ? std::nullopt : std::optional(found->second);
}

void Namespace::set(const std::string& name, Value value) {
  spend_bytes(name.size());
  if (fields_.insert_or_assign(name, std::move(value)).second) held_.add(sizeof(*fields_.begin()) + name.size());
}

std::optional<Value> Loop::attribute(std::string_view name) {
  const Values& items = sequence_.items();
  const size_t left = items.size() - index_;
  if (name == "index0") return index_;
  if (name == "index") return index_ + 1;
  if (name == "first") return index_ == 0;
  if (name == "last") return left == 1;
  if (name == "length") return items.size();
  if (name == "revindex") return left;
  if (name == "revindex0") return left - 1;
  if (name == "previtem" && index_ > 0) return items[index_ - 1];
  if (name == "nextitem" && left > 1) return items[index_ + 1];
  if (name == "depth") return level_;
  if (name == "depth0") return level_ - 1;
  if (name == "changed") {
    return Value::function([last = last_seen_](Arguments& arguments) -> Value {
      const Value seen = repr(arguments.take_positional());
      return !equal(std::exchange(*last, seen), seen);
    });
  }
  if (name != "cycle") return std::nullopt;
  return Value::function([index = index_](Arguments& arguments) {
    const Values choices = arguments.take_positional();
    if (choices.empty()) fail("loop.cycle needs something to cycle through");
    return choices[index % choices.size()];
  });
}

Value Loop::call(Arguments& arguments) {
  if (!recursion_) fail("only a loop that is marked 'recursive' can be called");
  return recursion_(arguments.take("iterable"));
}

Cycler::Cycler(Values items) : items_(std::move(items)) {
  if (!items_.truthy()) fail("a cycler needs something to cycle through");
}

std::optional<Value> Cycler::attribute(std::string_view name) {
  if (name == "current") return items_.items()[*position_];
  if (name != "next" && name != "reset") return std::nullopt;
  return Value::function(
      [all = items_, position = position_, resets = name == "reset"](Arguments& /*arguments*/) {
        const size_t last = std::exchange(*position, resets ? 0 : (*position + 1) % all.length());
        return resets ? Value() : all.items()[last];
      },
      depth());
}

}  // namespace hexcast::jinja
