#include "schema/bare_argument.h"

#include <algorithm>
#include <set>

#include "schema/automaton.h"
#include "schema/part.h"
#include "schema/schema_grammar.h"

namespace hexcast::schema {
namespace {

using Schemas = std::vector<const OrderedJson*>;

const OrderedJson* target_of(const OrderedJson& schema, const OrderedJson& root) {
  if (!schema.contains("$ref")) return nullptr;
  try {
    return &Part(OrderedJson{{"$ref", schema["$ref"]}}, "#").referent(root).json();
  } catch (const Error&) {
    return nullptr;
  }
}

// These schemas, and all that they refer to or combine.
Schemas unfolded(Schemas all, const OrderedJson& root) {
  std::set<const OrderedJson*> seen(all.begin(), all.end());
  const auto add = [&](const OrderedJson* schema) {
    if (schema != nullptr && seen.insert(schema).second) all.push_back(schema);
  };
  for (size_t i = 0; i < all.size(); ++i) {
    const OrderedJson& schema = *all[i];
    add(target_of(schema, root));
    for (const char* keyword : {"anyOf", "oneOf", "allOf"}) {
      if (!schema.contains(keyword)) continue;
      for (const OrderedJson& member : schema[keyword]) add(&member);
    }
  }
  return all;
}

// Whether a property's schema lists its values, and they are all strings other than this one.
bool excludes(const OrderedJson& property, const OrderedJson& text) {
  const auto is_other = [&](const OrderedJson& listed) { return listed.is_string() && listed != text; };
  return (property.contains("const") && is_other(property["const"])) ||
         (property.contains("enum") && std::ranges::all_of(property["enum"], is_other));
}

// Whether the call cannot be of this branch of a union: it has another tag, or lacks a required argument.
bool is_ruled_out(const OrderedJson& branch, const OrderedJson& texts) {
  for (const auto& [key, text] : texts.items()) {
    if (branch["properties"].contains(key) && excludes(branch["properties"][key], text)) return true;
  }
  const auto is_missing = [&](const OrderedJson& key) {
    return key.is_string() && !texts.contains(key.get<std::string>());
  };
  return branch.contains("required") && std::ranges::any_of(branch["required"], is_missing);
}

Schemas schemas_of_argument(const OrderedJson& parameters, const OrderedJson& texts, const std::string& key) {
  Schemas possible, named, others;
  for (const OrderedJson* schema : unfolded({&parameters}, parameters)) {
    if (schema->contains("properties") && (*schema)["properties"].contains(key)) {
      named.push_back(&(*schema)["properties"][key]);
      if (!is_ruled_out(*schema, texts)) possible.push_back(named.back());
    }
    if (schema->contains("additionalProperties")) others.push_back(&(*schema)["additionalProperties"]);
  }
  if (!possible.empty()) return possible;
  return named.empty() ? others : named;
}

// Whether the schema lists whole sets of arguments, of which one has this.
bool lists_argument(const OrderedJson& parameters, const std::string& key, const OrderedJson& value) {
  const auto has_it = [&](const OrderedJson& set) { return set.contains(key) && set[key] == value; };
  return std::ranges::any_of(unfolded({&parameters}, parameters), [&](const OrderedJson* schema) {
    return (schema->contains("const") && has_it((*schema)["const"])) ||
           (schema->contains("enum") && std::ranges::any_of((*schema)["enum"], has_it));
  });
}

// A whole number counts as a fraction too: 1.5 for an integer is a wrong number, and no string.
Types types_named(const Schemas& schemas) {
  Types all = 0;
  for (const OrderedJson* schema : schemas) {
    if (schema->contains("const")) all |= type_of((*schema)["const"]);
    if (schema->contains("enum")) {
      for (const OrderedJson& value : (*schema)["enum"]) all |= type_of(value);
    }
    try {
      if (schema->contains("type")) all |= Part(OrderedJson{{"type", (*schema)["type"]}}, "#").types();
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): an unknown type says nothing
    }
  }
  return (all & kNumber) != 0 ? all | kNumber : all;
}

bool suits(const OrderedJson& value, const OrderedJson& schema, const OrderedJson& root) {
  try {
    auto grammar = std::make_shared<Grammar>();
    const RuleId rule = schema_rule(*grammar, schema, root);
    Automaton automaton(std::move(grammar), rule);
    Automaton::State state = automaton.start();
    for (const uint8_t byte : value.dump()) {
      state = automaton.step(state, byte);
      if (state == Automaton::kRefused) return false;
      state = automaton.forget_others(state);
    }
    return automaton.may_end(state);
  } catch (const Error&) {
    return false;
  }
}

}  // namespace

bool wants_string(const OrderedJson& parameters, const OrderedJson& texts, const std::string& key,
                  const OrderedJson& value) {
  const OrderedJson& text = texts.at(key);
  if (lists_argument(parameters, key, text)) return true;
  const Schemas schemas = schemas_of_argument(parameters, texts, key);
  const Types types = types_named(unfolded(schemas, parameters));
  if (types != 0 && (types & kString) == 0) return false;
  if (types != 0 && (types & type_of(value)) == 0) return true;
  const auto is_allowed = [&](const OrderedJson& reading) {
    return std::ranges::any_of(schemas, [&](const OrderedJson* each) { return suits(reading, *each, parameters); });
  };
  return !is_allowed(value) && is_allowed(text);
}

}  // namespace hexcast::schema
