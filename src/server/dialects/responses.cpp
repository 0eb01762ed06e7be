#include "server/dialects/responses.h"

#include <ctime>

#include "server/dialects/block_writer.h"
#include "server/request/messages.h"
#include "server/request/tools.h"

namespace hexcast::server {
namespace {

// What a response repeats of its request, and the items that it answers.
struct Asked {
  OrderedJson settings;
  OrderedJson items;
  ResponseStore* store;  // null unless it is to be kept
};

class ResponseWriter final : public BlockWriter {
 public:
  ResponseWriter(Generation generation, std::shared_ptr<Outbox> outbox, std::shared_ptr<const Asked> asked)
      : BlockWriter(std::move(generation), std::move(outbox)), asked_(std::move(asked)) {}

 private:
  static std::string id_of(const Block& block) {
    return (block.kind == Block::Text ? "msg_" : block.kind == Block::Call ? "fc_" : "rs_") + block.id;
  }

  static OrderedJson part_of(const Block& block) {
    if (block.kind == Block::Reasoning) return {{"type", "summary_text"}, {"text", block.text}};
    return {{"type", "output_text"},
            {"text", block.text},
            {"annotations", OrderedJson::array()},
            {"logprobs", OrderedJson::array()}};
  }

  static OrderedJson item_of(const Block& block, bool is_done) {
    OrderedJson item{{"id", id_of(block)}, {"status", is_done ? "completed" : "in_progress"}};
    const OrderedJson parts = is_done ? OrderedJson::array({part_of(block)}) : OrderedJson::array();
    if (block.kind == Block::Text) item.update({{"type", "message"}, {"role", "assistant"}, {"content", parts}});
    if (block.kind == Block::Reasoning) item.update({{"type", "reasoning"}, {"summary", parts}});
    if (block.kind == Block::Call)
      item.update(
          {{"type", "function_call"}, {"call_id", block.call_id}, {"name", block.name}, {"arguments", block.text}});
    return item;
  }

  [[nodiscard]] OrderedJson response(std::string_view status) const {
    OrderedJson all{{"id", id_},        {"object", "response"},          {"created_at", created_},
                    {"status", status}, {"model", generation_.model},    {"output", OrderedJson::array()},
                    {"error", nullptr}, {"incomplete_details", nullptr}, {"usage", nullptr}};
    for (const Block& block : blocks_) all["output"].push_back(item_of(block, true));
    all.update(asked_->settings);
    return all;
  }

  void tell(const std::string& type, OrderedJson data) {
    data.update({{"type", "response." + type}, {"sequence_number", events_++}});
    write(named_event(data));
  }

  void tell_of_item(const std::string& type, const Block& block, bool is_done) {
    tell(type, {{"output_index", blocks_.size() - 1}, {"item", item_of(block, is_done)}});
  }

  void tell_of_part(const std::string& type, const Block& block, OrderedJson data) {
    data.update({{"item_id", id_of(block)}, {"output_index", blocks_.size() - 1}});
    if (block.kind != Block::Call) data[block.kind == Block::Text ? "content_index" : "summary_index"] = 0;
    if (type.starts_with("output_text")) data["logprobs"] = OrderedJson::array();
    tell(type, std::move(data));
  }

  static std::string part_events(const Block& block) {
    return block.kind == Block::Text ? "content_part" : "reasoning_summary_part";
  }
  static std::string text_events(const Block& block) {
    return block.kind == Block::Text   ? "output_text"
           : block.kind == Block::Call ? "function_call_arguments"
                                       : "reasoning_summary_text";
  }

  void start() override {
    for (const char* type : {"created", "in_progress"}) tell(type, {{"response", response("in_progress")}});
  }

  void open(const Block& block) override {
    tell_of_item("output_item.added", block, false);
    if (block.kind != Block::Call) tell_of_part(part_events(block) + ".added", block, {{"part", part_of(block)}});
  }

  void grow(const Block& block, const std::string& piece) override {
    tell_of_part(text_events(block) + ".delta", block, {{"delta", piece}});
  }

  void close(const Block& block) override {
    const bool is_call = block.kind == Block::Call;
    tell_of_part(
        text_events(block) + ".done", block,
        is_call ? OrderedJson{{"name", block.name}, {"arguments", block.text}} : OrderedJson{{"text", block.text}});
    if (!is_call) tell_of_part(part_events(block) + ".done", block, {{"part", part_of(block)}});
    tell_of_item("output_item.done", block, true);
  }

  void finish(const Delta& last) override {
    const std::string status = last.finish_reason == "length" ? "incomplete" : "completed";
    OrderedJson whole = response(status);
    if (status == "incomplete") whole["incomplete_details"]["reason"] = "max_output_tokens";
    whole["usage"] = {{"input_tokens", prompt_tokens()},
                      {"input_tokens_details", {{"cached_tokens", cached_tokens_}}},
                      {"output_tokens", written_tokens_},
                      {"output_tokens_details", {{"reasoning_tokens", 0}}},
                      {"total_tokens", prompt_tokens() + written_tokens_}};
    if (asked_->store != nullptr) keep(whole["output"]);
    generation_.streams ? tell(status, {{"response", whole}}) : write(to_text(whole));
  }

  // An id stands for a list of items: a response's for its whole conversation.
  void keep(const OrderedJson& output) const {
    OrderedJson conversation = asked_->items;
    for (const OrderedJson& item : output) {
      asked_->store->keep(item["id"], to_text(OrderedJson::array({item})));
      conversation.push_back(item);
    }
    asked_->store->keep(id_, to_text(conversation));
  }

  std::shared_ptr<const Asked> asked_;
  std::string id_ = "resp_" + random_id(24);
  std::time_t created_ = std::time(nullptr);
  size_t events_ = 0;
};

OrderedJson parts_of_item(const RequestField& content) {
  if (content.is_text()) return OrderedJson::array({ChatBuilder::text_part(content.text())});
  OrderedJson parts = OrderedJson::array();
  for (const RequestField& part : content.some_items(0, kMostMessages)) {
    const std::string type = part["type"].one_of({"input_text", "output_text", "refusal", "input_image"});
    parts.push_back(type == "input_image"
                        ? ChatBuilder::image_part(part["image_url"].text())
                        : ChatBuilder::text_part(part[type == "refusal" ? "refusal" : "text"].text()));
  }
  return parts;
}

// A conversation's items, with those that they refer to.
class ItemReader {
 public:
  ItemReader(ChatBuilder& chat, ResponseStore& store) : chat_(chat), store_(store) {}

  void add(const RequestField& item) {
    const std::string type =
        item.has("type")
            ? item["type"].one_of({"message", "function_call", "function_call_output", "reasoning", "item_reference"})
        : item.has("id") && !item.has("role") ? "item_reference"
                                              : "message";
    if (type == "item_reference") return add_stored(item["id"]);
    items.push_back(item.json());
    if (type == "function_call")
      return chat_.add_call(item["call_id"].text(), item["name"].text(), item["arguments"].text());
    if (type == "function_call_output") {
      const OrderedJson pictures = chat_.add_result(item["call_id"].text(), parts_of_item(item["output"]));
      if (!pictures.empty()) chat_.add_message("user", pictures);
    } else if (type == "reasoning") {
      const bool has_content = !item["content"].any_items(kMostMessages).empty();
      for (const RequestField& part : item[has_content ? "content" : "summary"].any_items(kMostMessages))
        chat_.add_words("reasoning_content", part["text"].text());
    } else if (const std::string role = item["role"].one_of({"system", "developer", "user", "assistant"});
               role != "assistant") {
      chat_.add_message(role, parts_of_item(item["content"]));
    } else {
      for (const OrderedJson& part : parts_of_item(item["content"])) chat_.add_words("content", part.value("text", ""));
    }
  }

  void add_stored(const RequestField& id) {
    constexpr size_t kMostBytes = size_t{16} << 20;
    const std::optional<std::string> text = store_.find(id.text());
    if (!text) {
      throw id.refusal("names nothing that the server still has", "send the earlier messages themselves",
                       "previous_response_not_found");
    }
    stored_bytes_ += text->size();
    if (stored_bytes_ > kMostBytes) throw id.refusal("brings the conversation to over 16 MiB", "begin a new one");
    const OrderedJson stored = OrderedJson::parse(*text);
    for (const RequestField& item : RequestField(stored).items()) add(item);
  }

  OrderedJson items = OrderedJson::array();

 private:
  ChatBuilder& chat_;
  ResponseStore& store_;
  size_t stored_bytes_ = 0;
};

void add_response_options(const RequestField& body, ChatBuilder& chat) {
  chat.copy(body, {"temperature", "top_p", "top_k", "min_p", "seed", "stream", "parallel_tool_calls", "truncation"});
  if (body.has("max_output_tokens")) chat.request["max_tokens"] = body["max_output_tokens"].integer(1, INT32_MAX);
  if (body["reasoning"].has("effort")) chat.request["reasoning_effort"] = body["reasoning"]["effort"].text();
  if (body["background"].flag(false))
    throw body["background"].refusal("is not supported", "leave it out", "unsupported_value");
  if (body["top_logprobs"].integer(0, kMostTopLogprobs, 0) > 0)
    throw body["top_logprobs"].refusal("is not supported here", "use /v1/chat/completions", "unsupported_value");
  for (const RequestField& tool : body["tools"].any_items(kMostTools)) {
    static_cast<void>(tool["type"].one_of({"function"}));
    chat.add_tool(tool, tool["parameters"]);
  }
  if (const RequestField choice = body["tool_choice"]; choice.is_text()) {
    chat.request["tool_choice"] = choice.text();
  } else if (choice && !choice["type"].one_of({"function"}).empty()) {
    chat.demand_tool(choice["name"]);
  }
  const RequestField format = body["text"]["format"];
  const std::string type = format ? format["type"].one_of({"text", "json_object", "json_schema"}) : "text";
  if (type == "json_object") chat.request["response_format"]["type"] = type;
  if (type == "json_schema") chat.demand_schema(format["schema"]);
}

OrderedJson settings_of_response(const RequestField& body) {
  OrderedJson settings{{"instructions", nullptr},
                       {"max_output_tokens", nullptr},
                       {"previous_response_id", nullptr},
                       {"temperature", nullptr},
                       {"top_p", nullptr},
                       {"reasoning", nullptr},
                       {"parallel_tool_calls", true},
                       {"tool_choice", "auto"},
                       {"tools", OrderedJson::array()},
                       {"text", {{"format", {{"type", "text"}}}}},
                       {"truncation", "disabled"},
                       {"store", true},
                       {"metadata", OrderedJson::object()}};
  for (const auto& [key, value] : settings.items()) {
    if (body.has(key)) value = body[key].json();
  }
  return settings;
}

}  // namespace

Translation translate_responses(const RequestField& body, ResponseStore& store) {
  body.allow_only({"model", "input", "instructions", "previous_response_id", "store", "max_output_tokens",
                   "temperature", "top_p", "top_k", "min_p", "seed", "stream", "tools", "tool_choice",
                   "parallel_tool_calls", "text", "reasoning", "truncation", "background", "top_logprobs",
                   // Only hints.
                   "include", "stream_options", "metadata", "user", "service_tier", "safety_identifier",
                   "prompt_cache_key", "prompt_cache_retention", "max_tool_calls", "keep_alive", "cache_prompt"});
  ChatBuilder chat;
  add_response_options(body, chat);
  if (body.has("instructions") && !body["instructions"].text().empty())
    chat.add_message("system", body["instructions"].text());
  ItemReader reader(chat, store);
  if (body.has("previous_response_id")) reader.add_stored(body["previous_response_id"]);
  if (const RequestField input = body["input"]; input.is_text()) {
    const OrderedJson question{{"role", "user"}, {"content", input.text()}};
    reader.add(RequestField(question));
  } else {
    for (const RequestField& item : input.some_items(1, kMostMessages)) reader.add(item);
  }
  const bool is_kept = body["store"].flag(true);
  const auto asked = std::make_shared<const Asked>(
      Asked{settings_of_response(body), is_kept ? std::move(reader.items) : OrderedJson(), is_kept ? &store : nullptr});
  return {std::move(chat.request), [asked](Generation generation, std::shared_ptr<Outbox> outbox) {
            return std::make_shared<ResponseWriter>(std::move(generation), std::move(outbox), asked);
          }};
}

}  // namespace hexcast::server
