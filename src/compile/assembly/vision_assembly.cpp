#include <fmt/format.h>
#include <xxhash.h>

#include "base/json.h"
#include "bundle/layout.h"
#include "compile/accuracy/decoder_errors.h"
#include "compile/assembly/assembly.h"
#include "compile/calibration/made_pictures.h"
#include "compile/tensor_source.h"
#include "formats/picture.h"
#include "models/vision/vision_tower.h"
#include "runtime/tensor/loose_network.h"
#include "samples/file_format.h"

namespace hexcast {
namespace {

constexpr size_t kHeldOutPictures = 2, kMadePictures = 8, kMostGivenPictures = 16;
constexpr uint64_t kFirstCalibrationPicture = 100;
constexpr std::array kQuestions{"Describe this picture in detail.", "What does the text say?", "What is this?",
                                "Which colours do you see, and where?", "Write a short caption."};

// --calib is a text for the decoder, or else pictures.
bool gives_pictures(const CompileOptions& options) {
  const fs::path& source = options.calibration_text;
  return !source.empty() && (fs::is_directory(source) || format_of(source) == FileFormat::Image);
}

CompileOptions options_of_decoder(CompileOptions options) {
  if (gives_pictures(options)) options.calibration_text.clear();
  options.images.size.clear();
  options.strict = false;
  return options;
}

// A decoder, and the encoder whose rows it reads. Each sample is one call of the encoder, which is dear.
class VisionAssembly final : public Assembly {
 public:
  explicit VisionAssembly(Compilation& compilation) : compilation_(compilation), options_(compilation.options) {
    if (options_.images.size.size() > 1)
      throw UsageError("--size is the length of a picture's side here", "give one number");
    encoder_.puts_speed_first = options_.vision_recipe == k16a8w;
    compilers.push_back(make_decoder_compiler(compilation, options_of_decoder(options_), &questions_));
    compilers.push_back(make_part_compiler(compilation, options_.vision_recipe, encoder_));
    compilers[0]->folder = compilation.writer.folder();
    compilers[1]->folder = compilation.writer.folder() / kVision;
  }

  std::string import(std::optional<ModelPlace> place, Manifest& manifest) override {
    std::string job = compilers[0]->import(place, manifest);
    const PictureLimits limits{compilers[0]->component.context,
                               options_.images.size.empty() ? 0 : options_.images.size[0]};
    VisionTower tower = read_vision_tower(*place->files, limits, compilation_.reporter);
    manifest.parameters += tower.parameters;
    prepare(std::move(tower.processor_json));
    // So that a context without room for a picture is refused at once.
    static_cast<void>(question_about(held_out_.front(), 0));
    if (options_.calibrates) choose_calibration_pictures();
    encoder_.sizes = exact_ = std::move(tower.sizes);
    for (const Sample& sample : calibration_)
      job += std::to_string(XXH3_64bits(sample.pixels.values.data(), sample.pixels.values.size()));
    return job + (encoder_.puts_speed_first ? "lenient" : "") + processor_json_ + compilers[1]->import({}, manifest);
  }

  void quantize() override {
    compilers[1]->quantize();
    write_file(compilers[1]->folder / bundle_file::kProcessor, processor_json_);
    if (options_.calibrates) {
      const std::unique_ptr<Network> exact =
          network_on_cpu(std::move(exact_), CpuPrecision::Int16, compilation_.threads);
      questions_ = {ask_about(calibration_, *exact), ask_about(held_out_, *exact)};
    }
    exact_.clear();
    compilers[0]->quantize();
  }

  void adopt(const Bundle& bundle) override {
    if (gives_pictures(options_) || options_.images.given())
      throw Error(fmt::format("{} is already calibrated", options_.source.model),
                  "leave out --calib and --size, or compile the model itself");
    compilers[0]->adopt(bundle);
    prepare(read_file(bundle.open_component(1).file(bundle_file::kProcessor)));
    compilers[1]->adopt(bundle.open_component(1));
  }

  std::optional<Accuracy> measure(std::span<const ChipBuilder* const> chips) override {
    if (!compilers[0]->component.is_calibrated()) return std::nullopt;
    const std::vector<PictureRows> rows =
        ask_about(held_out_, *staged_network(*compilers[1], chips.empty() ? nullptr : chips[1], compilation_.threads))
            .rows;
    return DecoderErrors(compilation_, compilers[0]->folder, compilers[0]->component)
        .picture_accuracy(rows, chips.empty() ? nullptr : chips[0]);
  }

 private:
  struct Sample {
    Pixels pixels;
    const ImageProcessor* processor;
  };

  // With tiles, it makes no more than `along` of them on a side.
  [[nodiscard]] std::unique_ptr<ImageProcessor> processor_for(int64_t along) const {
    Json settings = parse_json(processor_json_, bundle_file::kProcessor);
    if (settings.contains("longest_edge"))
      settings["longest_edge"] =
          std::min(settings["longest_edge"].get<int64_t>(), along * settings["side"].get<int64_t>());
    return ImageProcessor::from({std::move(settings), std::string(bundle_file::kProcessor)});
  }

  void prepare(std::string processor_json) {
    processor_json_ = std::move(processor_json);
    whole_ = processor_for(1);
    tiled_ = processor_for(2);
    const std::vector<Extent> extents = whole_->typical_extents();
    for (size_t seed = 0; seed < std::max(kHeldOutPictures, extents.size()); ++seed)
      held_out_.push_back({make_picture(extents[seed % extents.size()], seed), whole_.get()});
  }

  // One is cut into tiles, for the tokens that stand between them.
  void choose_calibration_pictures() {
    const Extent extent = whole_->typical_extents().front();
    if (gives_pictures(options_)) {
      for (const fs::path& file : calibration_files(options_.calibration_text, kMostGivenPictures))
        calibration_.push_back(
            {resized(open_image(file).decode(), extent, Resampling::Bicubic, compilation_.threads), whole_.get()});
    }
    for (uint64_t seed = kFirstCalibrationPicture; calibration_.size() < kMadePictures; ++seed)
      calibration_.push_back({make_picture(extent, seed), whole_.get()});
    const Sample wide{make_picture({extent.height / 2, extent.width}, 2 * kFirstCalibrationPicture), tiled_.get()};
    if (fits(encode_question(wide, 0))) calibration_.push_back(wide);
  }

  [[nodiscard]] bool fits(const Tokens& question) const {
    constexpr int64_t kLeastAnswer = 8;
    return std::ssize(question) + kLeastAnswer <= compilers[0]->component.context;
  }

  [[nodiscard]] Tokens encode_question(const Sample& sample, size_t index) const {
    constexpr std::time_t kFixedTime = 1'750'000'000;
    const TextAssets& text = compilers[0]->text;
    if (!tokenizer_) tokenizer_.emplace(text.tokenizer_json, "tokenizer.json");
    try {
      return encode_chat(ChatTemplate(text, kFixedTime), *tokenizer_,
                         to_json(std::array{Message{"user", kQuestions[index % kQuestions.size()], 1}}), nullptr,
                         sample.processor, std::array{Image{sample.pixels.extent}})
          .tokens;
    } catch (const Error& error) {
      throw Error("the model's chat template and tokenizer cannot show it a picture: " + error.cause(),
                  "use the files that were published with it, or compile the language model alone with --no-vision");
    }
  }

  [[nodiscard]] Tokens question_about(const Sample& sample, size_t index) const {
    Tokens question = encode_question(sample, index);
    if (fits(question)) return question;
    throw Error(
        fmt::format("a question about a picture takes {} tokens, and the context of {} leaves no room to answer",
                    question.size(), compilers[0]->component.context),
        "give a larger --context, or compile the language model alone with --no-vision");
  }

  PicturedCorpus ask_about(const std::vector<Sample>& samples, Network& encoder) const {
    Progress progress(compilation_.reporter, "Looking at pictures", static_cast<double>(samples.size()));
    PicturedCorpus corpus;
    for (const Sample& sample : samples) {
      corpus.texts.push_back(question_about(sample, corpus.texts.size()));
      for (const EncoderCall& call : sample.processor->calls_for(sample.pixels, compilation_.threads))
        corpus.rows.push_back(encode_picture(encoder, call));
      progress.advance();
    }
    return corpus;
  }

  MadeSamples encoder_inputs(bool calibrates) {
    MadeSamples inputs;
    for (const std::vector<Sample>* samples : {&calibration_, &held_out_}) {
      for (const Sample& sample :
           calibrates || samples == &held_out_ ? std::span(*samples) : std::span<const Sample>()) {
        for (const EncoderCall& call : sample.processor->calls_for(sample.pixels, compilation_.threads))
          inputs.push_back(call.inputs());
      }
    }
    return inputs;
  }

  Compilation& compilation_;
  const CompileOptions& options_;
  NetworkPart encoder_{.name = std::string(kVision), .samples = std::bind_front(&VisionAssembly::encoder_inputs, this)};
  std::vector<Graph> exact_;  // the encoder's sizes
  std::string processor_json_;
  std::unique_ptr<ImageProcessor> whole_, tiled_;
  mutable std::optional<Tokenizer> tokenizer_;
  std::vector<Sample> calibration_, held_out_;
  PictureQuestions questions_;
};

}  // namespace

std::unique_ptr<Assembly> make_vision_assembly(Compilation& compilation) {
  return std::make_unique<VisionAssembly>(compilation);
}

}  // namespace hexcast
