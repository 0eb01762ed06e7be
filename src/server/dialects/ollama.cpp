#include "server/dialects/ollama.h"

#include <fmt/chrono.h>

#include <chrono>
#include <deque>

#include "server/dialects/block_writer.h"
#include "server/request/messages.h"
#include "server/request/tools.h"

namespace hexcast::server {
namespace {

std::string in_rfc_3339(std::time_t time) { return fmt::format("{:%FT%T}Z", fmt::gmtime(time)); }

class OllamaWriter final : public BlockWriter {
 public:
  OllamaWriter(Generation generation, std::shared_ptr<Outbox> outbox, bool is_chat)
      : BlockWriter(std::move(generation), std::move(outbox)), is_chat_(is_chat) {
    if (generation_.streams) outbox_->type = "application/x-ndjson";
  }

 private:
  using Clock = std::chrono::steady_clock;

  [[nodiscard]] OrderedJson line_with(std::span<const Block> blocks) const {
    OrderedJson line{{"model", generation_.model}, {"created_at", in_rfc_3339(std::time(nullptr))}, {"done", false}};
    OrderedJson& words = is_chat_ ? line["message"] : line;
    if (is_chat_) words["role"] = "assistant";
    words[is_chat_ ? "content" : "response"] = "";
    for (const Block& block : blocks) {
      if (block.kind == Block::Call) {
        words["tool_calls"].push_back(
            {{"id", block.call_id}, {"function", {{"name", block.name}, {"arguments", arguments_object(block.text)}}}});
        continue;
      }
      const char* key = block.kind == Block::Reasoning ? "thinking" : is_chat_ ? "content" : "response";
      words[key] = words.value(key, "") + block.text;
    }
    return line;
  }

  void grow(const Block& block, const std::string& piece) override {
    write(to_text(line_with(std::array{Block{block.kind, piece, block.name, "", block.call_id}})) + "\n");
  }

  void finish(const Delta& last) override {
    const auto since = [](Clock::time_point start, Clock::time_point end) {
      return std::chrono::nanoseconds(end - start).count();
    };
    OrderedJson line = line_with(generation_.streams ? std::span<const Block>() : std::span<const Block>(blocks_));
    line.update({{"done", true},
                 {"done_reason", last.finish_reason == "length" ? "length" : "stop"},
                 {"total_duration", since(asked_at_, Clock::now())},
                 {"load_duration", 0},
                 {"prompt_eval_count", prompt_tokens()},
                 {"prompt_eval_duration", since(asked_at_, first_token_at_)},
                 {"eval_count", written_tokens_},
                 {"eval_duration", since(first_token_at_, Clock::now())}});
    if (generation_.dropped_messages > 0) line["dropped_messages"] = generation_.dropped_messages;
    write(to_text(line) + "\n");
  }

  bool is_chat_;
  Clock::time_point asked_at_ = Clock::now();
};

void add_ollama_options(const RequestField& body, ChatBuilder& chat) {
  const RequestField options = body["options"];
  options.allow_only({"temperature", "top_p", "top_k", "min_p", "seed", "stop", "presence_penalty", "frequency_penalty",
                      "num_predict", "repeat_penalty",
                      // These are hints, or about loading the model, or what Ollama itself passes over.
                      "num_ctx", "num_keep", "num_batch", "num_gpu", "main_gpu", "num_thread", "use_mmap", "use_mlock",
                      "low_vram", "numa", "repeat_last_n", "typical_p", "tfs_z", "mirostat", "mirostat_tau",
                      "mirostat_eta", "penalize_newline"});
  chat.copy(options, {"temperature", "top_p", "top_k", "min_p", "stop", "presence_penalty", "frequency_penalty"});
  if (const int64_t seed = options["seed"].integer(-1, INT64_MAX, -1); seed >= 0) chat.request["seed"] = seed;
  const int64_t most = options["num_predict"].integer(-2, INT32_MAX, -1);
  chat.request["max_tokens"] = most > 0 ? most : -1;
  if (options.has("repeat_penalty"))
    chat.request["repetition_penalty"] = options["repeat_penalty"].number(0.1, kMostRepetitionPenalty);
  chat.request["stream"] = body["stream"].flag(true);
  if (body["logprobs"].flag(false)) throw body["logprobs"].refusal("is not supported here", "use /v1/chat/completions");
  const RequestField format = body["format"];
  if (format.is_text() && format.one_of({"json", ""}) == "json")
    chat.request["response_format"]["type"] = "json_object";
  if (format && !format.is_text()) chat.demand_schema(format);
}

void add_ollama_thinking(const RequestField& think, ChatBuilder& chat) {
  if (think) chat.set_thinking(think.is_text() || think.flag());
}

OrderedJson with_pictures(const std::string& text, const RequestField& images) {
  OrderedJson parts = OrderedJson::array();
  for (const RequestField& image : images.any_items(kMostPictures))
    parts.push_back(
        ChatBuilder::image_part(image.text().starts_with("data:") ? image.text() : "data:;base64," + image.text()));
  parts.push_back(ChatBuilder::text_part(text));
  return parts;
}

std::string text_if_any(const RequestField& field) { return field ? field.text() : ""; }

Translation for_ollama(OrderedJson request, bool is_chat) {
  return {std::move(request), [is_chat](Generation generation, std::shared_ptr<Outbox> outbox) {
            return std::make_shared<OllamaWriter>(std::move(generation), std::move(outbox), is_chat);
          }};
}

OrderedJson ollama_details(const OrderedJson& model) {
  return {{"format", "hexcast"},
          {"family", model["family"]},
          {"families", OrderedJson::array({model["family"]})},
          {"parameter_size", fmt::format("{:.0f}M", model["parameters"].get<double>() / 1e6)},
          {"quantization_level", model["quant"]}};
}

}  // namespace

Translation translate_ollama_chat(const RequestField& body) {
  body.allow_only({"model", "messages", "tools", "format", "options", "stream", "think", "truncate", "shift",
                   "keep_alive", "logprobs"});
  const std::vector<RequestField> messages = body["messages"].any_items(kMostMessages);
  if (messages.empty()) return {};
  ChatBuilder chat;
  add_ollama_options(body, chat);
  add_ollama_thinking(body["think"], chat);
  if (body["truncate"].flag(true)) chat.request["truncation"] = "auto";
  // Its calls need have no ids, and are then answered in order.
  std::deque<std::string> unanswered;
  size_t calls = 0;
  for (const RequestField& message : messages) {
    const std::string role = message["role"].one_of({"system", "user", "assistant", "tool"});
    chat.add_message(role, with_pictures(text_if_any(message["content"]), message["images"]));
    if (role == "tool") {
      OrderedJson& result = chat.request["messages"].back();
      if (message.has("tool_name")) result["name"] = message["tool_name"].text();
      if (!unanswered.empty()) result["tool_call_id"] = unanswered.front();
      if (!unanswered.empty()) unanswered.pop_front();
    }
    if (role != "assistant") continue;
    unanswered.clear();
    if (message.has("thinking")) chat.add_words("reasoning_content", message["thinking"].text());
    for (const RequestField& call : message["tool_calls"].any_items(kMostMessages)) {
      chat.add_call(unanswered.emplace_back(fmt::format("call{:05}", calls++)), call["function"]["name"].text(),
                    to_text(call["function"]["arguments"].object()));
    }
  }
  chat.request["continue_final_message"] = messages.back()["role"].text() == "assistant" && unanswered.empty();
  for (const RequestField& tool : body["tools"].any_items(kMostTools))
    chat.add_tool(tool["function"], tool["function"]["parameters"]);
  return for_ollama(std::move(chat.request), true);
}

Translation translate_ollama_generate(const RequestField& body) {
  body.allow_only({"model", "prompt", "system", "images", "raw", "format", "options", "stream", "think", "keep_alive",
                   "suffix", "template", "context", "logprobs"});
  for (const RequestField& field : {body["suffix"], body["template"], body["context"]}) {
    if (field && field.json() != "" && !field.json().empty())
      throw field.refusal("is not supported", "leave it out, or use /api/chat");
  }
  const std::string prompt = text_if_any(body["prompt"]), system = text_if_any(body["system"]);
  if (prompt.empty()) return {};
  ChatBuilder chat;
  add_ollama_options(body, chat);
  if (body["raw"].flag(false)) {
    if (!system.empty() || !body["images"].any_items(kMostPictures).empty())
      throw body["raw"].refusal("leaves no place for 'system' or 'images'", "leave it out");
    chat.request.erase("messages");
    chat.request["prompt"] = prompt;
  } else {
    add_ollama_thinking(body["think"], chat);
    if (!system.empty()) chat.add_message("system", system);
    chat.add_message("user", with_pictures(prompt, body["images"]));
  }
  return for_ollama(std::move(chat.request), false);
}

OrderedJson ollama_loaded(const std::string& model) {
  return {{"model", model}, {"created_at", in_rfc_3339(std::time(nullptr))},
          {"response", ""}, {"message", {{"role", "assistant"}, {"content", ""}}},
          {"done", true},   {"done_reason", "load"}};
}

OrderedJson ollama_tag(const OrderedJson& model) {
  return {{"name", model["id"]},
          {"model", model["id"]},
          {"modified_at", in_rfc_3339(model["created"])},
          {"size", model["bytes"]},
          {"digest", model["digest"]},
          {"context_length", model["context"]},
          {"details", ollama_details(model)}};
}

OrderedJson ollama_show(const OrderedJson& model) {
  const std::string family = model["family"];
  OrderedJson capabilities = OrderedJson::array();
  if (model["kind"] == "language") capabilities = OrderedJson::array({"completion", "tools"});
  if (model["kind"] == "embedding") capabilities.push_back("embedding");
  if (model.contains("takes_images")) capabilities.push_back("vision");
  if (model.contains("thinks")) capabilities.push_back("thinking");
  return {{"modified_at", in_rfc_3339(model["created"])},
          {"template", ""},
          {"details", ollama_details(model)},
          {"model_info",
           {{"general.architecture", family},
            {"general.parameter_count", model["parameters"]},
            {family + ".context_length", model["context"]}}},
          {"capabilities", capabilities}};
}

}  // namespace hexcast::server
