#include "server/dialects/anthropic.h"

#include "server/dialects/block_writer.h"
#include "server/request/messages.h"
#include "server/request/tools.h"

namespace hexcast::server {
namespace {

class MessageWriter final : public BlockWriter {
 public:
  using BlockWriter::BlockWriter;

 private:
  static OrderedJson json_of(const Block& block) {
    if (block.kind == Block::Text) return {{"type", "text"}, {"text", block.text}};
    if (block.kind == Block::Reasoning) return {{"type", "thinking"}, {"thinking", block.text}, {"signature", ""}};
    return {{"type", "tool_use"},
            {"id", block.call_id},
            {"name", block.name},
            {"input", block.text.empty() ? OrderedJson::object() : arguments_object(block.text)}};
  }

  // Anthropic counts cached tokens apart from the others.
  [[nodiscard]] OrderedJson usage() const {
    return {{"input_tokens", prompt_tokens() - cached_tokens_},
            {"cache_read_input_tokens", cached_tokens_},
            {"cache_creation_input_tokens", 0},
            {"output_tokens", written_tokens_}};
  }

  [[nodiscard]] OrderedJson message() const {
    OrderedJson content = OrderedJson::array();
    for (const Block& block : blocks_) content.push_back(json_of(block));
    return {{"id", id_},          {"type", "message"},      {"role", "assistant"},      {"model", generation_.model},
            {"content", content}, {"stop_reason", nullptr}, {"stop_sequence", nullptr}, {"usage", usage()}};
  }

  void tell_of_block(const char* type, OrderedJson data) {
    data.update({{"type", type}, {"index", blocks_.size() - 1}});
    write(named_event(data));
  }

  void start() override { write(named_event({{"type", "message_start"}, {"message", message()}})); }
  void open(const Block& block) override { tell_of_block("content_block_start", {{"content_block", json_of(block)}}); }
  void close(const Block& /*block*/) override { tell_of_block("content_block_stop", OrderedJson::object()); }

  void grow(const Block& block, const std::string& piece) override {
    const OrderedJson delta = block.kind == Block::Text ? OrderedJson{{"type", "text_delta"}, {"text", piece}}
                              : block.kind == Block::Reasoning
                                  ? OrderedJson{{"type", "thinking_delta"}, {"thinking", piece}}
                                  : OrderedJson{{"type", "input_json_delta"}, {"partial_json", piece}};
    tell_of_block("content_block_delta", {{"delta", delta}});
  }

  void finish(const Delta& last) override {
    OrderedJson ending{{"stop_reason", "end_turn"}, {"stop_sequence", nullptr}};
    if (last.finish_reason == "tool_calls") {
      ending["stop_reason"] = "tool_use";
    } else if (last.finish_reason == "length") {
      ending["stop_reason"] =
          written_tokens_ == generation_.max_tokens ? "max_tokens" : "model_context_window_exceeded";
    } else if (!last.stop.empty()) {
      ending = {{"stop_reason", "stop_sequence"}, {"stop_sequence", last.stop}};
    }
    if (generation_.streams) {
      write(named_event({{"type", "message_delta"}, {"delta", ending}, {"usage", usage()}}));
      return write(named_event({{"type", "message_stop"}}));
    }
    OrderedJson whole = message();
    whole.update(ending);
    write(to_text(whole));
  }

  std::string id_ = "msg_" + random_id(24);
};

OrderedJson part_of_block(const RequestField& block) {
  if (block["type"].one_of({"text", "image"}) == "text") return ChatBuilder::text_part(block["text"].text());
  static_cast<void>(block["source"]["type"].one_of({"base64"}));
  return ChatBuilder::image_part("data:;base64," + block["source"]["data"].text());
}

OrderedJson parts_of_result(const RequestField& content) {
  if (content.is_text()) return OrderedJson::array({ChatBuilder::text_part(content.text())});
  OrderedJson parts = OrderedJson::array();
  for (const RequestField& block : content.any_items(kMostMessages)) parts.push_back(part_of_block(block));
  return parts;
}

void add_user_blocks(const RequestField& content, ChatBuilder& chat) {
  OrderedJson parts = OrderedJson::array();
  for (const RequestField& block : content.some_items(1, kMostMessages)) {
    if (block["type"].one_of({"text", "image", "tool_result"}) != "tool_result") {
      parts.push_back(part_of_block(block));
      continue;
    }
    const OrderedJson pictures = chat.add_result(block["tool_use_id"].text(), parts_of_result(block["content"]));
    parts.insert(parts.end(), pictures.begin(), pictures.end());
  }
  if (!parts.empty()) chat.add_message("user", std::move(parts));
}

void add_assistant_blocks(const RequestField& content, ChatBuilder& chat) {
  chat.add_words("content", "");
  for (const RequestField& block : content.some_items(0, kMostMessages)) {
    const std::string type = block["type"].one_of({"text", "thinking", "redacted_thinking", "tool_use"});
    if (type == "text") chat.add_words("content", block["text"].text());
    if (type == "thinking") chat.add_words("reasoning_content", block["thinking"].text());
    if (type == "tool_use") chat.add_call(block["id"].text(), block["name"].text(), to_text(block["input"].object()));
  }
}

void add_anthropic_tools(const RequestField& body, ChatBuilder& chat) {
  for (const RequestField& tool : body["tools"].any_items(kMostTools)) {
    if (tool.has("type")) static_cast<void>(tool["type"].one_of({"custom"}));
    chat.add_tool(tool, tool["input_schema"]);
  }
  const RequestField choice = body["tool_choice"];
  if (!choice) return;
  const std::string mode = choice["type"].one_of({"auto", "any", "tool", "none"});
  chat.request["tool_choice"] = mode == "any" ? "required" : mode;
  if (mode == "tool") chat.demand_tool(choice["name"]);
  chat.request["parallel_tool_calls"] = !choice["disable_parallel_tool_use"].flag(false);
}

}  // namespace

Translation translate_messages(const RequestField& body) {
  body.allow_only({"model",         "messages",    "system",       "max_tokens",    "stop_sequences",
                   "stream",        "temperature", "top_p",        "top_k",         "min_p",
                   "seed",          "tools",       "tool_choice",  "thinking",      "output_config",
                   "output_format", "metadata",    "service_tier", "cache_control", "context_management",
                   "inference_geo"});
  ChatBuilder chat;
  chat.copy(body, {"max_tokens", "stream", "temperature", "top_p", "top_k", "min_p", "seed"});
  if (body.has("stop_sequences")) chat.request["stop"] = body["stop_sequences"].texts();
  if (body.has("system")) chat.add_message("system", read_content(body["system"]));
  for (const RequestField& message : body["messages"].some_items(1, kMostMessages)) {
    const std::string role = message["role"].one_of({"user", "assistant"});
    const RequestField content = message["content"];
    if (content.is_text()) {
      chat.add_message(role, content.text());
    } else {
      (role == "user" ? add_user_blocks : add_assistant_blocks)(content, chat);
    }
    chat.request["continue_final_message"] = role == "assistant";
  }
  add_anthropic_tools(body, chat);
  chat.set_thinking(body.has("thinking") &&
                    body["thinking"]["type"].one_of({"enabled", "adaptive", "disabled"}) != "disabled");
  for (const RequestField& format : {body["output_format"], body["output_config"]["format"]}) {
    if (format) chat.demand_schema(format["schema"]);
  }
  return {std::move(chat.request), [](Generation generation, std::shared_ptr<Outbox> outbox) {
            return std::make_shared<MessageWriter>(std::move(generation), std::move(outbox));
          }};
}

}  // namespace hexcast::server
