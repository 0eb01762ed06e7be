#include <fmt/format.h>

#include "graph/adapters.h"
#include "server/answer/answer_job.h"
#include "server/answer/completion_writer.h"
#include "server/dialects/anthropic.h"
#include "server/dialects/ollama.h"
#include "server/dialects/responses.h"
#include "server/encoder_routes.h"
#include "server/service.h"
#include "server/speech_routes.h"

namespace hexcast::server {
namespace {

constexpr std::array<std::string_view, 6> kPathsWithoutBody{"/",         "/health", "/v1/models",
                                                            "/api/tags", "/api/ps", "/api/version"};
// Clients read from it which of Ollama's features they may use.
constexpr std::string_view kOllamaVersion = "0.12.0";

ApiError no_route(std::string_view method, std::string_view path, bool takes_body) {
  const std::string cause = fmt::format("there is no route {} {:.200}", method, path);
  if (takes_body || std::ranges::count(kPathsWithoutBody, path) != 0)
    return {ApiError::kWrongMethod, cause, takes_body ? "use POST" : "use GET"};
  return {ApiError::kNotFound, cause,
          "use /v1/models, /v1/chat/completions, /v1/responses, /v1/messages, /api/chat, or another that "
          "docs/server.md lists",
          "unknown_url"};
}

}  // namespace

const std::map<std::string_view, Service::Route>& Service::routes() {
  using Body = const RequestField&;
  const auto encoding = [](auto start, Kind kind) {
    return [=](Service& self, Body body) {
      const Served& served = self.chosen(body, kind);
      return start(body, *served.encoder, served.name, *self.engine_, self.budget_);
    };
  };
  const auto hearing = [](bool translates) {
    return [=](Service& self, Body body) {
      return start_transcription(body, translates, *self.chosen(body, Kind::Speech).speech, *self.engine_,
                                 self.budget_);
    };
  };
  static const std::map<std::string_view, Route> kRoutes{
      {"/v1/chat/completions", [](Service& self, Body body) { return self.generate(body, body, true); }},
      {"/v1/completions", [](Service& self, Body body) { return self.generate(body, body, false); }},
      {"/v1/responses",
       [](Service& self, Body body) { return self.generate(body, translate_responses(body, self.responses_)); }},
      {"/v1/responses/input_tokens",
       [](Service& self, Body body) { return self.count(body, translate_responses(body, self.responses_)); }},
      {"/v1/messages", [](Service& self, Body body) { return self.generate(body, translate_messages(body)); }},
      {"/v1/messages/count_tokens",
       [](Service& self, Body body) { return self.count(body, translate_messages(body)); }},
      {"/api/chat", [](Service& self, Body body) { return self.generate(body, translate_ollama_chat(body)); }},
      {"/api/generate", [](Service& self, Body body) { return self.generate(body, translate_ollama_generate(body)); }},
      {"/api/show",
       [](Service& self, Body body) {
         const Served* served = self.named(body);
         return self.respond_with(
             ollama_show(self.entry_of(served != nullptr ? *served : self.chosen(body, Kind::Language))));
       }},
      {"/v1/embeddings", encoding(start_embeddings, Kind::Embedding)},
      {"/api/embed", encoding(start_ollama_embeddings, Kind::Embedding)},
      {"/api/embeddings", encoding(start_ollama_embeddings, Kind::Embedding)},
      {"/v1/rerank", encoding(start_reranking, Kind::Reranker)},
      {"/v1/audio/transcriptions", hearing(false)},
      {"/v1/audio/translations", hearing(true)},
      {"/tokenize", &Service::tokenize},
      {"/detokenize", &Service::detokenize}};
  return kRoutes;
}

void Service::check_takes_body(std::string_view method, std::string_view path) {
  if (method != "POST" || !routes().contains(path)) throw no_route(method, path, routes().contains(path));
}

std::shared_ptr<Outbox> Service::start(std::string_view path, const RequestField& body) {
  check_takes_body("POST", path);
  return routes().at(path)(*this, body);
}

OrderedJson Service::get(std::string_view path) const {
  constexpr std::string_view kOneModel = "/v1/models/";
  if (path == "/v1/models") return {{"object", "list"}, {"data", models()}};
  if (path == "/api/version") return {{"version", kOllamaVersion}};
  if (path == "/api/tags" || path == "/api/ps") {
    OrderedJson tags;
    for (const OrderedJson& model : models()) tags.push_back(ollama_tag(model));
    return {{"models", tags}};
  }
  if (!path.starts_with(kOneModel)) throw no_route("GET", path, routes().contains(path));
  const std::string_view name = path.substr(kOneModel.size());
  const auto found = std::ranges::find(served_, name, &Served::name);
  if (found != served_.end()) return entry_of(*found);
  throw ApiError(ApiError::kNotFound, fmt::format("there is no model called {:.200}", name), "/v1/models lists them",
                 "model_not_found", "model");
}

std::shared_ptr<Outbox> Service::generate(const RequestField& body, const RequestField& request, bool is_chat,
                                          AnswerWriter::Factory make_writer) {
  const Served& served = chosen(body, Kind::Language);
  const Language& language = *served.language;
  Generation generation = is_chat ? read_chat_request(request, language) : read_completion_request(request, language);
  generation.model = served.name;
  for (Tokens& prompt : generation.prompts)
    prompt.front() = FirstToken{prompt.front(), served.adapter}.key(static_cast<int64_t>(language.vocabulary));
  if (!make_writer) {
    make_writer = [&language](Generation asked, std::shared_ptr<Outbox> outbox) {
      return std::make_shared<CompletionWriter>(std::move(asked), language, std::move(outbox));
    };
  }
  return start_generation(std::move(generation), make_writer, language, *engine_, budget_);
}

std::shared_ptr<Outbox> Service::generate(const RequestField& body, const Translation& translation) {
  if (translation.request.is_null()) return respond_with(ollama_loaded(chosen(body, Kind::Language).name));
  return generate(body, RequestField(translation.request), translation.request.contains("messages"),
                  translation.make_writer);
}

std::shared_ptr<Outbox> Service::count(const RequestField& body, const Translation& translation) {
  const Generation generation =
      read_chat_request(RequestField(translation.request), *chosen(body, Kind::Language).language, PromptUse::Counted);
  return respond_with({{"input_tokens", generation.prompts[0].size()}});
}

// vLLM calls the text "prompt", and llama.cpp's server "content".
std::shared_ptr<Outbox> Service::tokenize(const RequestField& body) {
  const Served* given = named(body);
  const bool may_be_encoder = !body.has("messages");
  const Served& served = may_be_encoder && given != nullptr && given->encoder          ? *given
                         : may_be_encoder && served_.size() == 1 && served_[0].encoder ? served_[0]
                                                                                       : chosen(body, Kind::Language);
  Tokens tokens;
  if (body.has("messages")) {
    tokens = read_chat_request(body, *served.language, PromptUse::Counted).prompts[0];
    std::ranges::replace(tokens, kPendingRow, -1);
  } else {
    body.allow_only({"model", "prompt", "content", "add_special_tokens", "add_special"});
    const bool is_content = body.has("content");
    const std::string& text = body[is_content ? "content" : "prompt"].text();
    const Tokenizer& tokenizer = served.encoder ? served.encoder->tokenizer() : served.language->tokenizer;
    const bool adds_special = body["add_special_tokens"].flag(body["add_special"].flag(!is_content));
    tokens = adds_special ? tokenizer.encode(text) : tokenizer.encode_bare(text);
  }
  return Outbox::holding(fmt::format(R"({{"count":{},"max_model_len":{},"tokens":[{}]}})", tokens.size(),
                                     served.context, fmt::join(tokens, ",")),
                         budget_);
}

std::shared_ptr<Outbox> Service::detokenize(const RequestField& body) {
  body.allow_only({"model", "tokens"});
  const Language& language = *chosen(body, Kind::Language).language;
  Tokens tokens;
  constexpr size_t kMostTokens = size_t{1} << 16;
  for (const RequestField& token : body["tokens"].some_items(0, kMostTokens))
    tokens.push_back(token.int32(0, static_cast<int32_t>(language.vocabulary) - 1));
  const std::string text = language.text_of(tokens);
  return respond_with({{"prompt", text}, {"content", text}});
}

}  // namespace hexcast::server
