#include "schema/schema_grammar.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <cmath>
#include <map>
#include <set>

#include "schema/combine.h"
#include "schema/numbers.h"
#include "schema/sets.h"
#include "schema/speller.h"
#include "schema/string_pattern.h"

namespace hexcast::schema {
namespace {

constexpr int kDeepestSchema = 100;
constexpr size_t kLargestSchema = 1 << 20;  // bytes, with all that joining schemas copies
constexpr size_t kMostAlternatives = 256;
constexpr size_t kMostCompared = 1 << 21;
constexpr uint32_t kLargestMultiple = 1000;

// A schema that only this array or object suits.
OrderedJson schema_of_constant(const OrderedJson& value) {
  OrderedJson schema{{"type", value.is_array() ? "array" : "object"}};
  schema[value.is_array() ? "items" : "additionalProperties"] = false;
  if (value.is_array()) schema["minItems"] = value.size();
  for (const auto& [key, member] : value.items()) {
    (value.is_array() ? schema["prefixItems"].emplace_back() : schema["properties"][key])["const"] = member;
    if (value.is_object()) schema["required"].push_back(key);
  }
  return schema;
}

bool precedes_in_any_case(const std::string& left, const std::string& right) {
  const auto lower = [](uint8_t letter) { return std::tolower(letter); };
  return std::ranges::lexicographical_compare(left, right, {}, lower, lower);
}

class Translator {
 public:
  // With a syntax, the outermost value is a call's arguments.
  Translator(Grammar& grammar, const OrderedJson& root, const CallSyntax* syntax)
      : grammar_(grammar),
        root_(root),
        speller_(grammar, syntax != nullptr ? syntax->fence : ""),
        style_{syntax != nullptr ? syntax->values : Notation::StrictJson, syntax},
        gap_(speller_.gap()),
        comma_(grammar.sequence({grammar.literal(","), gap_})),
        colon_(grammar.any_literal({":", ": "})) {
    spend(root);
  }

  RuleId document(const OrderedJson& schema) { return grammar_.sequence({gap_, value(Part(schema, "#"))}); }
  RuleId arguments() { return value(Part(root_, "#")); }

 private:
  // Of the value at hand.
  struct Style {
    Notation notation;
    const CallSyntax* call;  // null, unless it is a call's arguments

    auto operator<=>(const Style&) const = default;
  };

  void spend(const OrderedJson& schema) {
    bytes_ += schema.dump().size();
    if (bytes_ > kLargestSchema) throw UsageError("the schema comes to over 1 MiB", "make it smaller");
  }

  RuleId value(const Part& part) {
    if (part.json() == false) return grammar_.choice({});
    if (part.constraints().empty()) return anything();
    if (++depth_ > kDeepestSchema) {
      throw UsageError(fmt::format("the schema is over {} deep at {:.80}", kDeepestSchema, part.place()),
                       "flatten it, and put no other keyword beside a $ref that leads back");
    }
    const RuleId rule = restricted(part);
    --depth_;
    return rule;
  }

  // A member of the value at hand.
  RuleId nested(const Part& part) {
    const Style outer = std::exchange(style_, {style_.notation, nullptr});
    if (outer.call == nullptr && outer.notation == Notation::Text) style_.notation = Notation::StrictJson;
    if (outer.call == nullptr && outer.notation == Notation::Cdata) style_.notation = Notation::Python;
    const RuleId rule = value(part);
    style_ = outer;
    return rule;
  }

  RuleId anything() {
    if (const auto known = shared_.find({nullptr, style_}); known != shared_.end()) return known->second;
    const RuleId rule = shared_[{nullptr, style_}] = grammar_.declare();
    const OrderedJson empty = OrderedJson::object();
    grammar_.define(rule, typed(Part(empty, "#"), kAnyType));
    return rule;
  }

  RuleId restricted(const Part& part) {
    if (part.has("$ref"))
      return part.constraints().size() == 1 ? shared(part) : with_rest(part, "$ref", part.referent(root_));
    if (part.has("allOf")) return all_of(part);
    for (const char* keyword : {"anyOf", "oneOf"}) {
      if (part.has(keyword)) return alternatives(part, keyword);
    }
    if (part.has("enum") || part.has("const")) return listed(part);
    return typed(part, part.has("type") ? part.types() : part.types_described());
  }

  RuleId shared(const Part& part) {
    const Part target = part.referent(root_);
    if (const auto known = shared_.find({&target.json(), style_}); known != shared_.end()) return known->second;
    const RuleId rule = shared_[{&target.json(), style_}] = grammar_.declare();
    grammar_.define(rule, value(target));
    return rule;
  }

  // What suits both `inner` and the keywords beside `keyword`.
  RuleId with_rest(const Part& part, const char* keyword, const Part& inner) {
    if (part.constraints().size() == 1) return value(inner);
    OrderedJson rest = OrderedJson::object();
    for (const std::string& name : part.constraints()) {
      if (name != keyword) rest[name] = part[name.c_str()];
    }
    const OrderedJson joint = intersection(Part(rest, part.place()), inner);
    spend(joint);
    return value(Part(joint, inner.place()));
  }

  RuleId all_of(const Part& part) {
    const size_t count = part["allOf"].size();
    if (count == 1) return with_rest(part, "allOf", part.inner("allOf", 0));
    OrderedJson joint = true;
    for (size_t i = 0; i < count; ++i) {
      const Part member = part.inner("allOf", i);
      const bool only_refers = member.has("$ref") && member.constraints().size() == 1;
      joint = intersection(Part(joint, part.place()), only_refers ? member.referent(root_) : member);
      spend(joint);
    }
    return with_rest(part, "allOf", Part(joint, part.place()));
  }

  RuleId alternatives(const Part& part, const char* keyword) {
    const size_t count = part[keyword].size();
    if (count > kMostAlternatives) {
      throw part.refusal(keyword, fmt::format("has over {} schemas", kMostAlternatives), "use fewer, or an enum");
    }
    if (mixes_sets(part[keyword], root_))
      throw part.refusal(keyword, "has arrays both with and without 'uniqueItems'", "keep one kind");
    std::vector<RuleId> ways;
    for (size_t i = 0; i < count; ++i) {
      for (size_t j = 0; j < i && std::string_view(keyword) == "oneOf"; ++j) {
        if (compared_ > kMostCompared) throw part.refusal(keyword, "has too many values to tell apart", "use anyOf");
        if (are_disjoint(part.inner(keyword, i), part.inner(keyword, j), root_, compared_)) continue;
        throw part.refusal(keyword, fmt::format("has schemas {} and {}, which one value might both suit", j, i),
                           "use anyOf, or give each a required property with its own const");
      }
      ways.push_back(with_rest(part, keyword, part.inner(keyword, i)));
    }
    return grammar_.choice(std::move(ways));
  }

  RuleId listed(const Part& part) {
    std::vector<OrderedJson> constants;
    std::vector<RuleId> ways;
    const Types described = part.types_described();
    for (const OrderedJson& each : listed_values(part)) {
      if ((type_of(each) & described) != 0) {
        throw part.refusal(part.has("enum") ? "enum" : "const", "has other limits beside it", "leave those out");
      }
      if (each.is_structured() && style_.notation != Notation::StrictJson) {
        const OrderedJson schema = schema_of_constant(each);
        ways.push_back(value(Part(schema, part.place())));
      } else if (style_.call == nullptr) {
        constants.push_back(each);
      }
    }
    ways.push_back(speller_.constant(style_.notation, constants));
    return grammar_.choice(std::move(ways));
  }

  RuleId typed(const Part& part, Types types) {
    if (style_.call != nullptr) types &= kObject;
    std::vector<RuleId> ways;
    if ((types & kNull) != 0) ways.push_back(speller_.constant(style_.notation, {OrderedJson()}));
    if ((types & kBoolean) != 0) ways.push_back(speller_.constant(style_.notation, {true, false}));
    if ((types & kNumber) != 0) ways.push_back(number(part, (types & kFraction) == 0));
    if ((types & kString) != 0)
      ways.push_back(speller_.string(style_.notation, [&](Quoting quoting) { return characters(part, quoting); }));
    if ((types & kArray) != 0) ways.push_back(array(part));
    if ((types & kObject) != 0) ways.push_back(object(part));
    return grammar_.choice(std::move(ways));
  }

  RuleId number(const Part& part, bool is_whole) {
    const NumberLimits none;
    const auto bound = [&](const char* keyword, double otherwise, double inwards = 0) {
      if (!part.has(keyword)) return otherwise;
      const auto limit = part[keyword].get<double>();
      return inwards == 0 ? limit : std::nextafter(limit, inwards);
    };
    const double multiple = bound("multipleOf", is_whole ? 1 : 0);
    if (part.has("multipleOf") && (type_of(multiple) != kWhole || multiple < 1 || multiple > kLargestMultiple)) {
      throw part.refusal("multipleOf", fmt::format("is not a whole number from 1 to {}", kLargestMultiple),
                         "leave it out, or list the values in an enum");
    }
    const NumberLimits limits{std::max(bound("minimum", none.least), bound("exclusiveMinimum", none.least, none.most)),
                              std::min(bound("maximum", none.most), bound("exclusiveMaximum", none.most, none.least)),
                              static_cast<uint32_t>(multiple)};
    const std::tuple key(limits.least, limits.most, limits.multiple);
    if (!numbers_.contains(key)) numbers_[key] = number_rule(grammar_, limits);
    return numbers_[key];
  }

  RuleId characters(const Part& part, Quoting quoting) {
    const uint32_t least = part.count("minLength", 0), most = part.count("maxLength", kUnbounded);
    if (least > most) return grammar_.choice({});
    // Any text is one of these.
    constexpr std::array kFreeFormats{"path", "file-path", "directory-path", "password", "binary"};
    const bool has_format =
        part.has("format") && std::ranges::count(kFreeFormats, part["format"].get<std::string>()) == 0;
    if (!part.has("pattern") && !has_format) return grammar_.repeat(speller_.any_character(quoting), least, most);
    if (part.has("pattern") && has_format) throw part.refusal("format", "has a 'pattern' beside it", "keep one");
    const char* keyword = part.has("pattern") ? "pattern" : "format";
    const auto given = part[keyword].get<std::string>();
    const std::optional<std::string> pattern = part.has("pattern") ? given : pattern_of_format(given);
    if (!pattern) throw part.refusal("format", fmt::format("is the unsupported {:.80}", given), "use a pattern");
    try {
      return pattern_rule(grammar_, *pattern, least, most, quoting);
    } catch (const UsageError& error) {
      throw part.refusal(keyword, error.cause(), error.remedy());
    }
  }

  RuleId bracketed(std::string_view brackets, RuleId members, bool may_be_empty) {
    const RuleId filled = grammar_.sequence({gap_, members, gap_});
    return grammar_.sequence({grammar_.literal(brackets.substr(0, 1)),
                              may_be_empty ? grammar_.optional(filled) : filled, grammar_.literal(brackets.substr(1))});
  }

  [[nodiscard]] bool has_tags() const { return style_.call != nullptr && !style_.call->after_value.empty(); }
  RuleId after_comma(RuleId rule) { return has_tags() ? rule : grammar_.sequence({comma_, rule}); }

  // Without a name, any key.
  RuleId key(const std::string* name) {
    if (style_.call != nullptr || style_.notation == Notation::Gemma) {
      if (name == nullptr) return speller_.any_bare_key();
      return has_tags() ? grammar_.literal(*name) : speller_.bare_key(style_.notation, *name);
    }
    const Notation notation = style_.notation == Notation::Python || style_.notation == Notation::Cdata
                                  ? Notation::Python
                                  : Notation::StrictJson;
    return name == nullptr ? speller_.any_string(notation) : speller_.constant(notation, {OrderedJson(*name)});
  }

  RuleId member(const std::string* name, RuleId held) {
    if (style_.call == nullptr) return grammar_.sequence({key(name), colon_, held});
    return grammar_.sequence({speller_.markup(style_.call->before_key), key(name),
                              speller_.markup(style_.call->after_key), held,
                              speller_.markup(style_.call->after_value)});
  }

  RuleId enclosed(RuleId members, bool may_be_empty) {
    if (style_.call == nullptr) return bracketed("{}", members, may_be_empty);
    return grammar_.sequence({speller_.markup(style_.call->after_name),
                              may_be_empty ? grammar_.optional(members) : members,
                              speller_.markup(style_.call->after_arguments)});
  }

  RuleId array(const Part& part) {
    const uint32_t least = part.count("minItems", 0), most = part.count("maxItems", kUnbounded);
    if (part.has("uniqueItems") && part["uniqueItems"] == true && (least > 1 || part.has("prefixItems")))
      throw part.refusal("uniqueItems", "has 'prefixItems' or a 'minItems' over 1 beside it", "leave out one of them");
    const RuleId item = nested(part.inner("items"));
    std::vector<RuleId> first;
    for (size_t i = 0; part.has("prefixItems") && i < part["prefixItems"].size(); ++i) {
      first.push_back(nested(part.inner("prefixItems", i)));
    }
    if (least > most) return grammar_.choice({});
    if (most == 0) return grammar_.literal("[]");
    first.resize(std::clamp<size_t>(first.size(), 1, most), item);
    const auto count = static_cast<uint32_t>(first.size());
    RuleId rest =
        grammar_.repeat(after_comma(item), std::max(least, count) - count, most == kUnbounded ? most : most - count);
    for (size_t i = count - 1; i > 0; --i) {
      rest = grammar_.repeat(after_comma(grammar_.sequence({first[i], rest})), i < least ? 1 : 0, 1);
    }
    return bracketed("[]", grammar_.sequence({first[0], rest}), least == 0);
  }

  // Keys that are listed become `names`. For any others it gives the rule.
  std::optional<RuleId> limit_names(const Part& part, std::vector<std::string>& names) {
    if (!names.empty()) throw part.refusal("propertyNames", "has 'properties' or 'required' beside it", "keep one");
    Part keys = part.inner("propertyNames");
    if (keys.has("$ref") && keys.constraints().size() == 1) keys = keys.referent(root_);
    if (keys.has("enum") || keys.has("const")) {
      // Pydantic lists an IntEnum's keys as numbers.
      for (const OrderedJson& name : listed_values(keys))
        names.push_back(name.is_string() ? name.get<std::string>() : name.dump());
      return grammar_.choice({});
    }
    if (style_.call != nullptr || style_.notation != Notation::StrictJson || (keys.types_described() & ~kString) != 0 ||
        std::ranges::any_of(std::array{"$ref", "anyOf", "oneOf", "allOf"},
                            [&](const char* each) { return keys.has(each); }))
      throw part.refusal("propertyNames", "is neither a list of names nor the limits of a string in JSON",
                         "use an enum");
    return keys.json() == false ? grammar_.choice({}) : typed(keys, keys.types() & kString);
  }

  RuleId object(const Part& part) {
    std::vector<std::string> names;
    std::set<std::string> required;
    const OrderedJson properties = part.has("properties") ? part["properties"] : OrderedJson::object();
    for (const auto& [name, schema] : properties.items()) names.push_back(name);
    for (const OrderedJson& name : part.has("required") ? part["required"] : OrderedJson::array()) {
      if (!name.is_string()) throw part.refusal("required", "holds more than names", "list only strings");
      if (required.insert(name).second && !properties.contains(name)) names.push_back(name);
    }
    const std::optional<RuleId> limited_key = part.has("propertyNames") ? limit_names(part, names) : std::nullopt;
    // Gemma's template sorts keys, so the model has learnt to.
    if (style_.notation == Notation::Gemma) std::ranges::stable_sort(names, precedes_in_any_case);
    const RuleId other = nested(part.inner("additionalProperties"));
    if (names.empty()) {
      const RuleId any = limited_key ? grammar_.sequence({*limited_key, colon_, other}) : member(nullptr, other);
      return enclosed(grammar_.sequence({any, grammar_.repeat(after_comma(any), 0, kUnbounded)}), true);
    }
    RuleId members = grammar_.choice({});  // one or more of those from this name on
    bool may_end = true;
    for (auto name = names.rbegin(); name != names.rend(); ++name) {
      const RuleId onward = grammar_.sequence(
          {member(&*name, nested(part.property(*name))), grammar_.repeat(after_comma(members), may_end ? 0 : 1, 1)});
      members = required.contains(*name) ? onward : grammar_.choice({onward, members});
      may_end = may_end && !required.contains(*name);
    }
    return enclosed(members, may_end);
  }

  Grammar& grammar_;
  const OrderedJson& root_;
  Speller speller_;
  Style style_;
  RuleId gap_, comma_, colon_;
  std::map<std::pair<const OrderedJson*, Style>, RuleId> shared_;  // under null, the rule for any value
  std::map<std::tuple<double, double, uint32_t>, RuleId> numbers_;
  int depth_ = 0;
  size_t bytes_ = 0;
  size_t compared_ = 0;
};

}  // namespace

RuleId schema_rule(Grammar& grammar, const OrderedJson& schema) { return schema_rule(grammar, schema, schema); }

RuleId schema_rule(Grammar& grammar, const OrderedJson& schema, const OrderedJson& root) {
  return pruned(grammar, Translator(grammar, root, nullptr).document(schema));
}

RuleId arguments_rule(Grammar& grammar, const OrderedJson& schema, const CallSyntax& syntax) {
  return Translator(grammar, schema, &syntax).arguments();
}

RuleId pruned(Grammar& grammar, RuleId root) {
  if (grammar.prune(root)) return root;
  throw UsageError("no value that hexcast can write suits the schema",
                   "look for limits that contradict each other, or a required property that holds itself");
}

}  // namespace hexcast::schema
