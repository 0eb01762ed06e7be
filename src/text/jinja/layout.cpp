#include "text/jinja/layout.h"

#include <algorithm>

#include "text/jinja/operators.h"

namespace hexcast::jinja {
namespace {

using Kind = Value::Kind;

size_t take_count(Arguments& arguments, std::string_view name) {
  const int64_t count = arguments.take(name).integer();
  if (count < 1) fail("'{}' must be at least 1", name);
  return static_cast<size_t>(count);
}

// The items from `begin` up to `end`, filled up to `size` unless the filling is None.
Value group(const Value& all, size_t begin, size_t end, size_t size, const Value& filling) {
  Value part = get_slice(all, begin, end, {});
  if (filling.is(Kind::None)) return part;
  return find_operator("+")(part, find_operator("*")(Values{filling}, size - part.length()));
}

}  // namespace

Value pad(const Value& string, int64_t width, const Value& filling, Ends ends) {
  if (filling.string().empty() || filling.length() > 1) fail("the filling must be one character");
  const auto wanted = static_cast<size_t>(std::max<int64_t>(width, 0));
  const size_t room = wanted - std::min(wanted, string.length());
  size_t before = ends == Ends::Start ? room : 0;
  if (ends == Ends::Both) before = (room / 2) + (room & wanted & 1U);
  TextBuilder out;
  out.repeat(filling.string(), before);
  (out += string.string()).repeat(filling.string(), room - before);
  return out.take();
}

Value truncate(const Value& subject, Arguments& arguments) {
  const int64_t length = arguments.take("length", 255).integer();
  const bool cuts_words = arguments.take("killwords", false).truthy();
  const Value end = arguments.take("end", "...");
  const int64_t leeway = arguments.take("leeway", 5).integer();
  const auto end_length = static_cast<int64_t>(end.length());
  if (length < end_length || leeway < 0) fail("truncate's length or leeway is too small");
  if (static_cast<int64_t>(subject.length()) - length <= leeway) return subject;
  const Value start = get_slice(subject, {}, length - end_length, {});
  return (cuts_words ? start : split(start.string(), " ", 1, true).front()).string() + end.string();
}

Value batch(const Value& subject, Arguments& arguments) {
  const size_t size = take_count(arguments, "linecount");
  const Value filling = arguments.take("fill_with", {});
  const Value all = subject.iterated().items();
  Values groups;
  for (size_t begin = 0; begin < all.length(); begin += size) {
    groups.push_back(group(all, begin, std::min(begin + size, all.length()), size, filling));
  }
  return {std::move(groups), Kind::Generator};
}

Value slice(const Value& subject, Arguments& arguments) {
  const size_t count = take_count(arguments, "slices");
  const Value filling = arguments.take("fill_with", {});
  const Value all = subject.iterated().items();
  const size_t size = all.length() / count;
  const auto start_of = [&](size_t index) { return (index * size) + std::min(index, all.length() % count); };
  Values groups;
  for (size_t i = 0; i < count; ++i) groups.push_back(group(all, start_of(i), start_of(i + 1), size + 1, filling));
  return {std::move(groups), Kind::Generator};
}

}  // namespace hexcast::jinja
