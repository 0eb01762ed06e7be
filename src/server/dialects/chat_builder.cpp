#include "server/dialects/chat_builder.h"

namespace hexcast::server {

void ChatBuilder::copy(const RequestField& from, std::initializer_list<const char*> keys) {
  for (const char* key : keys) {
    if (from.has(key)) request[key] = from[key].json();
  }
}

OrderedJson ChatBuilder::text_part(const std::string& text) { return {{"type", "text"}, {"text", text}}; }

OrderedJson ChatBuilder::image_part(const std::string& url) { return {{"type", "image_url"}, {"image_url", url}}; }

void ChatBuilder::add_message(std::string_view role, OrderedJson content) {
  request["messages"].push_back({{"role", role}, {"content", std::move(content)}});
}

OrderedJson& ChatBuilder::assistant() {
  OrderedJson& messages = request["messages"];
  if (messages.empty() || messages.back()["role"] != "assistant") add_message("assistant", "");
  return messages.back();
}

void ChatBuilder::add_words(const char* key, const std::string& text) {
  OrderedJson& words = assistant()[key];
  if (words.is_null()) words = "";
  words.get_ref<std::string&>() += text;
}

void ChatBuilder::add_call(const std::string& id, const std::string& name, const std::string& arguments) {
  assistant()["tool_calls"].push_back({{"id", id}, {"function", {{"name", name}, {"arguments", arguments}}}});
}

OrderedJson ChatBuilder::add_result(const std::string& id, const OrderedJson& parts) {
  OrderedJson texts = OrderedJson::array(), pictures = OrderedJson::array();
  for (const OrderedJson& part : parts) (part.contains("text") ? texts : pictures).push_back(part);
  add_message("tool", std::move(texts));
  request["messages"].back()["tool_call_id"] = id;
  return pictures;
}

void ChatBuilder::add_tool(const RequestField& tool, const RequestField& parameters) {
  OrderedJson function{{"name", tool["name"].text()}};
  if (tool.has("description")) function["description"] = tool["description"].text();
  if (parameters) function["parameters"] = parameters.object();
  if (tool["strict"].flag(false)) function["strict"] = true;
  request["tools"].push_back({{"type", "function"}, {"function", std::move(function)}});
}

void ChatBuilder::demand_tool(const RequestField& name) {
  request["tool_choice"] = {{"type", "function"}, {"function", {{"name", name.text()}}}};
}

void ChatBuilder::demand_schema(const RequestField& schema) {
  request["response_format"] = {{"type", "json_schema"}, {"json_schema", {{"schema", schema.object()}}}};
}

OrderedJson arguments_object(const std::string& arguments) {
  OrderedJson parsed = OrderedJson::parse(arguments, nullptr, false);
  if (parsed.is_object()) return parsed;
  throw Error("the model has written a tool call whose arguments are no object", "ask again, or demand the tool");
}

}  // namespace hexcast::server
