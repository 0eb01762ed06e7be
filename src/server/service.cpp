#include "server/service.h"

#include <fmt/format.h>

#include <array>
#include <set>

#include "backend/htp/lower/decoder/lower.h"
#include "base/json.h"
#include "graph/adapters.h"
#include "server/answer/answer_job.h"
#include "server/encoder_routes.h"
#include "server/speech_routes.h"

namespace hexcast::server {
namespace {

struct KindOfModel {
  std::string_view name;
  std::string_view route;
};
// By Service::Kind.
constexpr std::array<KindOfModel, 4> kKindsOfModel{{{"language", "/v1/chat/completions"},
                                                    {"embedding", "/v1/embeddings"},
                                                    {"reranker", "/v1/rerank"},
                                                    {"speech", "/v1/audio/transcriptions"}}};

const KindOfModel& facts_of(auto kind) { return kKindsOfModel.at(static_cast<size_t>(kind)); }

}  // namespace

Service::Service(const std::vector<Bundle>& bundles, const std::vector<fs::path>& arguments,
                 const ServiceOptions& options, ThreadPool& threads, Reporter& reporter)
    : served_(bundles.size()) {
  std::vector<std::unique_ptr<Scheduler>> schedulers;
  for (size_t i = 0; i < bundles.size(); ++i) {
    Served& served = served_[i];
    served.argument = (arguments[i] / "").parent_path().generic_string();
    if (bundles[i].component().is_decoder()) {
      schedulers.push_back(open_language(served, bundles[i], options, threads, reporter));
      served.language->number = schedulers.size() - 1;
      continue;
    }
    if (bundles[i].manifest().hears()) {
      served.speech = std::make_unique<SpeechModel>(SpeechModel::open(bundles[i], options.model, threads, reporter));
      served.kind = Kind::Speech;
      served.context = served.speech->context();
      continue;
    }
    ModelOptions device = options.model;
    device.context = 0;
    if (device.device == Device::Hybrid) device.device = Device::Htp;
    served.encoder = std::make_unique<TextEncoder>(bundles[i], device, threads, reporter);
    served.kind = served.encoder->task() == TextTask::Reranking ? Kind::Reranker : Kind::Embedding;
    served.context = served.encoder->most_tokens();
  }
  give_names(bundles);
  offer_adapters(bundles);
  note_devices();
  engine_ = std::make_unique<Engine>(std::move(schedulers), [this] { note_devices(); });
}

// Models of one name and kind go by their arguments. Where only the kinds differ, an encoder adds its own.
void Service::give_names(const std::vector<Bundle>& bundles) {
  std::set<std::string> taken;
  for (size_t i = 0; i < bundles.size(); ++i) {
    Served& served = served_[i];
    served.name = bundles[i].manifest().name;
    std::multiset<Kind> namesakes;
    for (size_t other = 0; other < bundles.size(); ++other) {
      if (bundles[other].manifest().name == served.name) namesakes.insert(served_[other].kind);
    }
    if (namesakes.count(served.kind) > 1) {
      served.name = served.argument;
    } else if (namesakes.size() > 1 && served.kind != Kind::Language) {
      served.name += fmt::format("-{}", facts_of(served.kind).name);
    }
    if (!taken.insert(served.name).second)
      throw UsageError(fmt::format("two of the models are called {}", served.name), "give each model once");
    if (served.language) served.language->name = served.name;
  }
}

void Service::offer_adapters(const std::vector<Bundle>& bundles) {
  for (size_t i = 0; i < bundles.size(); ++i) {
    const Served& base = served_[i];
    if (!base.model) continue;
    for (const Adapters adapters(bundles[i].graph()); const std::string& name : adapters.names) {
      if (std::ranges::count(served_, name, &Served::name) != 0)
        throw UsageError(fmt::format("two of the models are called {}", name),
                         "compile the adapter under another name");
      Served& served = served_.emplace_back();
      served.name = served.argument = name;
      served.context = base.context;
      served.language = base.language;
      served.base = &base;
      served.adapter = adapters.number_of(name);
    }
  }
}

std::unique_ptr<Scheduler> Service::open_language(Served& served, const Bundle& bundle, const ServiceOptions& options,
                                                  ThreadPool& threads, Reporter& reporter) {
  constexpr size_t kMostContexts = 4;
  ModelOptions device = options.model;
  device.contexts = static_cast<int32_t>(std::min(options.parallel, kMostContexts));
  served.model = std::make_unique<Model>(bundle, device, threads, reporter);
  Model& model = *served.model;
  model.open_all_files();
  Session& session = model.session();
  // The NPU's graphs keep the cache's last cells for the call's own tokens.
  const size_t usable =
      session.capacity() - (model.device() == Device::Cpu ? 0 : std::min<size_t>(htp::kShortCall, session.capacity()));
  ScheduleLimits limits{.parallel = options.parallel, .cells = usable - usable % CellPool::kPageCells};
  if (limits.cells == 0)
    throw Error("the context is too short to serve", "compile the model with --context 32 or more");
  limits.context = std::min<size_t>(limits.cells, context_of(bundle, device));
  limits.rows = model.prompt_step();
  if (options.speculate) limits.drafting = model.draft_cost();
  served.context = limits.context;
  served.language =
      std::make_shared<Language>(bundle.manifest().name, bundle.text(), session.vocabulary(), limits.context);
  if (bundle.manifest().sees()) {
    served.language->processor = open_image_processor(bundle);
    served.language->pictures = &model.pictures();
  }
  return std::make_unique<Scheduler>(session, limits, model.successors());
}

void Service::note_devices() {
  uint64_t recomputed = 0;
  for (Served& served : served_) {
    served.device = served.base != nullptr ? served.base->device.load()
                    : served.model         ? served.model->device()
                    : served.speech        ? served.speech->encoder().device
                                           : served.encoder->network().device;
    if (served.model) recomputed += served.model->usage().recomputed_tokens;
  }
  recomputed_tokens_ = recomputed;
}

OrderedJson Service::models() const {
  OrderedJson list = OrderedJson::array();
  for (const Kind kind : {Kind::Language, Kind::Embedding, Kind::Reranker, Kind::Speech}) {
    for (const Served& served : served_) {
      if (served.kind != kind) continue;
      list.push_back({{"id", served.name},
                      {"object", "model"},
                      {"created", created_},
                      {"owned_by", "hexcast"},
                      {"kind", facts_of(kind).name},
                      {"context", served.context},
                      {"device", name_of(served.device.load())}});
      if (served.base != nullptr) list.back()["parent"] = served.base->name;
      if (served.language && served.language->processor) list.back()["takes_images"] = true;
    }
  }
  return list;
}

// Clients often have a name built in, so where there is no choice any name will do but that of another model.
const Service::Served& Service::chosen(const RequestField& body, Kind kind) const {
  const RequestField model = body["model"];
  const std::string name = model ? model.text() : "";
  auto named = std::ranges::find(served_, name, &Served::name);
  if (named == served_.end()) named = std::ranges::find(served_, name, &Served::argument);
  const auto use_of = [](const Served& other) {
    return fmt::format("{} is a model of the kind {}, for {}", other.name, facts_of(other.kind).name,
                       facts_of(other.kind).route);
  };
  const std::string_view wanted = facts_of(kind).name;
  if (named != served_.end() && named->kind == kind) return *named;
  std::vector<std::string_view> names;
  for (const Served& served : served_) {
    if (served.kind == kind) names.push_back(served.name);
  }
  if (names.empty()) {
    throw ApiError(ApiError::kNotFound,
                   fmt::format("this server has no {} model: {}", wanted,
                               use_of(named != served_.end() ? *named : served_.front())),
                   "start it with such a bundle too", "model_not_found", "model");
  }
  const std::string remedy = fmt::format("name one of: {}", fmt::join(names, ", "));
  if (named != served_.end()) throw model.refusal(fmt::format("names no {} model: {}", wanted, use_of(*named)), remedy);
  if (names.size() == 1) return *std::ranges::find(served_, kind, &Served::kind);
  if (!model) throw model.refusal("is missing", remedy, "missing_required_parameter");
  throw ApiError(ApiError::kNotFound, fmt::format("there is no model called {:.200}", name), remedy, "model_not_found",
                 "model");
}

std::shared_ptr<Outbox> Service::generate(Generation generation, const Served& served) {
  generation.model = served.name;
  for (Tokens& prompt : generation.prompts)
    prompt.front() = FirstToken{prompt.front(), served.adapter}.key(static_cast<int64_t>(served.language->vocabulary));
  return start_generation(std::move(generation), *served.language, *engine_, budget_);
}

std::shared_ptr<Outbox> Service::chat(const RequestField& body) {
  const Served& served = chosen(body, Kind::Language);
  return generate(read_chat_request(body, *served.language), served);
}

std::shared_ptr<Outbox> Service::complete(const RequestField& body) {
  const Served& served = chosen(body, Kind::Language);
  return generate(read_completion_request(body, *served.language), served);
}

std::shared_ptr<Outbox> Service::embed(const RequestField& body) {
  const Served& served = chosen(body, Kind::Embedding);
  return start_embeddings(body, *served.encoder, served.name, *engine_, budget_);
}

std::shared_ptr<Outbox> Service::transcribe(const RequestField& form) {
  return start_transcription(form, false, *chosen(form, Kind::Speech).speech, *engine_, budget_);
}

std::shared_ptr<Outbox> Service::translate(const RequestField& form) {
  return start_transcription(form, true, *chosen(form, Kind::Speech).speech, *engine_, budget_);
}

std::shared_ptr<Outbox> Service::rerank(const RequestField& body) {
  const Served& served = chosen(body, Kind::Reranker);
  return start_reranking(body, *served.encoder, served.name, *engine_, budget_);
}

}  // namespace hexcast::server
