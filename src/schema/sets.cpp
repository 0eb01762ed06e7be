#include "schema/sets.h"

#include <algorithm>
#include <set>

#include "base/error.h"
#include "base/json.h"

namespace hexcast::schema {
namespace {

using SchemaSet = std::set<const OrderedJson*>;

const OrderedJson* member_of(const OrderedJson& schema, const std::string& key) {
  return schema.contains(key) ? &schema[key] : nullptr;
}

// Tells a union's alternatives apart by what they require, and by their tags.
bool may_describe(const OrderedJson& schema, const OrderedJson& value) {
  if (!value.is_object()) return true;
  const auto is_missing = [&](const OrderedJson& name) { return name.is_string() && !value.contains(name); };
  if (schema.contains("required") && std::ranges::any_of(schema["required"], is_missing)) return false;
  if (!schema.contains("properties")) return true;
  for (const auto& [name, property] : schema["properties"].items()) {
    if (property.contains("const") && value.contains(name) && property["const"] != value[name]) return false;
  }
  return true;
}

const OrderedJson* referent_of(const OrderedJson* reference, const OrderedJson& root) {
  if (reference == nullptr || !reference->is_string() || !reference->get<std::string>().starts_with('#'))
    return nullptr;
  try {
    return &root.at(OrderedJson::json_pointer(reference->get<std::string>().substr(1)));
  } catch (const OrderedJson::exception&) {
    return nullptr;  // a tool's schema need not be sound
  }
}

bool is_set(const OrderedJson* schema) { return schema->contains("uniqueItems") && (*schema)["uniqueItems"] == true; }

class RepeatDropper {
 public:
  explicit RepeatDropper(const OrderedJson& root) : root_(root) {}

  void visit(OrderedJson& value, SchemaSet schemas) {
    if (!value.is_structured()) return;
    schemas = applying_to(value, schemas);
    size_t index = 0;
    for (const auto& [key, member] : value.items()) visit(member, of_member(schemas, value.is_array(), key, index++));
    if (!value.is_array() || std::ranges::none_of(schemas, is_set)) return;
    std::set<Json> seen;
    OrderedJson kept = OrderedJson::array();
    for (OrderedJson& item : value) {
      if (seen.insert(Json(item)).second) kept.push_back(std::move(item));
    }
    has_dropped |= kept.size() < value.size();
    value = std::move(kept);
  }

  bool has_dropped = false;

 private:
  [[nodiscard]] SchemaSet applying_to(const OrderedJson& value, const SchemaSet& given) const {
    SchemaSet found;
    for (std::vector pending(given.begin(), given.end()); !pending.empty();) {
      const OrderedJson* schema = pending.back();
      pending.pop_back();
      if (schema == nullptr || !may_describe(*schema, value) || !found.insert(schema).second) continue;
      pending.push_back(referent_of(member_of(*schema, "$ref"), root_));
      for (const char* keyword : {"allOf", "anyOf", "oneOf"}) {
        if (!schema->contains(keyword)) continue;
        if (value.is_array() && keyword != std::string_view("allOf") && mixes_sets((*schema)[keyword], root_)) continue;
        for (const OrderedJson& each : (*schema)[keyword]) pending.push_back(&each);
      }
    }
    return found;
  }

  static SchemaSet of_member(const SchemaSet& schemas, bool is_item, const std::string& key, size_t index) {
    SchemaSet found;
    for (const OrderedJson* schema : schemas) {
      const OrderedJson* listed = member_of(*schema, is_item ? "prefixItems" : "properties");
      const OrderedJson* own = listed == nullptr                              ? nullptr
                               : !is_item                                     ? member_of(*listed, key)
                               : listed->is_array() && index < listed->size() ? &(*listed)[index]
                                                                              : nullptr;
      found.insert(own != nullptr ? own : member_of(*schema, is_item ? "items" : "additionalProperties"));
    }
    return found;
  }

  const OrderedJson& root_;
};

}  // namespace

bool has_sets(const OrderedJson& schema) {
  if (!schema.is_structured()) return false;
  return is_set(&schema) || std::ranges::any_of(schema, has_sets);
}

bool mixes_sets(const OrderedJson& alternatives, const OrderedJson& root) {
  std::set<bool> kinds;
  for (const OrderedJson& each : alternatives) {
    const OrderedJson* named = referent_of(member_of(each, "$ref"), root);
    const OrderedJson& schema = named != nullptr ? *named : each;
    const bool is_array = schema.contains("type")
                              ? std::count(schema["type"].begin(), schema["type"].end(), "array") != 0
                              : is_set(&schema) || schema.contains("items") || schema.contains("prefixItems");
    if (is_array) kinds.insert(has_sets(schema));
  }
  return kinds.size() > 1;
}

std::string without_repeats(const std::string& text, const OrderedJson& schema) {
  if (!has_sets(schema)) return text;
  OrderedJson value;
  try {
    value = parse_ordered_json(text, "the answer");
  } catch (const Error&) {
    return text;  // it was cut off
  }
  RepeatDropper dropper(schema);
  dropper.visit(value, {&schema});
  return dropper.has_dropped ? value.dump() : text;
}

}  // namespace hexcast::schema
