#include <fmt/format.h>

#include <algorithm>

#include "base/error.h"
#include "bundle/field.h"
#include "bundle/graph_file.h"
#include "bundle/layout.h"
#include "bundle/migration.h"
#include "compile/prepare_network.h"
#include "compile/settings.h"
#include "compile/target/network_design.h"
#include "graph/generated_inputs.h"
#include "models/encoder/embedding_text.h"
#include "models/tokenizer_fit.h"
#include "runtime/tensor/signal_to_noise.h"
#include "runtime/tensor/text_encoder.h"

namespace hexcast {
namespace {

constexpr double kWorryingSnr = 20;
// A shorter table is a toy's, which has no tokenizer of its own.
constexpr int64_t kLeastVocabulary = 1000;

void refuse_options_for_text(const CompileOptions& options) {
  if (options.prefill == 0 && options.shards == 0 && options.source.params.empty() && options.source.like.empty() &&
      !options.check_text)
    return;
  throw UsageError(fmt::format("{} takes tensors, not text to continue", options.source.model),
                   "leave out --prefill, --shards, --params, --like and --prompt; --shape sets its sizes");
}

void check_text_fits(const EmbeddingText& text, const Graph& graph, ThreadPool& threads) {
  const Signature signature = signature_of(graph);
  const auto ids = std::ranges::find(signature.inputs, "input_ids", &TensorSpec::name) - signature.inputs.begin();
  if (const InputUse use = input_uses(graph).at(ids); use.kind == InputUse::kIndex && use.count >= kLeastVocabulary) {
    if (const auto misfit = tokenizer_misfit(text.source, text.token_ids, use.count)) throw Error(*misfit);
  }
  if (text.has_dense_layer && std::ranges::count(signature.outputs, "sentence_embedding", &TensorSpec::name) == 0) {
    throw Error("modules.json has a Dense layer after the pooling, and the .onnx file ends before it",
                "export the whole model, with the output sentence_embedding; or give --pooling to do without it");
  }
  check_padding(graph, Tokenizer(text.tokenizer_json, text.source), threads);
}

// Nobody asked for it, so a fault in it does not stop the compile.
std::optional<EmbeddingText> own_text(const std::string& place, const Graph& graph, ThreadPool& threads,
                                      Reporter& reporter) {
  if (place.empty()) return std::nullopt;
  try {
    EmbeddingText text = read_embedding_text(place, pooling_for(signature_of(graph), ""), reporter);
    check_text_fits(text, graph, threads);
    reporter.notice(fmt::format("the bundle gets the tokenizer in {}, so that it can take text", place));
    return text;
  } catch (const Error& error) {
    reporter.notice(fmt::format("the bundle will take tensors, not text: {}; {}", error.cause(), error.remedy()));
    return std::nullopt;
  }
}

// What could be mended has been, so what is left is the model's own or --min-snr's doing.
void check_errors(const std::vector<OutputError>& errors, std::string_view device, const Component& component,
                  const CompileOptions& options, Reporter& reporter) {
  for (const auto& [output, snr] : errors) {
    const std::string finding =
        fmt::format("on the {}, the output {} has a signal-to-noise ratio of {:.1f} dB", device, output, snr);
    if (snr < options.min_snr) {
      throw Error(
          fmt::format("{} on {} inputs, under the limit of {}", finding, component.measured_with, options.min_snr),
          kind_of(options.source.model) == FileKind::Onnx
              ? "run the .onnx file itself, which is exact, or lower --min-snr to accept this"
              : "try another --quant, or lower --min-snr to accept this");
    }
    if (snr < kWorryingSnr) reporter.notice(fmt::format("warning: {}, so check its results", finding));
  }
}

class NetworkCompiler final : public ComponentCompiler {
 public:
  NetworkCompiler(Compilation& compilation, CompileOptions options, NetworkPart* part)
      : compilation_(compilation), options_(std::move(options)), reporter_(compilation.reporter), part_(part) {
    refuse_options_for_text(options_);
  }

  std::string import(std::optional<ModelPlace> place, Manifest& manifest) override {
    check_chips(options_.recipe.value_or(k16a8w));
    place_ = std::move(place);
    const TensorSource& source = source_.emplace(
        part_ != nullptr ? source_of(*part_) : open_tensor_source(options_, place_ ? &*place_ : nullptr, reporter_));
    if (part_ == nullptr) manifest = source.manifest;
    preparation_ = import_network(source, options_, compilation_.socs, compilation_.threads, reporter_);
    take_text(preparation_->imported().sizes);
    return preparation_->fingerprint() + pooling_;
  }

  void quantize() override {
    Journal& journal = *compilation_.journal;
    const std::string own = part_ != nullptr ? part_->name + "_" : "";
    const fs::path examples = compilation_.writer.scratch() / (own + "examples.safetensors");
    const Journal::Files files{examples, folder / bundle_file::kGraph, folder / bundle_file::kWeights,
                               folder / bundle_file::kRanges};
    const Json record = journal.once(own + "quantized", files, [&] {
      for (const fs::path& place : {folder, examples.parent_path()}) fs::create_directories(place);
      PreparedNetwork model = preparation_->quantize();
      judge_cpu(model);
      write_sizes(model.sizes, folder);
      write_safetensors(examples, model.examples.tensors());
      model.component.name = part_ != nullptr ? part_->name : pooling_.empty() ? "network" : "encoder";
      model.component.pooling = pooling_;
      return Json(component_json(model.component));
    });
    preparation_.reset();
    component = read_component(BundleField(record, folder));
    examples_ = Examples(read_safetensors(examples));
  }

  void adopt(const Bundle& bundle) override {
    if (!options_.shapes.empty() || !options_.values.empty() || !options_.pooling.empty() ||
        (options_.images.given() && options_.calibration_text.empty())) {
      throw Error(fmt::format("{} already has its sizes, values, pooling and calibration", options_.source.model),
                  "to change them, compile the .onnx again");
    }
    component = component_for(bundle, options_, compilation_.socs);
    check_chips(component.recipe);
    if (part_ != nullptr) {
      examples_ = examples_from(part_->samples(false), bundle.sizes());
      return;
    }
    const bool had_samples = component.measured_with != "generated", is_given = !options_.calibration_text.empty();
    if (!had_samples && is_given) {
      throw Error(fmt::format("{} was compiled without samples", options_.source.model),
                  "leave out --calib, or compile the .onnx again with it");
    }
    if (!had_samples) return;
    const std::vector<HeldSample> held = held_samples(bundle);
    if (!held.empty())
      reporter_.notice("the bundle held some of its samples; the new one holds none, so keep them for --calib");
    if (is_given || held.empty()) {
      examples_ = read_examples(options_, bundle, reporter_);
      return;
    }
    for (const auto& [size, inputs, outputs] : held) {
      examples_.count_in(inputs);
      examples_.add(size, inputs, outputs);
    }
  }

  // The error is measured on the binaries, so they are written here.
  void design(ChipBuilder& chip) override {
    Journal& journal = *compilation_.journal;
    const std::string stage = chip.stage(fmt::format("target {} {} {} {}", options_.strict, options_.min_snr,
                                                     options_.vtcm_mb, options_.calibration_text.empty()));
    if (const std::optional<Json> kept = journal.recall(stage)) {
      chip.target = read_target(BundleField(*kept, folder), component);
      return;
    }
    // Most noise in logits shifts them all. In fp16 the only mending is the CPU, whose 8-bit weights are no nearer.
    const bool is_lenient =
        (gives_logits() && component.recipe == kFp16) || (part_ != nullptr && part_->puts_speed_first);
    const Tolerance tolerance = is_lenient ? Tolerance::lenient(component.recipe, options_.min_snr)
                                           : Tolerance(component.recipe, options_.min_snr);
    design_network(compilation_, component, examples_, tolerance, chip);
    std::vector<OutputError>& errors = chip.target.npu.errors;
    if (!gives_logits()) check_errors(errors, chip.soc.name, component, options_, reporter_);
    // Where an example has no stored outputs, the chip was held against the rounded weights.
    for (size_t i = 0; i < errors.size(); ++i)
      errors[i].snr_db = std::min(errors[i].snr_db, component.cpu.errors.at(i).snr_db);
    Journal::Files binaries;
    for (const std::string& binary : chip.target.binaries) binaries.push_back(folder / binary);
    journal.record(stage, target_json(chip.target, component), binaries);
  }

  void finalize(ChipBuilder& /*chip*/) override {}

 private:
  // The whole model's KL then judges it.
  [[nodiscard]] bool gives_logits() const { return part_ != nullptr && part_->gives_logits; }

  void check_chips(const Recipe& recipe) const {
    try {
      check_fp16(recipe, compilation_.socs);
    } catch (const Error& error) {
      if (part_ == nullptr) throw;
      throw Error(error.cause(), "compile the model itself for that chip, and leave out --quant");
    }
  }

  void take_text(const std::vector<Graph>& sizes) {
    std::optional<EmbeddingText> found = source_->text;
    if (found) {
      for (const Graph& size : sizes) text_task_of(signature_of(size), options_.source.model);
      check_text_fits(*found, sizes.front(), compilation_.threads);
    } else if (std::ranges::all_of(sizes, is_text_encoder, signature_of)) {
      found = own_text(source_->own_tokenizer, sizes.front(), compilation_.threads, reporter_);
    }
    if (!found) return;
    text.tokenizer_json = found->tokenizer_json;
    pooling_ = found->pooling;
  }

  void judge_cpu(PreparedNetwork& model) const {
    std::vector<OutputError>& errors = model.component.cpu.errors;
    if (!gives_logits()) check_errors(errors, "CPU", model.component, options_, reporter_);
    // The file's own noise is reported, but refuses it only where the user has asked for more than usual.
    for (size_t i = 0; i < model.file_noise.ratios.size(); ++i)
      errors[i].snr_db = std::min(errors[i].snr_db, snr_db_of(model.file_noise.ratios[i]));
    if (options_.min_snr > CompileOptions().min_snr && !model.file_noise.ratios.empty())
      check_errors(errors, "CPU", model.component, options_, reporter_);
  }

  Compilation& compilation_;
  CompileOptions options_;
  Reporter& reporter_;
  NetworkPart* part_;
  std::optional<ModelPlace> place_;
  std::optional<TensorSource> source_;
  std::unique_ptr<NetworkPreparation> preparation_;
  std::string pooling_;
  Examples examples_;
};

}  // namespace

std::unique_ptr<ComponentCompiler> make_network_compiler(Compilation& compilation) {
  return std::make_unique<NetworkCompiler>(compilation, compilation.options, nullptr);
}

std::unique_ptr<ComponentCompiler> make_part_compiler(Compilation& compilation, std::optional<Recipe> recipe,
                                                      NetworkPart& part) {
  const CompileOptions& all = compilation.options;
  CompileOptions own{.source = all.source.model,
                     .recipe = recipe,
                     .strict = all.strict,
                     .min_snr = all.min_snr,
                     .vtcm_mb = all.vtcm_mb};
  return std::make_unique<NetworkCompiler>(compilation, std::move(own), &part);
}

}  // namespace hexcast
