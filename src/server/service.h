#pragma once

#include <deque>
#include <optional>

#include "runtime/decoder/model.h"
#include "runtime/speech/speech_model.h"
#include "runtime/tensor/text_encoder.h"
#include "server/dialects/chat_builder.h"
#include "server/dialects/response_store.h"
#include "server/engine.h"
#include "server/language.h"
#include "server/outbox.h"
#include "server/request/generation.h"

namespace hexcast::server {

struct ServiceOptions {
  ModelOptions model;
  size_t parallel = 8;
  bool speculate = true;
};

// A bundle on its device: one of the three.
struct OpenBundle {
  // `threads` and `reporter` must outlive it.
  OpenBundle(Bundle given, const ServiceOptions& options, ThreadPool& threads, Reporter& reporter);

  Bundle bundle;
  std::string argument;  // what the user called it
  std::shared_ptr<Model> model;
  std::shared_ptr<SpeechModel> speech;
  std::shared_ptr<Network> network;
  std::optional<Tokenizer> tokenizer;  // the model's, if someone has read it already
};

// The routes, for the HTTP server and the library alike. Any thread may call them, and a bad request is an ApiError.
class Service {
 public:
  // `threads` and `reporter` must outlive it.
  Service(const std::vector<OpenBundle>& bundles, const ServiceOptions& options, ThreadPool& threads,
          Reporter& reporter);

  // Throws unless the path is a route that takes a body.
  static void check_takes_body(std::string_view method, std::string_view path);
  std::shared_ptr<Outbox> start(std::string_view path, const RequestField& body);
  // For the routes without one.
  [[nodiscard]] OrderedJson get(std::string_view path) const;

  // OpenAI's list of models, each with its kind, context and device too.
  [[nodiscard]] OrderedJson models() const;
  // Where the first runs now.
  [[nodiscard]] Device device() const { return served_.front().device; }

  // How many tokens the CPU has run again after an overflow on the NPU.
  [[nodiscard]] uint64_t recomputed_tokens() const { return recomputed_tokens_; }
  [[nodiscard]] Engine& engine() const { return *engine_; }
  [[nodiscard]] MemoryBudget& budget() { return budget_; }

 private:
  enum class Kind : uint8_t { Language, Embedding, Reranker, Speech };

  struct Served {
    std::string name;
    std::string argument;  // which a request may give too
    Kind kind = Kind::Language;
    size_t context = 0;
    std::optional<Bundle> bundle;
    std::atomic<Device> device = Device::Cpu;  // Device::Auto may leave the NPU at any call
    std::shared_ptr<Model> model;              // this and the next, or else one of the others
    std::shared_ptr<Language> language;
    const Served* base = nullptr;  // of an adapter, which shares its language
    int32_t adapter = 0;
    std::unique_ptr<TextEncoder> encoder;
    std::shared_ptr<SpeechModel> speech;
  };

  using Route = std::function<std::shared_ptr<Outbox>(Service&, const RequestField&)>;

  static std::unique_ptr<Scheduler> open_language(Served& served, const OpenBundle& open,
                                                  const ServiceOptions& options);
  void give_names();
  void offer_adapters();
  [[nodiscard]] OrderedJson entry_of(const Served& served) const;
  void note_devices();
  [[nodiscard]] const Served* named(const RequestField& body) const;
  [[nodiscard]] const Served& chosen(const RequestField& body, Kind kind) const;

  // In service_routes.cpp.
  static const std::map<std::string_view, Route>& routes();
  // `body` names the model.
  std::shared_ptr<Outbox> generate(const RequestField& body, const RequestField& request, bool is_chat,
                                   AnswerWriter::Factory make_writer = {});
  std::shared_ptr<Outbox> generate(const RequestField& body, const Translation& translation);
  std::shared_ptr<Outbox> count(const RequestField& body, const Translation& translation);
  std::shared_ptr<Outbox> tokenize(const RequestField& body);
  std::shared_ptr<Outbox> detokenize(const RequestField& body);
  std::shared_ptr<Outbox> respond_with(const OrderedJson& response) {
    return Outbox::holding(to_text(response), budget_);
  }

  MemoryBudget budget_;
  ResponseStore responses_;
  std::deque<Served> served_;
  std::atomic<uint64_t> recomputed_tokens_ = 0;
  std::time_t created_ = std::time(nullptr);
  std::unique_ptr<Engine> engine_;
};

}  // namespace hexcast::server
