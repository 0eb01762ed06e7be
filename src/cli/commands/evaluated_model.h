#pragma once

#include <optional>

#include "base/error.h"
#include "base/json.h"
#include "cli/program.h"
#include "formats/file_kind.h"
#include "graph/adapters.h"
#include "interop/pte_decoder.h"
#include "text/tokenizer/tokenizer.h"

namespace hexcast::cli {

// What eval compares: a bundle on a device, a checkpoint in float, or a .pte on the NPU.
class EvaluatedModel {
 public:
  EvaluatedModel(const ModelSource& source, const fs::path& qnn, const Environment& environment) : source_(source) {
    if (kind_of(source.model) == FileKind::Pte) {
      program_.emplace(interop::PteModel(source.model, qnn, environment.reporter));
      checkpoint_.text = text_for_pte(source, program_->vocabulary(), environment.reporter);
    } else if (Bundle::is_bundle(source.model) || takes_tensors(source.model)) {
      refuse_companions(source);
      bundle_ = open_language_bundle(source.model);
    } else {
      checkpoint_ = host_to_import(source.model).read_checkpoint(source, environment);
    }
  }

  [[nodiscard]] const Manifest* manifest() const { return bundle_ ? &bundle_->manifest() : nullptr; }
  [[nodiscard]] size_t context(const ModelOptions& options = {}) const {
    if (program_) return program_->context(options);
    return bundle_ ? context_of(*bundle_, options) : checkpoint_.max_context;
  }
  [[nodiscard]] size_t vocabulary() const {
    if (program_) return program_->vocabulary();
    const Graph& graph = bundle_ ? bundle_->graph() : checkpoint_.graph;
    return graph.width(graph.output());
  }
  [[nodiscard]] int32_t adapter(std::string_view name) const {
    return Adapters(bundle_ ? bundle_->graph() : checkpoint_.graph).number_of(name);
  }
  [[nodiscard]] Tokenizer tokenizer() const {
    return {bundle_ ? bundle_->text().tokenizer_json : checkpoint_.text.tokenizer_json, "tokenizer.json"};
  }
  [[nodiscard]] std::string_view device() const {
    return model_ ? name_of(model_->device()) : program_ ? "htp" : "cpu";
  }
  [[nodiscard]] bool emulated() const { return model_ ? model_->emulated() : program_ && local_soc() == nullptr; }
  // After open; null for anything but a bundle.
  [[nodiscard]] const Model* model() const { return model_ ? &*model_ : nullptr; }
  [[nodiscard]] size_t chunk() const {
    return bundle_ ? bundle_->component().prefill : program_ ? program_->prefill() : kFloatChunk;
  }

  Session& open(const ModelOptions& options, size_t tokens, const Environment& environment) {
    if (bundle_) return model_.emplace(*bundle_, options, environment.threads, environment.reporter).session();
    if (program_) return session_.emplace(program_->open(options, environment.threads));
    if (options.device != Device::Auto && options.device != Device::Cpu) {
      throw Error("a checkpoint runs only on the CPU", "compile it into a bundle first");
    }
    return session_.emplace(Session::exact(checkpoint_.graph, environment.threads, static_cast<int32_t>(tokens)));
  }

  // The prompt that asks about the pictures, with their rows pending.
  Tokens question(const std::string& prompt, const std::vector<Image>& images, const Environment& environment) {
    const std::unique_ptr<ImageProcessor> processor = bundle_ ? open_image_processor(*bundle_) : nullptr;
    const OrderedJson messages = to_json(std::array{Message{"user", prompt, images.size()}});
    return encode_chat(ChatTemplate(bundle_ ? bundle_->text() : checkpoint_.text), tokenizer(), messages, nullptr,
                       bundle_ ? processor.get() : float_vision(environment).processor.get(), images)
        .tokens;
  }

  // After open.
  PicturedText fill(const Tokens& text, const std::vector<Image>& images, const Environment& environment) {
    if (images.empty()) return {text};
    if (model_) return model_->pictures().fill(text, images, environment.reporter);
    FloatVision& vision = float_vision(environment);
    return PictureEncoder(std::move(vision.processor), std::move(vision.encoder), checkpoint_.graph, *session_,
                          environment.threads)
        .fill(text, images, environment.reporter);
  }

  // A checkpoint's encoder then sizes pictures as this bundle's does.
  void see_as(const EvaluatedModel& other) { like_ = other.bundle_; }

  // After open, and with the same options. Only the host build has it.
  [[nodiscard]] Streams streams(const EvaluatedModel& other, const ModelOptions& options, const Tokens& text,
                                const Environment& environment) const;

 private:
  static constexpr size_t kFloatChunk = 128;

  FloatVision& float_vision(const Environment& environment) {
    if (!checkpoint_.sees) throw takes_no_pictures(source_.model);
    if (!vision_) vision_ = host_to_import(source_.model).read_vision(source_, like_ ? &*like_ : nullptr, environment);
    return *vision_;
  }

  ModelSource source_;
  std::optional<Bundle> like_;
  std::optional<FloatVision> vision_;
  std::optional<Bundle> bundle_;
  std::optional<Model> model_;
  std::optional<interop::PteLanguageModel> program_;
  Checkpoint checkpoint_;  // for a .pte, only its text
  std::optional<Session> session_;
};

}  // namespace hexcast::cli
