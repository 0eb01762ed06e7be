#include <fmt/format.h>

#include "audio/audio_file.h"
#include "base/json.h"
#include "cli/commands/eval_result.h"
#include "cli/program.h"

namespace hexcast::cli {
namespace {

SpeechModel open_speech(const ModelSource& source, const ModelOptions& options, const Environment& environment) {
  if (Bundle::is_bundle(source.model))
    return SpeechModel::open(Bundle(source.model), options, environment.threads, environment.reporter);
  if (options.device != Device::Auto && options.device != Device::Cpu)
    throw Error("a checkpoint runs only on the CPU", "compile it into a bundle first");
  return host_to_import(source.model).read_speech_model(source, environment);
}

std::optional<ModelSource> speech_reference(const EvalOptions& options) {
  if (!options.reference.empty()) return options.reference;
  if (!Bundle::is_bundle(options.subject.model) || !is_host_build()) return std::nullopt;
  const Manifest manifest = Bundle(options.subject.model).manifest();
  if (manifest.hub_id.empty()) return std::nullopt;
  ModelSource source(manifest.hub_id);
  source.hub_commit = manifest.hub_commit;
  return source;
}

// The opening, and then --text without timestamps, or else what the model itself writes.
Tokens transcript_to_measure(const EvalOptions& options, SpeechModel& model, const SpeechModel::Heard& heard) {
  SpeechOptions asked = checked({}, model);
  WindowDecoder window(model, asked, heard);
  while (window.step() && options.text.empty()) {
  }
  Tokens tokens = opening_of(asked, model), rest = window.result().tokens;
  if (!options.text.empty()) {
    tokens.push_back(model.tokens.no_timestamps);
    rest = model.tokenizer.encode_bare(read_text(options.text));
  }
  tokens.insert(tokens.end(), rest.begin(), rest.end());
  tokens.resize(std::min({tokens.size(), model.context(), options.tokens != 0 ? options.tokens : SIZE_MAX}));
  return tokens;
}

}  // namespace

void eval_speech(const EvalOptions& options, const Environment& environment) {
  LogitFile saved(options);
  const std::unique_ptr<Recording> recording = open_recording(options.audio);
  SpeechModel subject = open_speech(options.subject, options.model, environment);
  std::optional<SpeechModel> reference;
  if (const std::optional<ModelSource> source = speech_reference(options))
    reference.emplace(open_speech(*source, {.device = Device::Cpu}, environment));
  if (!reference && options.max_kl) throw Error("--max-kl has nothing to compare with", "give --reference MODEL");
  if (reference && (reference->tokenizer.size() != subject.tokenizer.size() ||
                    reference->context() != subject.context() || reference->window() != subject.window()))
    throw Error("the reference is another model", "give --reference the checkpoint that the bundle was compiled from");

  const std::vector<float> samples = start_of(*recording, subject.window());
  SpeechModel::Text own{subject.hear(subject.spectrogram(samples))}, theirs;
  if (reference) theirs.heard = reference->hear(reference->spectrogram(samples));
  const Tokens tokens =
      transcript_to_measure(options, reference ? *reference : subject, reference ? theirs.heard : own.heard);
  Comparison comparison;
  {
    Progress progress(environment.reporter, "Evaluating", static_cast<double>(tokens.size()));
    for (size_t i = 0; i < tokens.size(); ++i) {
      const std::vector<float> logits = subject.feed(own, tokens[i]);
      const std::vector<float> expected = reference ? reference->feed(theirs, tokens[i]) : std::vector<float>();
      if (reference && expected.size() != logits.size())
        throw Error("the reference has another vocabulary",
                    "give --reference the checkpoint that the bundle was compiled from");
      if (i == 0) saved.begin(tokens.size(), logits.size());
      saved.append(logits);
      comparison.add(logits, expected, i + 1 < tokens.size() ? std::optional(tokens[i + 1]) : std::nullopt);
      progress.advance();
    }
  }
  saved.commit();
  const Evaluated where{tokens.size(), name_of(subject.encoder().device), subject.encoder().emulated};
  environment.json ? print_json(evaluation_json(comparison.result(), where))
                   : print_evaluation(comparison.result(), where);
  check_max_kl(comparison.result(), options);
}

}  // namespace hexcast::cli
