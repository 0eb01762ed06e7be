#include "schema/part.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <map>

namespace hexcast::schema {
namespace {

struct Keyword {
  std::string_view name;
  Types takes;
  Types describes = 0;
};

constexpr Types kSchema = kObject | kBoolean;
constexpr auto kKeywords = std::to_array<Keyword>({
    {"type", kString | kArray},
    {"enum", kArray},
    {"const", kAnyType},
    {"$ref", kString},
    {"anyOf", kArray},
    {"oneOf", kArray},
    {"allOf", kArray},
    {"properties", kObject, kObject},
    {"required", kArray, kObject},
    {"additionalProperties", kSchema, kObject},
    {"propertyNames", kSchema, kObject},
    {"uniqueItems", kBoolean, kArray},
    {"items", kSchema, kArray},
    {"prefixItems", kArray, kArray},
    {"minItems", kWhole, kArray},
    {"maxItems", kWhole, kArray},
    {"minLength", kWhole, kString},
    {"maxLength", kWhole, kString},
    {"pattern", kString, kString},
    {"format", kString, kString},
    {"minimum", kNumber, kNumber},
    {"maximum", kNumber, kNumber},
    {"exclusiveMinimum", kNumber, kNumber},
    {"exclusiveMaximum", kNumber, kNumber},
    {"multipleOf", kNumber, kNumber},
});
constexpr std::array kRemarks{"title", "description", "default",       "examples",   "$schema",  "$comment",
                              "$defs", "definitions", "discriminator", "deprecated", "readOnly", "writeOnly"};

const Keyword* find_keyword(std::string_view name) {
  const auto* found = std::ranges::find(kKeywords, name, &Keyword::name);
  return found == kKeywords.end() ? nullptr : found;
}

const OrderedJson& anything() {
  static const OrderedJson kTrue = true;
  return kTrue;
}

}  // namespace

Types type_of(const OrderedJson& value) {
  if (value.is_number()) return std::trunc(value.get<double>()) == value.get<double>() ? kWhole : kFraction;
  if (value.is_structured()) return value.is_array() ? kArray : kObject;
  return value.is_string() ? kString : value.is_boolean() ? kBoolean : kNull;
}

Part::Part(const OrderedJson& json, std::string place) : json_(&json), place_(std::move(place)) {
  if ((type_of(json) & kSchema) == 0)
    throw UsageError(fmt::format("{:.200} is not a schema", place_), "give an object");
  if (json.is_boolean()) return;
  for (const auto& [name, value] : json.items()) {
    // Further in, an $id would change what references mean.
    if (std::ranges::count(kRemarks, name) != 0 || name.starts_with("x-") || (name == "$id" && place_ == "#")) continue;
    const Keyword* keyword = find_keyword(name);
    if (keyword == nullptr) throw refusal(name, "is not supported", "leave it out; docs/schemas.md lists the keywords");
    if ((type_of(value) & keyword->takes) == 0)
      throw refusal(name, "has a value of the wrong type", "follow JSON Schema 2020-12");
  }
}

Part Part::inner(const char* keyword) const {
  return {has(keyword) ? (*this)[keyword] : anything(), fmt::format("{}/{}", place_, keyword)};
}

Part Part::inner(const char* keyword, size_t index) const {
  return {(*this)[keyword][index], fmt::format("{}/{}/{}", place_, keyword, index)};
}

Part Part::property(const std::string& name) const {
  if (!has("properties") || !(*this)["properties"].contains(name)) return inner("additionalProperties");
  return {(*this)["properties"][name], fmt::format("{}/properties/{:.80}", place_, name)};
}

Part Part::referent(const OrderedJson& root) const {
  const auto target = (*this)["$ref"].get<std::string>();
  try {
    if (target.starts_with('#')) return {root.at(OrderedJson::json_pointer(target.substr(1))), target};
  } catch (const OrderedJson::exception&) {
    throw refusal("$ref", fmt::format("leads to {:.80}, which is not in the schema", target), "define it there");
  }
  throw refusal("$ref", "leads out of the schema", "copy its target into $defs, and write #/$defs/NAME");
}

uint32_t Part::count(const char* keyword, uint32_t fallback) const {
  constexpr double kLargestCount = 1e9;
  if (!has(keyword)) return fallback;
  const auto number = (*this)[keyword].get<double>();
  if (number < 0) throw refusal(keyword, "is negative", "give a count");
  return static_cast<uint32_t>(std::min(number, kLargestCount));
}

Types Part::types() const {
  static const std::map<std::string, Types> kNames{{"null", kNull},     {"boolean", kBoolean}, {"integer", kWhole},
                                                   {"number", kNumber}, {"string", kString},   {"array", kArray},
                                                   {"object", kObject}};
  if (!has("type")) return kAnyType;
  Types all = 0;
  for (const OrderedJson& name : (*this)["type"]) {
    const auto found = name.is_string() ? kNames.find(name.get<std::string>()) : kNames.end();
    if (found == kNames.end()) {
      throw refusal("type", fmt::format("has the unknown {:.80}", name.dump()),
                    "use object, array, string, number, integer, boolean or null");
    }
    all |= found->second;
  }
  return all;
}

Types Part::types_described() const {
  Types all = 0;
  for (const std::string& name : constraints()) all |= find_keyword(name)->describes;
  return all;
}

std::vector<std::string> Part::constraints() const {
  std::vector<std::string> names;
  for (const auto& [name, value] : json_->items()) {
    if (find_keyword(name) != nullptr) names.push_back(name);
  }
  return names;
}

UsageError Part::refusal(std::string_view keyword, std::string_view fault, const std::string& remedy) const {
  return {fmt::format("'{:.80}' at {:.200} {}", keyword, place_, fault), remedy};
}

}  // namespace hexcast::schema
