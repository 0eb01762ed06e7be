#include "server/service.h"

#include <fmt/format.h>

#include <array>
#include <set>

#include "backend/htp/lower/decoder/lower.h"
#include "base/json.h"
#include "graph/adapters.h"
#include "runtime/tensor/bundled_network.h"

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

OpenBundle::OpenBundle(Bundle given, const ServiceOptions& options, ThreadPool& threads, Reporter& reporter)
    : bundle(std::move(given)) {
  ModelOptions device = options.model;
  if (bundle.component().is_decoder()) {
    constexpr size_t kMostContexts = 4;
    device.contexts = static_cast<int32_t>(std::min(options.parallel, kMostContexts));
    model = std::make_shared<Model>(bundle, device, threads, reporter);
  } else if (bundle.manifest().hears()) {
    speech = std::make_shared<SpeechModel>(SpeechModel::open(bundle, device, threads, reporter));
  } else {
    device.context = 0;
    if (device.device == Device::Hybrid && !bundle.component().pooling.empty()) device.device = Device::Htp;
    network = open_network(bundle, device, threads, reporter);
  }
}

Service::Service(const std::vector<OpenBundle>& bundles, const ServiceOptions& options, ThreadPool& threads,
                 Reporter& reporter) {
  std::vector<std::unique_ptr<Scheduler>> schedulers;
  for (const OpenBundle& open : bundles) {
    Served& served = served_.emplace_back();
    served.argument = open.argument;
    served.bundle = open.bundle;
    served.model = open.model;
    served.speech = open.speech;
    if (open.model) {
      schedulers.push_back(open_language(served, open, options));
      served.language->number = schedulers.size() - 1;
    } else if (open.speech) {
      served.kind = Kind::Speech;
      served.context = served.speech->context();
    } else {
      served.encoder = std::make_unique<TextEncoder>(open.bundle, options.model, threads, reporter, open.network);
      served.kind = served.encoder->task() == TextTask::Reranking ? Kind::Reranker : Kind::Embedding;
      served.context = served.encoder->most_tokens();
    }
  }
  give_names();
  offer_adapters();
  note_devices();
  engine_ = std::make_unique<Engine>(std::move(schedulers), [this] { note_devices(); });
}

// Models of one name and kind go by their arguments. Where only the kinds differ, an encoder adds its own.
void Service::give_names() {
  std::set<std::string> taken;
  for (Served& served : served_) {
    served.name = served.bundle->manifest().name;
    std::multiset<Kind> namesakes;
    for (const Served& other : served_) {
      if (other.bundle->manifest().name == served.name) namesakes.insert(other.kind);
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

void Service::offer_adapters() {
  for (size_t i = 0, bases = served_.size(); i < bases; ++i) {
    const Served& base = served_[i];
    if (!base.model) continue;
    for (const Adapters adapters(base.bundle->graph()); const std::string& name : adapters.names) {
      if (std::ranges::count(served_, name, &Served::name) != 0)
        throw UsageError(fmt::format("two of the models are called {}", name),
                         "compile the adapter under another name");
      Served& served = served_.emplace_back();
      served.name = served.argument = name;
      served.context = base.context;
      served.language = base.language;
      served.bundle = base.bundle;
      served.base = &base;
      served.adapter = adapters.number_of(name);
    }
  }
}

std::unique_ptr<Scheduler> Service::open_language(Served& served, const OpenBundle& open,
                                                  const ServiceOptions& options) {
  const Bundle& bundle = *served.bundle;
  Model& model = *served.model;
  model.open_all_files();
  Session& session = model.session();
  // The NPU's graphs keep the cache's last cells for the call's own tokens.
  const size_t usable =
      session.capacity() - (model.device() == Device::Cpu ? 0 : std::min<size_t>(htp::kShortCall, session.capacity()));
  ScheduleLimits limits{.parallel = options.parallel, .cells = usable - usable % CellPool::kPageCells};
  if (limits.cells == 0)
    throw Error("the context is too short to serve", "compile the model with --context 32 or more");
  limits.context = std::min<size_t>(limits.cells, model.context());
  limits.rows = model.prompt_step();
  if (options.speculate) limits.drafting = model.draft_cost();
  served.context = limits.context;
  served.language = std::make_shared<Language>(bundle.manifest().name, bundle.text(), open.tokenizer,
                                               session.vocabulary(), limits.context);
  if (bundle.manifest().sees()) {
    served.language->processor = open_image_processor(bundle);
    served.language->pictures = &model.pictures();
  }
  auto scheduler = std::make_unique<Scheduler>(session, limits, model.successors());
  scheduler->after_answer = std::bind_front(&Model::keep_prompt, &model);
  return scheduler;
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

OrderedJson Service::entry_of(const Served& served) const {
  const Bundle& bundle = *served.bundle;
  uint64_t bytes = 0;
  for (const auto& [name, file] : bundle.contents().files) bytes += file.bytes;
  OrderedJson entry{{"id", served.name},
                    {"object", "model"},
                    {"created", created_},
                    {"owned_by", "hexcast"},
                    {"kind", facts_of(served.kind).name},
                    {"context", served.context},
                    {"device", name_of(served.device.load())},
                    {"family", bundle.manifest().family},
                    {"parameters", bundle.manifest().parameters},
                    {"quant", bundle.component().recipe.name},
                    {"bytes", bytes},
                    {"digest", bundle.digest()}};
  if (served.base != nullptr) entry["parent"] = served.base->name;
  if (served.language && served.language->processor) entry["takes_images"] = true;
  if (served.language && served.language->assets.chat_template.find("enable_thinking") != std::string::npos)
    entry["thinks"] = true;
  return entry;
}

OrderedJson Service::models() const {
  OrderedJson list = OrderedJson::array();
  for (const Kind kind : {Kind::Language, Kind::Embedding, Kind::Reranker, Kind::Speech}) {
    for (const Served& served : served_) {
      if (served.kind == kind) list.push_back(entry_of(served));
    }
  }
  return list;
}

// Ollama's clients add a tag.
const Service::Served* Service::named(const RequestField& body) const {
  const std::string name = body["model"] ? body["model"].text() : "";
  for (const auto key : {&Served::name, &Served::argument}) {
    for (const Served& served : served_) {
      if (!name.empty() && (served.*key == name || served.*key + ":latest" == name)) return &served;
    }
  }
  return nullptr;
}

// Clients often have a name built in, so where there is no choice any name will do but that of another model.
const Service::Served& Service::chosen(const RequestField& body, Kind kind) const {
  const RequestField model = body["model"];
  const Served* given = named(body);
  const auto use_of = [](const Served& other) {
    return fmt::format("{} is a model of the kind {}, for {}", other.name, facts_of(other.kind).name,
                       facts_of(other.kind).route);
  };
  const std::string_view wanted = facts_of(kind).name;
  if (given != nullptr && given->kind == kind) return *given;
  std::vector<std::string_view> names;
  for (const Served& served : served_) {
    if (served.kind == kind) names.push_back(served.name);
  }
  if (names.empty()) {
    throw ApiError(
        ApiError::kNotFound,
        fmt::format("this server has no {} model: {}", wanted, use_of(given != nullptr ? *given : served_.front())),
        "start it with such a bundle too", "model_not_found", "model");
  }
  const std::string remedy = fmt::format("name one of: {}", fmt::join(names, ", "));
  if (given != nullptr) throw model.refusal(fmt::format("names no {} model: {}", wanted, use_of(*given)), remedy);
  const auto bases =
      std::ranges::count_if(served_, [&](const Served& each) { return each.kind == kind && each.base == nullptr; });
  if (names.size() == 1 || (!model && bases == 1)) return *std::ranges::find(served_, kind, &Served::kind);
  if (!model) throw model.refusal("is missing", remedy, "missing_required_parameter");
  throw ApiError(ApiError::kNotFound, fmt::format("there is no model called {:.200}", model.text()), remedy,
                 "model_not_found", "model");
}

}  // namespace hexcast::server
