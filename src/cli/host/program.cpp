#include "cli/program.h"

#include <fmt/format.h>

#include "backend/htp/run/simulator.h"
#include "bundle/layout.h"
#include "cli/commands/evaluated_model.h"
#include "compile/open_checkpoint.h"
#include "models/encoder/encoder_checkpoint.h"
#include "models/speech/whisper.h"
#include "models/vision/vision_tower.h"
#include "runtime/decoder/stored_sinks.h"
#include "runtime/tensor/loose_network.h"

namespace hexcast::cli {

const HostBuild* host_build() {
  static constexpr HostBuild kHost{
      compile_command, export_command,   deploy_command, serve_on_device,      ops_command,       run_on_device,
      bench_on_device, doctor_on_device, cached_bundle,  inspect_onnx,         inspect_gguf,      open_onnx_file,
      read_checkpoint, read_text_assets, measure_layers, transcribe_on_device, read_speech_model, read_vision,
      pull_command,    list_command,     remove_command};
  return &kHost;
}

Checkpoint read_checkpoint(const ModelSource& source, const Environment& environment) {
  ModelPlace place = find_model(source.model, environment.reporter, source.hub_commit);
  if (EncoderCheckpoint::is_at(place)) {
    throw Error(fmt::format("{} is a text encoder, not a language model", source.model),
                "use it with hexcast embed or serve, or compile it and give eval the bundle and --input");
  }
  if (SpeechCheckpoint::is_at(place))
    throw Error(fmt::format("{} is a speech model, not a language model", source.model),
                "give it a recording with --audio");
  return open_checkpoint(source, std::move(place), environment.threads, environment.reporter);
}

SpeechModel read_speech_model(const ModelSource& source, const Environment& environment) {
  const ModelPlace place = find_model(source.model, environment.reporter, source.hub_commit);
  if (!SpeechCheckpoint::is_at(place))
    throw Error(fmt::format("{} is not a speech model", source.model), "use one such as openai/whisper-base");
  SpeechCheckpoint model = SpeechCheckpoint::read(*place.files, environment.reporter);
  return {{parse_json(model.processor_json, source.model), source.model},
          {model.tokenizer_json, "tokenizer.json"},
          network_on_cpu({std::move(model.encoder)}, CpuPrecision::Float, environment.threads),
          network_on_cpu(std::move(model.decoder), CpuPrecision::Float, environment.threads),
          environment.threads};
}

FloatVision read_vision(const ModelSource& source, const Bundle* like, const Environment& environment) {
  PictureLimits limits{INT32_MAX};
  if (like != nullptr) {
    const Json own = read_json(like->open_component(1).file(bundle_file::kProcessor));
    limits = {like->component().context, own.at("asked_side")};
  }
  VisionTower tower = read_vision_tower(*find_model(source.model, environment.reporter, source.hub_commit).files,
                                        limits, environment.reporter);
  return {ImageProcessor::from({parse_json(tower.processor_json, source.model), source.model}),
          network_on_cpu(std::move(tower.sizes), CpuPrecision::Float, environment.threads)};
}

TextAssets read_text_assets(const ModelSource& source, Reporter& reporter) {
  return import_text_assets(source, reporter);
}

Streams EvaluatedModel::streams(const EvaluatedModel& other, const ModelOptions& options, const Tokens& text,
                                const Environment& environment) const {
  ThreadPool& threads = environment.threads;
  if (!bundle_) {
    const Recipe& recipe = other.bundle_ ? other.bundle_->component().recipe : k16a8w;
    return checkpoint_streams(checkpoint_.graph, recipe.weight_bits, text, threads);
  }
  const Graph& graph = bundle_->graph();
  const Target* target = model_->target();
  if (target == nullptr) return cpu_streams(graph, stored_sinks(*bundle_, threads), text, threads);
  auto executor = model_->device() == Device::Sim
                      ? htp::make_simulator(graph, find_soc(target->soc), threads)
                      : run_rebuilt_binaries(*bundle_, *target, htp::Qnn::open(options.qnn, environment.reporter));
  return npu_streams(graph, stored_sinks(*bundle_, threads), text, *target, std::move(executor), environment.reporter);
}

LayerReport measure_layers(const EvaluatedModel& reference, const EvaluatedModel& subject, const ModelOptions& options,
                           const Tokens& text, const Environment& environment) {
  const std::vector<LayerError> errors = compare_streams(reference.streams(subject, {}, text, environment),
                                                         subject.streams(reference, options, text, environment));
  return {errors, name_worst_layers(errors)};
}

}  // namespace hexcast::cli
