#include "text/jinja/objects.h"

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
  if (name == "depth") return 1;
  if (name == "depth0") return 0;
  if (name != "cycle") return std::nullopt;
  return Value::function([index = index_](Arguments& arguments) {
    const Values choices = arguments.take_positional();
    if (choices.empty()) fail("loop.cycle needs something to cycle through");
    return choices[index % choices.size()];
  });
}

}  // namespace hexcast::jinja
