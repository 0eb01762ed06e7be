#include <fmt/format.h>

#include "base/error.h"
#include "base/json.h"
#include "cli/commands.h"
#include "cli/commands/profile_report.h"
#include "cli/commands/timing.h"
#include "cli/open_network.h"
#include "cli/piped_prompt.h"
#include "cli/program.h"
#include "cli/terminal.h"
#include "formats/file_kind.h"
#include "graph/adapters.h"
#include "interop/pte_decoder.h"
#include "schema/sets.h"
#include "server/answer/stop_filter.h"
#include "server/answer/token_picker.h"
#include "text/chat/chat_prompt.h"
#include "text/text_stream.h"

namespace hexcast::cli {
namespace {

Tokens encode_prompt(const RunOptions& options, const TextAssets& text, const Tokenizer& tokenizer,
                     const ImageProcessor* processor = nullptr, std::span<const Image> images = {}) {
  if (text.chat_template.empty() && !options.system.empty()) {
    throw Error("the model has no chat template to put a system message in", "leave out --system");
  }
  if (images.empty() && (options.raw || text.chat_template.empty())) return tokenizer.encode(options.prompt);
  std::vector<Message> messages;
  if (!options.system.empty()) messages.push_back({"system", options.system});
  messages.push_back({"user", options.prompt, images.size()});
  // A schema leaves no room for thoughts.
  OrderedJson variables;
  if (!options.schema.empty()) variables["enable_thinking"] = false;
  const auto encode = [&] {
    return encode_chat(ChatTemplate(text), tokenizer, to_json(messages), variables, processor, images).tokens;
  };
  if (!images.empty()) return encode();
  try {
    return encode();
  } catch (const Error& error) {
    // A bundle's files cannot be mended in place.
    throw Error(error.cause(), "write the prompt in the model's own format, and give it with --raw");
  }
}

void check_same_vocabulary(const Tokenizer& tokenizer, const Bundle& draft) {
  const Tokenizer other(draft.text().tokenizer_json, "the draft's tokenizer");
  for (int32_t token = 0; token < std::max(tokenizer.size(), other.size()); ++token) {
    // Models of one family may differ in the special tokens that they add at the end.
    const bool added =
        token >= std::min(tokenizer.size(), other.size()) && (tokenizer.is_special(token) || other.is_special(token));
    if (added || tokenizer.bytes_of(token) == other.bytes_of(token)) continue;
    throw Error(fmt::format("the draft {} has another vocabulary: {} tokens against {}, differing from token {} on",
                            draft.folder().string(), other.size(), tokenizer.size(), token),
                "use a smaller model of the same family, or leave out --draft to guess from the text");
  }
}

std::string_view name_of(Ending ending) {
  return ending == Ending::StopToken ? "stop" : ending == Ending::TokenLimit ? "length" : "context";
}

Request make_request(const RunOptions& options, const TextAssets& assets, Tokens prompt) {
  Request request;
  request.prompt = std::move(prompt);
  request.max_tokens = options.max_tokens;
  request.sampling = resolve_sampling(options.sampling, assets.sampling, options.seed);
  request.stop_tokens = assets.stop_tokens;
  return request;
}

// Holds an answer to --schema.
class SchemaKeeper {
 public:
  SchemaKeeper(const RunOptions& options, const TextAssets& assets, const Tokenizer& tokenizer, Session& session,
               Request& request)
      : schema(parse_ordered_json(schema_text(options), "--schema")),
        guide_(std::make_shared<schema::TokenIndex>(tokenizer, assets.stop_tokens, session.vocabulary(),
                                                    chat_format_of("")),
               schema),
        picker_(request.sampling, none_, request.prompt) {
    request.is_complete = [this] { return guide_.is_finished(); };
    request.draw = [this, &session](std::span<const float> logits) {
      const int32_t token =
          picker_.pick(logits, &guide_, [&](std::span<const float> preference) { return session.rescore(preference); });
      guide_.accept(token);
      return token;
    };
  }
  SchemaKeeper(const SchemaKeeper&) = delete;
  SchemaKeeper& operator=(const SchemaKeeper&) = delete;
  ~SchemaKeeper() = default;

  OrderedJson schema;

 private:
  schema::JsonGuide guide_;
  server::Penalties none_;
  server::TokenPicker picker_;
};

// `model` is null for a .pte. Its device is read afterwards, since auto may fall back to the CPU in mid-answer.
OrderedJson respond(Session& session, Model* model, Request request, const RunOptions& options,
                    const TextAssets& assets, const Tokenizer& tokenizer, const Environment& environment) {
  const bool continues = options.raw || assets.chat_template.empty();
  TextStream stream(tokenizer, continues ? TextStream::Start::Continuation : TextStream::Start::NewText);
  server::StopFilter stops(options.stops);
  request.is_complete = [&] { return stops.has_stopped(); };
  std::optional<SchemaKeeper> keeper;
  if (!options.schema.empty()) keeper.emplace(options, assets, tokenizer, session, request);
  const bool is_held = keeper && schema::has_sets(keeper->schema);
  std::string text;
  const auto emit = [&](const std::string& piece) {
    text += piece;
    if (!environment.json && !is_held) print(piece);
  };
  AnswerClock clock;
  const bool has_cache = model != nullptr && !options.model.prompt_cache.empty() && !request.prompt.empty();
  const size_t cached = has_cache ? model->read_prompt(request.prompt, environment.reporter) : 0;
  const Answer answer = generate(session, request, [&](int32_t token) {
    clock.note_token();
    emit(stops.push(keeper && tokenizer.is_special(token) ? stream.spell(token) : stream.push(token)));
  });
  emit(stops.push(stream.finish()));
  if (!stops.has_stopped()) emit(stops.rest());
  if (is_held) text = schema::without_repeats(text, keeper->schema);
  if (is_held && !environment.json) print(text);

  const bool emulated = model != nullptr ? model->emulated() : local_soc() == nullptr;
  OrderedJson result{{"text", text},
                     {"tokens", answer.tokens},
                     {"device", name_of(model != nullptr ? model->device() : Device::Htp)},
                     {"emulated", emulated},
                     {"prompt_tokens", request.prompt.size()},
                     {"cached_tokens", cached},
                     {"ending", name_of(answer.ending)},
                     {"guessed", answer.drafted},
                     {"guessed_right", answer.accepted}};
  if (model != nullptr && model->usage().cycles > 0)
    result["estimated_cycles"] = model->usage().cycles + model->vision_usage().cycles;
  if (!environment.json && !text.ends_with('\n')) print("\n");
  clock.report(request.prompt.size() - cached, answer.tokens.size(), emulated, environment.reporter);
  if (has_cache && options.max_tokens == 0) session.catch_up(request.prompt, 0);
  if (has_cache) model->keep_prompt(0, request.prompt.size());
  if (answer.ending == Ending::ContextFull) {
    environment.reporter.notice(
        fmt::format("the answer stops here: the context of {} tokens is full", session.capacity()));
  }
  if (model != nullptr) report_recomputed(*model, result, environment.reporter);
  report_profile(options.model, emulated, result, environment.reporter);
  return result;
}

// It has no call that checks a few drafts cheaply, so none are made.
OrderedJson answer_with_pte(const RunOptions& options, const Environment& environment) {
  if (!options.images.empty()) throw takes_no_pictures("a .pte");
  if (!options.model.prompt_cache.empty())
    throw UsageError("a .pte's cache cannot be saved", "leave out --prompt-cache");
  if (!options.adapter.empty()) throw UsageError("a .pte has no adapters", "leave out --adapter");
  if (!options.draft.empty()) throw UsageError("a .pte cannot check a draft's guesses", "leave out --draft");
  const interop::PteLanguageModel model(interop::PteModel(options.bundle, options.model.qnn, environment.reporter));
  ModelSource source(options.bundle.string());
  source.tokenizer = options.tokenizer;
  const TextAssets assets = text_for_pte(source, model.vocabulary(), environment.reporter);
  const Tokenizer tokenizer(assets.tokenizer_json, options.tokenizer);
  const Request request = make_request(options, assets, encode_prompt(options, assets, tokenizer));
  check_fits("the prompt", request.prompt.size(), model.context(options.model));
  Session session = model.open(options.model, environment.threads);
  return respond(session, nullptr, request, options, assets, tokenizer, environment);
}

}  // namespace

std::string whole_prompt(const RunOptions& options, Reporter& reporter) {
  return options.document.empty() ? with_piped_document(options.prompt, reporter)
                                  : with_document(options.document, options.prompt);
}

std::string schema_text(const RunOptions& options) {
  return options.schema.starts_with('{') ? options.schema : read_text(options.schema);
}

void check_prompt(const RunOptions& options, const TextAssets& text, size_t context) {
  check_fits("the prompt", encode_prompt(options, text, Tokenizer(text.tokenizer_json, "the tokenizer")).size(),
             context);
}

OrderedJson answer_prompt(const RunOptions& options, const Environment& environment) {
  if (kind_of(options.bundle) == FileKind::Pte) return answer_with_pte(options, environment);
  const Bundle bundle = open_language_bundle(options.bundle);
  if (!options.tokenizer.empty()) {
    throw UsageError(fmt::format("{} is a bundle, which has its own tokenizer", options.bundle.string()),
                     "leave out --tokenizer");
  }
  const TextAssets assets = bundle.text();
  const Tokenizer tokenizer(assets.tokenizer_json, "the bundle's tokenizer");
  const std::unique_ptr<ImageProcessor> processor = options.images.empty() ? nullptr : open_image_processor(bundle);
  const std::vector<Image> images = open_images(options.images);
  Request request = make_request(options, assets, encode_prompt(options, assets, tokenizer, processor.get(), images));
  check_fits(images.empty() ? "the prompt" : "with its pictures, the prompt", request.prompt.size(),
             context_of(bundle, options.model));

  const int32_t adapter = Adapters(bundle.graph()).number_of(options.adapter);
  if (!request.prompt.empty())
    request.prompt.front() =
        FirstToken{request.prompt.front(), adapter}.key(bundle.graph().width(bundle.graph().output()));

  std::optional<Model> draft;
  if (!options.draft.empty()) {
    const Bundle small = open_language_bundle(options.draft);
    check_same_vocabulary(tokenizer, small);
    draft.emplace(small, ModelOptions{.qnn = options.model.qnn, .npu = {.power = options.model.npu.power}},
                  environment.threads, environment.reporter);
  }

  Model model(bundle, options.model, environment.threads, environment.reporter);
  if (options.speculate) {
    request.drafter = draft ? model_drafter(draft->session(), model.session().vocabulary(), model.draft_cost())
                            : recycling_drafter(model.draft_cost(), model.successors());
  }
  PicturedText pictured;
  if (!images.empty()) {
    pictured = model.pictures().fill(request.prompt, images, environment.reporter);
    request.prompt = pictured.tokens;
  }
  return respond(model.session(), &model, request, options, assets, tokenizer, environment);
}

void run_command(RunOptions options, const Environment& environment) {
  if (options.bundle.empty()) throw UsageError("MODEL is required", "see hexcast run --help");
  htp::Profile profile;
  if (options.profile) options.model.npu.profile = &profile;
  if (!options.has_prompt) {
    refuse_speech_model(options.bundle);
    if (takes_tensors(options.bundle)) return run_tensors(options, environment);
    if (options.tensors.inputs.empty() && options.tensors.input_list.empty()) {
      throw UsageError("--prompt is required, or --input for a model that takes tensors",
                       "give -p TEXT, or -p - for the standard input; see hexcast run --help");
    }
    throw Error(fmt::format("{} is a language model, which takes text, not tensors",
                            open_bundle(options.bundle).folder().string()),
                "give it a prompt with -p TEXT");
  }
  options.prompt = whole_prompt(options, environment.reporter);
  if (!options.schema.empty()) {
    options.schema = parse_ordered_json(schema_text(options), "--schema").dump();
    if (!options.schema.starts_with('{')) throw UsageError("--schema is not an object", "give a JSON schema");
  }
  // --tokenizer is for a .pte, and would be refused only after the compile.
  if (options.tokenizer.empty()) options.bundle = bundle_for(options.bundle, options.model, environment);
  if (!options.draft.empty()) options.draft = bundle_for(options.draft, {.qnn = options.model.qnn}, environment);
  const OrderedJson result = answer_prompt(options, environment);
  if (environment.json) print_json(result);
}

}  // namespace hexcast::cli
