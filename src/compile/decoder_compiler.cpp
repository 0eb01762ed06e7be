#include <fmt/format.h>
#include <fmt/ranges.h>

#include "backend/htp/lower/decoder/lower.h"
#include "base/json.h"
#include "compile/accuracy/decoder_errors.h"
#include "compile/fingerprint.h"
#include "compile/open_checkpoint.h"
#include "compile/precision/quantize_model.h"
#include "compile/settings.h"
#include "compile/target/decoder_variants.h"
#include "runtime/devices.h"

namespace hexcast {
namespace {

constexpr double kWorryingKl = 0.2;

class DecoderCompiler final : public ComponentCompiler {
 public:
  DecoderCompiler(Compilation& compilation, CompileOptions options, const PictureQuestions* pictures)
      : compilation_(compilation), options_(std::move(options)), pictures_(pictures), reporter_(compilation.reporter) {
    check_options(options_, compilation.socs, reporter_);
  }

  std::string import(std::optional<ModelPlace> place, Manifest& manifest) override {
    const auto refuse_bad_options = [&](const Checkpoint& outline) { component_for(outline, options_); };
    const Checkpoint& model = checkpoint_.emplace(
        open_checkpoint(options_.source, std::move(*place), compilation_.threads, reporter_, refuse_bad_options));
    manifest = {model.name, model.hub_id, model.hub_commit, model.family, model.parameters};
    component = component_for(model, options_);
    text = model.text;
    check_before_work(model.graph, component.recipe.weight_bits);
    corpus_writer_.emplace(model.text, component.context, options_.calibration_text, reporter_);
    if (!options_.calibrates) {
      component.recipe = k16a8w;
      return "one pass";
    }
    const std::string settings = fmt::format(
        "{} {} {} {} {} {} {}", text.tokenizer_json, text.chat_template, text.special_tokens, component.recipe.name,
        component.context, component.recipe == k16a4w ? target_kl().value_or(0) : 0, corpus_writer_->given_tokens());
    return fingerprint({&model.graph, 1}, settings, reporter_);
  }

  void quantize() override {
    if (!options_.calibrates) {
      if (checkpoint_->parameters >= kParametersFor4Bits)
        reporter_.notice(
            "it gets 8-bit weights, to start at once; hexcast compile gives 4 bits, in less memory and at more speed");
      return round_for_cpu(*checkpoint_, *corpus_writer_, component.context, folder, compilation_.threads, reporter_);
    }
    quantize_model(*checkpoint_, *corpus_writer_, pictures_ != nullptr ? *pictures_ : PictureQuestions(),
                   compilation_.writer, *compilation_.journal, component, target_kl(), compilation_.threads, reporter_);
    judge(component.cpu.accuracy.kl, nullptr);
    component.cpu.layer_errors = errors().record_error(&checkpoint_->graph, nullptr);
  }

  void adopt(const Bundle& bundle) override {
    component = component_for(bundle, options_, compilation_.socs);
    text = bundle.text();
    check_before_work(bundle.graph(), std::nullopt);
  }

  void design(ChipBuilder& chip) override {
    Target& target = chip.target;
    target.graphs = plan_graphs(chip.graphs.front(), chip.soc, request_for(chip.soc));
    const Json variants = compilation_.journal->once(chip.stage("variants"), {}, [&] {
      choose_decoder_variants(chip, reporter_);
      Json chosen;
      for (const CompiledGraph& graph : target.graphs) chosen[graph.name] = graph.variant;
      return chosen;
    });
    std::erase_if(target.graphs, [&](const CompiledGraph& graph) { return !variants.contains(graph.name); });
    for (CompiledGraph& graph : target.graphs) graph.variant = variants.at(graph.name).get<VariantChoices>();
    target.graphs = described_afresh(chip.graphs.front(), chip.soc, std::move(target.graphs));
    chip.graphs.front().release_pages();
    target.npu.accuracy = errors().accuracy(chip);
    judge(target.npu.accuracy.kl, &chip);
    judge_sinks(chip);
    // Without the checkpoint, so that a chip that is added later gets the same figures.
    target.npu.layer_errors = errors().record_error(nullptr, &chip);
  }

  void finalize(ChipBuilder& chip) override {
    const auto group_of = [](const CompiledGraph& graph) {
      if (graph.binary == kOwnBinary) return graph.name;
      return htp::is_head(graph) ? "head" : fmt::format("layers_{}_of_{}", graph.shard + 1, graph.shards);
    };
    chip.write_binaries(group_of, binaries_at_once(chip.graphs.front(), chip.target.graphs));
  }

 private:
  [[nodiscard]] std::optional<double> target_kl() const {
    return !options_.recipe ? std::optional(options_.max_kl) : std::nullopt;
  }

  [[nodiscard]] PlanRequest request_for(const Soc& soc) const {
    PlanRequest request = plan_request(component, soc, options_);
    request.takes_pictures = pictures_ != nullptr;
    return request;
  }

  const DecoderErrors& errors() { return errors_ ? *errors_ : errors_.emplace(compilation_, folder, component); }

  void check_before_work(const Graph& graph, std::optional<int> weight_bits) const {
    if (options_.check_text) options_.check_text(text, component.context);
    for (const Soc* soc : compilation_.socs) {
      PlanRequest request = request_for(*soc);
      request.weight_bits = weight_bits;
      plan_graphs(graph, *soc, request);
    }
  }

  // Without a chip, the CPU's error.
  void judge(double kl, const ChipBuilder* chip) {
    const std::string_view device = chip != nullptr ? chip->soc.name : "CPU";
    if (!(kl <= options_.max_kl)) {
      const std::string layers =
          name_worst_layers(errors().trace_error(checkpoint_ ? &checkpoint_->graph : nullptr, chip));
      throw Error(fmt::format("the error on the {} is a KL of {:.3g}, over the limit of {}; most of it enters in {}",
                              device, kl, options_.max_kl, layers),
                  fmt::format("try {}--calib with text like yours, or raise --max-kl to accept it",
                              component.recipe == k16a4w ? "--quant 16a8w, or " : ""));
    }
    if (kl > kWorryingKl) {
      reporter_.notice(
          fmt::format("warning: with a KL of {:.2f} on the {}, answers will be noticeably worse", kl, device));
    }
  }

  // Such texts magnify the weights' rounding too, so the chip is held to account only for what it adds to the CPU's.
  void judge_sinks(ChipBuilder& chip) {
    const std::optional<double> kl = chip.target.npu.sink_kl = errors().sink_error(&chip);
    if (!kl || *kl <= options_.max_kl) return;
    const double cpu_kl = errors().sink_error(nullptr).value_or(0);
    if (*kl <= 2 * cpu_kl) return;
    throw Error(fmt::format("on repeated tokens and separators the error on the {} is a KL of {:.3g}, over the limit "
                            "of {}, where the CPU has {:.3g}",
                            chip.soc.name, *kl, options_.max_kl, cpu_kl),
                "leave out --soc to run this model on the CPU, or raise --max-kl to accept it");
  }

  Compilation& compilation_;
  CompileOptions options_;
  const PictureQuestions* pictures_;
  Reporter& reporter_;
  std::optional<Checkpoint> checkpoint_;
  std::optional<CorpusWriter> corpus_writer_;
  std::optional<DecoderErrors> errors_;
};

}  // namespace

std::unique_ptr<ComponentCompiler> make_decoder_compiler(Compilation& compilation, CompileOptions options,
                                                         const PictureQuestions* pictures) {
  return std::make_unique<DecoderCompiler>(compilation, std::move(options), pictures);
}

}  // namespace hexcast
