#include <fmt/format.h>

#include "audio/audio_file.h"
#include "base/json.h"
#include "bundle/layout.h"
#include "compile/assembly/assembly.h"
#include "compile/calibration/made_sounds.h"
#include "compile/calibration/prompts.h"
#include "compile/tensor_source.h"
#include "models/speech/whisper.h"
#include "runtime/decoder/evaluate.h"
#include "runtime/speech/window_decoder.h"
#include "runtime/tensor/loose_network.h"

namespace hexcast {
namespace {

constexpr size_t kHeldOutSounds = 2, kCalibrationSounds = 10;
constexpr uint64_t kFirstCalibrationSound = 100;

void refuse_options_for_others(const CompileOptions& options) {
  const bool has_context = options.context != 0 && !options.is_context_for_decoders;
  if (has_context || options.prefill != 0 || options.shards != 0 || options.source.has_companions() ||
      options.check_text || !options.shapes.empty() || !options.values.empty() || !options.pooling.empty() ||
      options.images.given()) {
    throw UsageError(fmt::format("{} is a speech model, which has its own sizes and tokenizer", options.source.model),
                     "leave out the options for language models, ONNX models and images");
  }
  if (options.recipe == k8a8w) throw Error("there is no 8a8w recipe for speech models", "use --quant fp16 or 16a8w");
}

// Whisper: a decoder and an encoder, both networks. The samples of each come from running the float model.
class SpeechAssembly final : public Assembly {
 public:
  explicit SpeechAssembly(Compilation& compilation) : compilation_(compilation), options_(compilation.options) {
    refuse_options_for_others(options_);
    std::optional<Recipe> recipe = options_.recipe;
    if (!recipe && !options_.calibration_text.empty()) recipe = k16a8w;
    for (NetworkPart* part : {&decoder_, &encoder_})
      compilers.push_back(make_part_compiler(compilation, recipe, *part));
    compilers[0]->folder = compilation.writer.folder();
    compilers[1]->folder = compilation.writer.folder() / kEncoder;
  }

  std::string import(std::optional<ModelPlace> place, Manifest& manifest) override {
    SpeechCheckpoint model = SpeechCheckpoint::read(*place->files, compilation_.reporter);
    const ModelFiles::Identity& identity = place->files->identity();
    manifest = {identity.name, identity.hub_id, identity.hub_commit, std::string(kSpeechFamily), model.parameters};
    decoder_.sizes = std::move(model.decoder);
    encoder_.sizes = {std::move(model.encoder)};
    prepare(model.processor_json, model.tokenizer_json, encoder_.sizes, decoder_.sizes);
    std::string job = processor_json_;
    for (const auto& compiler : compilers) job += compiler->import({}, manifest);
    finish_preparing();
    return job;
  }

  void quantize() override {
    for (const auto& compiler : compilers) compiler->quantize();
    write_file(compilers[0]->folder / bundle_file::kProcessor, processor_json_);
  }

  // The bundle's own weights stand in for the checkpoint's.
  void adopt(const Bundle& bundle) override {
    if (!options_.calibration_text.empty())
      throw Error(fmt::format("{} is already calibrated", options_.source.model),
                  "leave out --calib, or compile the model itself");
    bundle.require_cpu_weights("adding a chip");
    prepare(read_file(bundle.file(bundle_file::kProcessor)), read_file(bundle.file(bundle_file::kTokenizer)),
            bundle.open_component(1).sizes(), bundle.sizes());
    for (size_t index = 0; index < compilers.size(); ++index) compilers[index]->adopt(bundle.open_component(index));
    finish_preparing();
  }

  std::optional<Accuracy> measure(std::span<const ChipBuilder* const> chips) override {
    const auto network = [&](size_t index) {
      return staged_network(*compilers[index], chips.empty() ? nullptr : chips[index], compilation_.threads);
    };
    SpeechModel staged = model_of(network(1), network(0));
    Progress progress(compilation_.reporter, "Measuring the whole model", static_cast<double>(held_out_.size()));
    Comparison comparison;
    int64_t count = 0;
    for (const Trial& trial : held_out_) {
      SpeechModel::Text text{staged.hear(trial.spectrogram)};
      for (size_t i = 0; i < trial.logits.size(); ++i, ++count)
        comparison.add(staged.feed(text, trial.text.tokens[i]), trial.logits[i], std::nullopt);
      progress.advance();
    }
    return Accuracy{comparison.result().kl.value_or(0), comparison.result().top1.value_or(0), count};
  }

 private:
  // What the float model makes of one sound.
  struct Trial {
    Tensor spectrogram;
    SpeechModel::Text text;
    std::vector<std::vector<float>> logits;  // of its first tokens
  };

  [[nodiscard]] SpeechModel model_of(std::unique_ptr<Network> encoder, std::unique_ptr<Network> decoder) const {
    return {{parse_json(processor_json_, bundle_file::kProcessor), std::string(bundle_file::kProcessor)},
            {compilers[0]->text.tokenizer_json, "tokenizer.json"},
            std::move(encoder),
            std::move(decoder),
            compilation_.threads};
  }

  void prepare(std::string processor_json, std::string tokenizer_json, std::vector<Graph> encoder,
               std::vector<Graph> decoder) {
    processor_json_ = std::move(processor_json);
    compilers[0]->text.tokenizer_json = std::move(tokenizer_json);
    exact_.emplace(model_of(network_on_cpu(std::move(encoder), CpuPrecision::Float, compilation_.threads),
                            network_on_cpu(std::move(decoder), CpuPrecision::Float, compilation_.threads)));
    if (!options_.calibration_text.empty()) {
      for (const fs::path& file : calibration_files(options_.calibration_text, kCalibrationSounds))
        given_.push_back(start_of(*open_recording(file), exact_->window()));
    }
    Progress progress(compilation_.reporter, "Running the float model", kHeldOutSounds);
    for (uint64_t seed = 0; seed < kHeldOutSounds; ++seed) {
      held_out_.push_back(try_sound(make_sound(exact_->window(), seed), seed));
      progress.advance();
    }
  }

  void finish_preparing() {
    exact_.reset();
    calibration_.clear();
    for (Trial& trial : held_out_) trial.text = {.tokens = std::move(trial.text.tokens)};
  }

  // The model's own transcript comes first. Babble makes for a poor one, so prose follows.
  Trial try_sound(const std::vector<float>& sound, uint64_t seed) {
    constexpr size_t kMeasuredTokens = 48;
    SpeechModel& model = *exact_;
    Trial trial{model.spectrogram(sound)};
    trial.text.heard = model.hear(trial.spectrogram);
    SpeechOptions options{.language = seed % 3 == 1 || !model.tokens.languages.contains("en") ? "" : "en"};
    WindowDecoder window(model, options, trial.text.heard);
    for (size_t step = 0; step < kMeasuredTokens / 2 && window.step();) ++step;
    Tokens tokens = opening_of(options, model);
    tokens.insert(tokens.end(), window.result().tokens.begin(), window.result().tokens.end());
    const size_t length = std::min(model.context(), seed % 4 == 0 ? kLongText : kMeasuredTokens);
    for (size_t index = 5 * seed; tokens.size() < length; ++index) {
      const Tokens prose =
          model.tokenizer.encode_bare(calibration_prompts()[index % calibration_prompts().size()].text);
      tokens.insert(tokens.end(), prose.begin(), prose.end());
      tokens.insert(tokens.end(), 2, model.tokens.first_timestamp());
    }
    for (const int32_t token : std::span(tokens).first(length)) {
      std::vector<float> logits = model.feed(trial.text, token);
      if (trial.logits.size() < kMeasuredTokens) trial.logits.push_back(std::move(logits));
    }
    return trial;
  }

  // The held-out ones come last.
  std::vector<const Trial*> trials(bool calibrates) {
    if (calibrates && calibration_.empty()) {
      Progress progress(compilation_.reporter, "Listening to the calibration sounds", kCalibrationSounds);
      for (size_t i = 0; i < kCalibrationSounds; ++i) {
        const uint64_t seed = kFirstCalibrationSound + i;
        calibration_.push_back(try_sound(i < given_.size() ? given_[i] : make_sound(exact_->window(), seed), seed));
        progress.advance();
      }
    }
    std::vector<const Trial*> all;
    for (const std::vector<Trial>* list : {&calibration_, &held_out_}) {
      for (const Trial& trial : *list) all.push_back(&trial);
    }
    return all;
  }

  MadeSamples spectrograms(bool calibrates) {
    MadeSamples samples;
    for (const Trial* trial : trials(calibrates)) samples.push_back({trial->spectrogram});
    return samples;
  }

  // The first tokens are attention sinks, and reach furthest.
  MadeSamples decoder_inputs(bool calibrates) {
    MadeSamples samples;
    for (const Trial* trial : trials(calibrates)) {
      const Tokens& tokens = trial->text.tokens;
      const std::vector<size_t> positions =
          calibrates ? std::vector<size_t>{0, 1, 2, 3, 4, 7, 12, 20, tokens.size() - 1}
                     : std::vector<size_t>{trial == &held_out_.front() ? tokens.size() - 1 : 0, 7};
      SpeechModel::Text text = trial->text;
      for (const size_t position : positions) {
        if (position >= tokens.size()) continue;
        text.tokens.assign(tokens.begin(), tokens.begin() + static_cast<ptrdiff_t>(position));
        samples.push_back(exact_->inputs_for(text, tokens[position]).second);
      }
    }
    return samples;
  }

  static constexpr size_t kLongText = 176;  // past the decoder's first size

  Compilation& compilation_;
  const CompileOptions& options_;
  NetworkPart decoder_{
      .name = "decoder", .samples = std::bind_front(&SpeechAssembly::decoder_inputs, this), .gives_logits = true};
  NetworkPart encoder_{.name = std::string(kEncoder), .samples = std::bind_front(&SpeechAssembly::spectrograms, this)};
  std::string processor_json_;
  std::optional<SpeechModel> exact_;
  std::vector<std::vector<float>> given_;
  std::vector<Trial> calibration_, held_out_;
};

}  // namespace

std::unique_ptr<Assembly> make_speech_assembly(Compilation& compilation) {
  return std::make_unique<SpeechAssembly>(compilation);
}

}  // namespace hexcast
