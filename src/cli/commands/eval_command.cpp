#include <fmt/format.h>

#include <algorithm>

#include "base/error.h"
#include "base/json.h"
#include "cli/commands/eval_result.h"
#include "cli/commands/evaluated_model.h"
#include "cli/commands/profile_report.h"
#include "cli/terminal.h"
#include "formats/file_kind.h"
#include "graph/adapters.h"
#include "runtime/decoder/evaluate.h"
#include "text/tokenizer/tokenizer.h"

namespace hexcast::cli {
namespace {

constexpr size_t kDefaultTokens = 512;

// --params, --tokenizer and --like serve whichever of the two models are PyTorch files, or else the first checkpoint.
// They always serve a .pte.
ModelSource source_of(const std::string& model, const EvalOptions& options) {
  const auto is_torch = [](const std::string& name) { return kind_of(name) == FileKind::Torch; };
  const std::string& subject = options.subject.model;
  const std::string& first = Bundle::is_bundle(subject) && !options.reference.empty() ? options.reference : subject;
  const bool is_served = is_torch(subject) || is_torch(options.reference) ? is_torch(model) : model == first;
  ModelSource source = is_served || kind_of(model) == FileKind::Pte ? options.subject : ModelSource();
  source.model = model;
  return source;
}

Tokens read_tokens(const EvalOptions& options, const std::string& text, const std::vector<Image>& images,
                   EvaluatedModel& subject, const Environment& environment) {
  Reporter& reporter = environment.reporter;
  const Tokens question = images.empty() ? Tokens() : subject.question(options.prompt, images, environment);
  const Tokenizer tokenizer = subject.tokenizer();
  Tokens tokens = images.empty() ? tokenizer.encode(text) : tokenizer.encode_bare(text);
  if (text.empty() || tokens.empty())
    throw Error(fmt::format("{} holds no text", options.text.string()), "give another file");
  if (options.tokens > tokens.size()) {
    reporter.notice(fmt::format("{} has only {} tokens, so those are used", options.text.string(), tokens.size()));
  }
  const size_t context = subject.context(options.model);
  check_fits("with its pictures, the prompt", question.size(), context);
  tokens.resize(std::min(tokens.size(),
                         options.tokens != 0 ? options.tokens : std::min(kDefaultTokens, context - question.size())));
  tokens.insert(tokens.begin(), question.begin(), question.end());
  if ((options.layers || options.max_kl) && tokens.size() < 2) {
    throw Error("one token tests nothing, since no device runs the first", "give a longer text");
  }
  check_fits("the text", tokens.size(), context);
  return tokens;
}

void open_reference(std::optional<EvaluatedModel>& reference, const EvalOptions& options, const EvaluatedModel& subject,
                    const Environment& environment) {
  const auto open = [&](ModelSource source) {
    const Manifest* manifest = subject.manifest();
    if (manifest != nullptr && source.model == manifest->hub_id && !fs::exists(source.model)) {
      source.hub_commit = manifest->hub_commit;
      if (source.hub_commit.empty())
        environment.reporter.notice(
            "the bundle does not say which commit it came from, so the reference is the newest");
    }
    reference.emplace(source, options.model.qnn, environment).see_as(subject);
  };
  if (!options.reference.empty()) {
    open(source_of(options.reference, options));
  } else if (subject.manifest() != nullptr && !subject.manifest()->hub_id.empty() && options.adapter.empty()) {
    try {
      open(subject.manifest()->hub_id);
    } catch (const Error& error) {
      environment.reporter.notice(fmt::format("without its reference the KL is left out: {}", error.cause()));
    }
  }
  if (!reference && (options.max_kl || options.layers)) {
    throw Error(fmt::format("{} has nothing to compare with", options.layers ? "--layers" : "--max-kl"),
                "give --reference MODEL");
  }
  if (reference && reference->vocabulary() != subject.vocabulary()) {
    throw Error(fmt::format("the reference has a vocabulary of {}, but the model of {}", reference->vocabulary(),
                            subject.vocabulary()),
                "give --reference the checkpoint that the bundle was compiled from");
  }
}

OrderedJson result_json(const Evaluation& result, const LayerReport& layers, const Evaluated& where) {
  OrderedJson json = evaluation_json(result, where);
  for (const LayerError& error : layers.errors) {
    json["layers"].push_back({{"layer", error.layer}, {"added_db", error.added_db}, {"stream_db", error.stream_db}});
  }
  return json;
}

void print_result(const Evaluation& result, const LayerReport& layers, const Evaluated& where) {
  print_evaluation(result, where);
  if (layers.errors.empty()) return;
  print(
      "\nThe residual stream against its error, in dB; lower is worse\nlayer  this layer's error  all error so far\n");
  for (const LayerError& error : layers.errors)
    print(fmt::format("{:5}{:20.1f}{:18.1f}\n", error.layer, error.added_db, error.stream_db));
  print(fmt::format("Most enters in {}\n", layers.worst));
}

}  // namespace

void eval_command(const EvalOptions& options, const Environment& environment) {
  if (!options.tensors.inputs.empty() || !options.tensors.input_list.empty()) return eval_tensors(options, environment);
  if (!options.audio.empty()) return eval_speech(options, environment);
  if (options.text.empty())
    throw UsageError("there is nothing to measure on",
                     "give --text for a language model, --audio for a speech model, or --input or --input-list");
  if (options.layers) host_for("--layers");
  const std::string text = read_text_to_tokenize(options.text, environment.reporter);
  if (options.layers && kind_of(options.subject.model) == FileKind::Pte) {
    throw UsageError("a .pte does not show its layers", "leave out --layers");
  }
  LogitFile saved(options);
  EvaluatedModel subject(source_of(options.subject.model, options), options.model.qnn, environment);
  const std::vector<Image> images = open_images(options.images);
  const Tokens tokens = read_tokens(options, text, images, subject, environment);
  const size_t start = pictured_length(tokens);
  saved.begin(tokens.size() - start, subject.vocabulary());
  ModelOptions model = options.model;
  // Hybrid is judged as it is used: on a prompt, and then on as long an answer.
  model.decode_from = static_cast<int32_t>((start + tokens.size()) / 2);
  Session& actual = subject.open(model, tokens.size(), environment);

  std::optional<EvaluatedModel> reference;
  open_reference(reference, options, subject, environment);
  if (reference) check_fits("for the reference, the text", tokens.size(), reference->context());
  const ModelOptions on_cpu{.device = Device::Cpu, .context = static_cast<int32_t>(tokens.size())};
  Session* expected = reference ? &reference->open(on_cpu, tokens.size(), environment) : nullptr;

  PicturedText own = subject.fill(tokens, images, environment);
  own.tokens.front() =
      FirstToken{own.tokens.front(), subject.adapter(options.adapter)}.key(static_cast<int64_t>(subject.vocabulary()));
  const PicturedText theirs = reference ? reference->fill(tokens, images, environment) : PicturedText();
  const Evaluation result = evaluate(
      {actual, own.tokens}, reference ? std::optional(Reading{*expected, theirs.tokens}) : std::nullopt,
      subject.chunk(), [&](std::span<const float> row) { saved.append(row); }, environment.reporter);
  saved.commit();

  const LayerReport layers =
      options.layers ? host_for("--layers").measure_layers(*reference, subject, options.model, tokens, environment)
                     : LayerReport();
  const Evaluated where{tokens.size() - start, subject.device(), subject.emulated()};
  OrderedJson json = result_json(result, layers, where);
  if (subject.model() != nullptr) report_recomputed(*subject.model(), json, environment.reporter);
  environment.json ? print_json(json) : print_result(result, layers, where);
  check_max_kl(result, options);
}

}  // namespace hexcast::cli
