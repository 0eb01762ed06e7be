#include "server/request/tools.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/json.h"

namespace hexcast::server {
namespace {

// A schema's references start at its own root, which is about to lie at `place` in another.
void move_references(OrderedJson& value, const std::string& place) {
  if (!value.is_structured()) return;
  for (const auto& [key, member] : value.items()) {
    const bool is_reference = key == "$ref" && member.is_string() && member.get<std::string>().starts_with('#');
    if (is_reference) member = place + member.get<std::string>().substr(1);
    move_references(member, place);
  }
}

// Only a strict tool's parameters must be enforceable. Of another, any object will do where they are not.
OrderedJson arguments_schema(const RequestField& function, const Language& language) {
  const RequestField parameters = function["parameters"];
  if (!parameters) return {{"type", "object"}, {"additionalProperties", false}};
  OrderedJson schema = parameters.object();
  if (!schema.contains("type")) schema["type"] = "object";
  try {
    parameters.blame([&] { return language.guide(schema); });
  } catch (const ApiError&) {
    if (function["strict"].flag(false)) throw;
    return {{"type", "object"}};
  }
  return schema;
}

OrderedJson reference_to(const std::string& name) { return {{"$ref", "#/$defs/" + name}}; }

// Returns a reference to it.
OrderedJson define(const std::string& name, OrderedJson part, OrderedJson& schema) {
  if (part.is_object()) part.erase("$id");
  move_references(part, "#/$defs/" + name);
  schema["$defs"][name] = std::move(part);
  return reference_to(name);
}

// It allows one call, and its "anyOf" can take more.
OrderedJson call_schema(const std::vector<RequestField>& functions, const Language& language) {
  OrderedJson schema, calls;
  for (const RequestField& function : functions) {
    const OrderedJson arguments =
        define(fmt::format("tool{}", calls.size()), arguments_schema(function, language), schema);
    // The second is Llama's word.
    for (const char* key : {"arguments", "parameters"}) {
      OrderedJson& call = calls.emplace_back(OrderedJson{{"type", "object"}, {"additionalProperties", false}});
      call["properties"]["name"]["const"] = function["name"].text();
      call["properties"][key] = arguments;
      call["required"] = OrderedJson::array({"name", key});
    }
  }
  schema["$defs"]["call"]["anyOf"] = std::move(calls);
  schema["anyOf"].push_back(reference_to("call"));
  return schema;
}

void set_guides(const RequestField& body, OrderedJson schema, bool must_call, const Language& language,
                Generation& generation) {
  if (must_call) {
    generation.answer_guide = language.guide(schema);
    return;
  }
  // Mistral and Granite write a list.
  schema["anyOf"].push_back({{"type", "array"}, {"items", reference_to("call")}, {"minItems", 1}});
  generation.call_guide = language.guide(schema);
  if (!generation.answer_guide) return;
  const OrderedJson answer = define("answer", answer_schema(body["response_format"]), schema);
  schema["anyOf"].back() = answer;
  generation.answer_guide = language.guide(schema);
}

// Under `response_format`, the answer's first token chooses between its guide and the call's.
void set_own_syntax_guide(const std::vector<RequestField>& functions, bool must_call, const Language& language,
                          Generation& generation) {
  std::vector<schema::Tool> tools;
  tools.reserve(functions.size());
  for (const RequestField& function : functions)
    tools.push_back({function["name"].text(), std::make_shared<OrderedJson>(arguments_schema(function, language))});
  (must_call ? generation.answer_guide : generation.call_guide) =
      language.guide(tools, !must_call && !generation.one_call);
}

}  // namespace

OrderedJson read_tools(const RequestField& body, const Language& language, Generation& generation) {
  const RequestField choice = body["tool_choice"];
  const std::string mode = !choice            ? "auto"
                           : choice.is_text() ? choice.one_of({"none", "auto", "required"})
                                              : choice["type"].one_of({"function"});
  const bool must_call = mode == "required" || mode == "function";
  generation.one_call = !body["parallel_tool_calls"].flag(true);
  std::vector<RequestField> functions;
  for (const RequestField& tool : body["tools"].any_items(kMostTools)) {
    const RequestField function = tool[tool["type"].one_of({"function"})];
    function.allow_only({"name", "description", "parameters", "strict"});
    const std::string& name = function["name"].text();
    if (mode == "none" || (mode == "function" && name != choice["function"]["name"].text())) continue;
    functions.push_back(function);
    const RequestField parameters = function["parameters"];
    generation.tools.push_back(
        {name, std::make_shared<OrderedJson>(parameters ? parameters.object() : OrderedJson::object())});
  }
  if (functions.empty() && must_call) throw choice.refusal("asks for a tool that is not in 'tools'", "add it there");
  if (functions.empty()) return OrderedJson::array();
  body["tools"].blame([&] {
    if (language.format.calls != nullptr) return set_own_syntax_guide(functions, must_call, language, generation);
    set_guides(body, call_schema(functions, language), must_call, language, generation);
  });
  return body["tools"].json();
}

}  // namespace hexcast::server
