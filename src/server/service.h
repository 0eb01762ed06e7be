#pragma once

#include <deque>
#include <optional>

#include "runtime/decoder/model.h"
#include "runtime/speech/speech_model.h"
#include "runtime/tensor/text_encoder.h"
#include "server/engine.h"
#include "server/http/outbox.h"
#include "server/language.h"
#include "server/request/generation.h"

namespace hexcast::server {

struct ServiceOptions {
  ModelOptions model;
  size_t parallel = 8;
  bool speculate = true;
};

// OpenAI's routes, apart from HTTP. Any thread may call them, and a bad request is an ApiError.
class Service {
 public:
  // `arguments` has what the user called each bundle. `threads` and `reporter` must outlive it.
  Service(const std::vector<Bundle>& bundles, const std::vector<fs::path>& arguments, const ServiceOptions& options,
          ThreadPool& threads, Reporter& reporter);

  // OpenAI's list of models, each with its kind, context and device too.
  [[nodiscard]] OrderedJson models() const;
  std::shared_ptr<Outbox> chat(const RequestField& body);
  std::shared_ptr<Outbox> complete(const RequestField& body);
  std::shared_ptr<Outbox> embed(const RequestField& body);
  std::shared_ptr<Outbox> rerank(const RequestField& body);
  std::shared_ptr<Outbox> transcribe(const RequestField& form);
  std::shared_ptr<Outbox> translate(const RequestField& form);

  // How many tokens the CPU has run again after an overflow on the NPU.
  [[nodiscard]] uint64_t recomputed_tokens() const { return recomputed_tokens_; }
  [[nodiscard]] const Engine& engine() const { return *engine_; }
  [[nodiscard]] MemoryBudget& budget() { return budget_; }

 private:
  enum class Kind : uint8_t { Language, Embedding, Reranker, Speech };

  struct Served {
    std::string name;
    std::string argument;  // which a request may give too
    Kind kind = Kind::Language;
    size_t context = 0;
    std::atomic<Device> device = Device::Cpu;  // Device::Auto may leave the NPU at any call
    std::unique_ptr<Model> model;              // this and the next, or else one of the others
    std::shared_ptr<Language> language;
    const Served* base = nullptr;  // of an adapter, which shares its language
    int32_t adapter = 0;
    std::unique_ptr<TextEncoder> encoder;
    std::unique_ptr<SpeechModel> speech;
  };

  static std::unique_ptr<Scheduler> open_language(Served& served, const Bundle& bundle, const ServiceOptions& options,
                                                  ThreadPool& threads, Reporter& reporter);
  void give_names(const std::vector<Bundle>& bundles);
  void offer_adapters(const std::vector<Bundle>& bundles);
  std::shared_ptr<Outbox> generate(Generation generation, const Served& served);
  void note_devices();
  [[nodiscard]] const Served& chosen(const RequestField& body, Kind kind) const;

  MemoryBudget budget_;
  std::deque<Served> served_;
  std::atomic<uint64_t> recomputed_tokens_ = 0;
  std::time_t created_ = std::time(nullptr);
  std::unique_ptr<Engine> engine_;
};

}  // namespace hexcast::server
