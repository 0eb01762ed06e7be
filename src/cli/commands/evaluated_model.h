#pragma once

#include <optional>

#include "base/error.h"
#include "cli/program.h"
#include "formats/file_kind.h"
#include "interop/pte_decoder.h"
#include "text/tokenizer/tokenizer.h"

namespace hexcast::cli {

// What eval compares: a bundle on a device, a checkpoint in float, or a .pte on the NPU.
class EvaluatedModel {
 public:
  EvaluatedModel(const ModelSource& source, const fs::path& qnn, const Environment& environment) {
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

  // After open, and with the same options. Only the host build has it.
  [[nodiscard]] Streams streams(const ModelOptions& options, const Tokens& text, const Environment& environment) const;

 private:
  static constexpr size_t kFloatChunk = 128;

  std::optional<Bundle> bundle_;
  std::optional<Model> model_;
  std::optional<interop::PteLanguageModel> program_;
  Checkpoint checkpoint_;  // for a .pte, only its text
  std::optional<Session> session_;
};

}  // namespace hexcast::cli
