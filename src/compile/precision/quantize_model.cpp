#include "compile/precision/quantize_model.h"

#include <fmt/format.h>

#include <cmath>

#include "bundle/graph_file.h"
#include "bundle/layout.h"
#include "compile/accuracy/accuracy_json.h"
#include "compile/accuracy/reference_outputs.h"
#include "compile/calibration/calibrate.h"
#include "compile/precision/four_bits.h"
#include "graph/adapters.h"
#include "graph/tied_embedding.h"
#include "quantize/activations/smoothing.h"
#include "quantize/weights/grid.h"
#include "quantize/weights/head_rounding.h"
#include "quantize/weights/rounding.h"
#include "quantize/weights/sink_weights.h"

namespace hexcast {
namespace {

// Ranges need less text than rounding to four bits does.
constexpr size_t kRangeTokens = 6144, kFourBitTokens = 16384, kFewTokens = 4096;
// Four bits' cost is weights times tokens. From this size on, half the text keeps a compile to minutes.
constexpr int64_t kLargeModel = 1'000'000'000;
// Smoothing needs only the rough size of each channel: the start of every text shows that.
constexpr size_t kSmoothingLength = 192;
// Of the layers' weights. Each one that is widened costs the NPU memory and time.
constexpr double kEightBitShare = 0.12;
// Of the allowed error, what the weights may take: the NPU adds its own.
constexpr double kWeightsShareOfKl = 0.9, kNpuKl = 0.005;
constexpr size_t kOtherSinks = 128, kCorrectedSinks = 48, kMeasuringChunk = 128, kAdapterTrialTokens = 256;

// The first texts, up to `tokens` tokens.
std::span<const Tokens> start_of(const Corpus& corpus, size_t tokens) {
  size_t count = 0;
  for (size_t taken = 0; count < corpus.size() && taken < tokens;) taken += corpus[count++].size();
  return std::span(corpus).first(count);
}

// The texts, and for each adapter those up to `tokens_each` once more.
Corpus with_adapters(std::span<const Tokens> texts, const Graph& graph, size_t tokens_each) {
  const Corpus plain(texts.begin(), texts.end());
  Corpus all = plain;
  for (int32_t adapter = 1; adapter <= std::ssize(Adapters(graph).names); ++adapter) {
    for (const Tokens& text : start_of(plain, tokens_each))
      all.emplace_back(text).front() = FirstToken{text.front(), adapter}.key(graph.width(graph.output()));
  }
  return all;
}

Tokens sink_keys(const CorpusWriter& corpus_writer, const Graph& graph) {
  Corpus alone;
  for (const int32_t token : corpus_writer.sink_tokens()) alone.push_back({token});
  Tokens keys;
  for (const Tokens& text : with_adapters(alone, graph, SIZE_MAX)) keys.push_back(text.front());
  return keys;
}

class Quantizer {
 public:
  Quantizer(const Checkpoint& checkpoint, PictureQuestions pictures, const BundleWriter& writer, Journal& journal,
            Component& component, ThreadPool& threads, Reporter& reporter)
      : checkpoint_(checkpoint),
        pictures_(std::move(pictures)),
        model_(checkpoint.graph, component.context, component.recipe.weight_bits),
        writer_(writer),
        journal_(journal),
        component_(component),
        threads_(threads),
        reporter_(reporter) {}

  void run(const CorpusWriter& corpus_writer, std::optional<double> target_kl) {
    const bool four_bits = component_.recipe.weight_bits == 4 && !model_.keeps_grid();
    write_texts_and_smooth(corpus_writer, four_bits ? four_bit_tokens() : kRangeTokens);
    round_to_eight_bits(writer_.scratch() / bundle_file::kWeights);
    stored_sinks_ = sinks_of(eight_bit_).tabulate(sink_keys(corpus_writer, eight_bit_));
    write_safetensors(writer_.folder() / bundle_file::kAttentionSinks, stored_sinks_);
    const ReferenceOutputs reference_outputs = make_reference_outputs(corpus_writer);

    graph_ = sink_graph_ = eight_bit_;
    if (four_bits) {
      four_bit(reference_outputs, target_kl);
    } else {
      if (model_.keeps_grid()) reporter_.notice("the layers' weights lie on the NPU's grids, and are kept exactly");
      if (component_.recipe.weight_bits == 4) narrow_exactly();
      measure(reference_outputs, "error at eight bits");
    }
    Matrix head_inputs(0, 0);
    const Corpus texts = with_adapters(start_of(corpora_.calibration, kRangeTokens), graph_, kRangeTokens / 2);
    calibrate(graph_, sinks_of(sink_graph_, stored_sinks_),
              {.task = "Calibrating",
               .texts = texts,
               .other_sinks = other_sinks_,
               .head_inputs = &head_inputs,
               .pictured = &pictures_.calibration},
              threads_, reporter_);
    {
      const Progress progress(reporter_, "Rounding the head for the NPU", 1);
      add_coarse_head(graph_, head_inputs, threads_);
    }
    write_weights(graph_, writer_.folder() / bundle_file::kWeights);
    write_graph(graph_, writer_.folder());
  }

 private:
  [[nodiscard]] AttentionSinks sinks_of(const Graph& graph, TensorMap stored = {}) const {
    return {graph, threads_, std::move(stored)};
  }

  [[nodiscard]] bool is_large() const { return checkpoint_.parameters >= kLargeModel; }
  [[nodiscard]] size_t four_bit_tokens() const { return is_large() ? kFourBitTokens / 2 : kFourBitTokens; }

  // A first rounding is good enough to write text, and to show which channels are large.
  void write_texts_and_smooth(const CorpusWriter& corpus_writer, size_t tokens) {
    const fs::path ranges = writer_.scratch() / "draft_ranges.safetensors";
    const fs::path successors = writer_.folder() / bundle_file::kSuccessors;
    const Json texts = journal_.once("texts", {ranges, successors}, [&] {
      const fs::path weights = writer_.scratch() / "draft.safetensors";
      Graph draft = round_model(model_, weights, threads_, reporter_);
      const Corpora written = corpus_writer.write(draft, tokens, threads_);
      for (PicturedCorpus* questions : {&pictures_.calibration, &pictures_.measuring})
        questions->texts = corpus_writer.answer(draft, *questions, threads_);
      calibrate(draft, sinks_of(draft),
                {.task = "Smoothing channels",
                 .texts = start_of(written.calibration, is_large() ? kRangeTokens / 2 : kRangeTokens),
                 .length = kSmoothingLength,
                 .pictured = &pictures_.calibration},
                threads_, reporter_);
      write_ranges(draft, ranges);
      write_safetensors(successors, written.successors);
      fs::remove(weights);
      return Json{{"calibration", written.calibration},
                  {"measuring", written.measuring},
                  {"calibration pictures", pictures_.calibration.texts},
                  {"measuring pictures", pictures_.measuring.texts}};
    });
    texts.at("calibration").get_to(corpora_.calibration);
    texts.at("measuring").get_to(corpora_.measuring);
    texts.at("calibration pictures").get_to(pictures_.calibration.texts);
    texts.at("measuring pictures").get_to(pictures_.measuring.texts);
    Graph calibrated = model_.outline();
    load_ranges(calibrated, ranges);
    smooth(model_, calibrated);
  }

  void round_to_eight_bits(const fs::path& file) {
    journal_.once("eight bits", {file}, [&] {
      round_model(model_, file, threads_, reporter_);
      return Json();
    });
    eight_bit_ = model_.outline();
    load_weights(eight_bit_, file);
    const Graph& published = checkpoint_.graph;
    const Node& head = published.nodes().back();
    const Weight* gains = published.weight(published.producer(head.inputs[0]), 1);
    if (gains != nullptr && head.inputs[1] == Layers(published).embedding->inputs[1])
      tie_embedding(eight_bit_, gains->to_floats());
  }

  [[nodiscard]] ReferenceOutputs make_reference_outputs(const CorpusWriter& corpus_writer) const {
    const fs::path file = writer_.folder() / bundle_file::kReferenceOutputs;
    journal_.once("yardstick", {file}, [&] {
      ReferenceOutputs reference_outputs(checkpoint_.graph,
                                         with_adapters(corpora_.measuring, checkpoint_.graph, kAdapterTrialTokens),
                                         threads_, reporter_);
      const Corpus sinks = corpus_writer.sink_texts(corpora_.measuring.back());
      reference_outputs.attach(ReferenceOutputs::kSinks, {checkpoint_.graph, sinks, threads_, reporter_});
      if (const auto& [texts, rows] = pictures_.measuring; !texts.empty())
        reference_outputs.attach(ReferenceOutputs::kPictures, {checkpoint_.graph, texts, threads_, reporter_, rows});
      write_safetensors(file, reference_outputs.tensors());
      return Json();
    });
    return ReferenceOutputs(read_safetensors(file));
  }

  void measure(const ReferenceOutputs& reference_outputs, const std::string& stage) {
    component_.cpu.accuracy = accuracy_from_json(journal_.once(stage, {}, [&] {
      Session cpu(
          graph_,
          cpu::make_decoder(graph_, threads_,
                            {.arithmetic = cpu::Arithmetic::Quick, .cells = component_.context, .resident_bytes = 0}),
          component_.context, sinks_of(sink_graph_, stored_sinks_));
      return as_json(reference_outputs.measure(cpu, kMeasuringChunk, "Measuring the error on the CPU", reporter_));
    }));
  }

  // A branch with a matrix that needs eight bits keeps them for all, since those that share an input must be alike.
  void narrow_exactly() {
    const Layers parts(eight_bit_);
    for (int layer = 0; layer < parts.count(); ++layer) {
      TensorMap tensors;
      for (const Branch branch : parts.branches_of(parts.layers[layer])) {
        TensorMap own;
        for (const ValueId id : matrices_of(eight_bit_.nodes()[branch.op])) {
          const Value& value = eight_bit_.value(id);
          const std::optional<Weight> narrow = on_grid(model_.rows(id, 0, value.shape[0], threads_), DType::I4);
          if (!narrow) {
            own.clear();
            break;
          }
          own[value.name] = narrow->values;
          own[scales_name(value)] = narrow->scales;
        }
        tensors.merge(own);
      }
      const fs::path file = writer_.scratch() / fmt::format("exact_{}.safetensors", layer);
      write_safetensors(file, tensors);
      load_weights(graph_, file);
    }
    sink_graph_ = graph_;
  }

  void four_bit(const ReferenceOutputs& reference_outputs, std::optional<double> target_kl) {
    if (const size_t tokens = token_count(corpora_.calibration); tokens < kFewTokens) {
      reporter_.notice(fmt::format("four bits want about {} tokens of calibration text, and there are only {}",
                                   four_bit_tokens(), tokens));
    }
    std::vector<Passage> passages = to_passages(corpora_.calibration);
    open_passages(passages, eight_bit_, threads_);
    keep_shared_inputs(passages, eight_bit_, threads_);
    const FourBitStages stages(model_, eight_bit_, passages, writer_.scratch(), journal_, threads_, reporter_);
    MixedPrecision mixed_precision(stages.sensitivities(), kEightBitShare);
    while (true) {
      graph_ = stages.round_layers(mixed_precision.matrices());
      write_sink_weights(stages.sink_matrices(graph_, mixed_precision.matrices()));
      const std::vector<float> correction =
          sink_correction(sink_graph_, eight_bit_, pieces_of(passages, kCorrectedSinks, 1), threads_);
      for (Graph* graph : {&graph_, &sink_graph_})
        graph->add_constant(std::string(AttentionSinks::kCorrection),
                            {Tensor(DType::F32, {std::ssize(correction)}, correction)});
      measure(reference_outputs, fmt::format("error with {}", mixed_precision.matrices().size()));
      if (!target_kl) break;
      const double kl = component_.cpu.accuracy.kl;
      const double goal = *target_kl * kWeightsShareOfKl - kNpuKl;
      // Aiming lower than the goal saves a third round.
      if (!std::isfinite(kl) || kl <= goal || !mixed_precision.reduce_error(kWeightsShareOfKl * goal / kl)) break;
      reporter_.notice(
          fmt::format("a KL of {:.3f} leaves no room under {}, so more weights keep 8 bits", kl, *target_kl));
    }
    for (const ValueId id : mixed_precision.matrices()) component_.kept_at_8_bits.push_back(graph_.value(id).name);
    other_sinks_ = pieces_of(passages, kOtherSinks, 1);
    open_passages(other_sinks_, eight_bit_, threads_);
  }

  void write_sink_weights(const std::vector<ValueId>& matrices) {
    sink_graph_ = graph_;
    TensorMap tensors;
    for (const ValueId id : matrices) {
      const Value& value = eight_bit_.value(id);
      sink_graph_.replace_constant(id, value.constant);
      tensors[value.name] = value.constant.values;
      tensors[scales_name(value)] = value.constant.scales;
    }
    const fs::path file = writer_.folder() / bundle_file::kSinkWeights;
    fs::remove(file);
    if (!tensors.empty()) write_safetensors(file, tensors);
    for (const auto& [name, tensor] : tensors) tensor.release_pages();
  }

  const Checkpoint& checkpoint_;
  PictureQuestions pictures_;  // and then with their answers
  PreparedModel model_;
  const BundleWriter& writer_;
  Journal& journal_;
  Component& component_;
  ThreadPool& threads_;
  Reporter& reporter_;
  Corpora corpora_;
  Graph eight_bit_;   // all at eight bits
  Graph graph_;       // as it goes into the bundle
  Graph sink_graph_;  // for a first token that is not among stored_sinks_
  TensorMap stored_sinks_;
  std::vector<Passage> other_sinks_;
};

}  // namespace

void round_for_cpu(const Checkpoint& checkpoint, const CorpusWriter& corpus_writer, int32_t context,
                   const fs::path& folder, ThreadPool& threads, Reporter& reporter) {
  const Graph graph =
      round_model(PreparedModel(checkpoint.graph, context), folder / bundle_file::kWeights, threads, reporter);
  write_safetensors(folder / bundle_file::kAttentionSinks,
                    AttentionSinks(graph, threads).tabulate(sink_keys(corpus_writer, graph)));
  write_graph(graph, folder);
}

void quantize_model(const Checkpoint& checkpoint, const CorpusWriter& corpus_writer, const PictureQuestions& pictures,
                    const BundleWriter& writer, Journal& journal, Component& component, std::optional<double> target_kl,
                    ThreadPool& threads, Reporter& reporter) {
  const std::string stage = "quantized";
  if (const std::optional<Json> result = journal.recall(stage)) {
    result->at("widened").get_to(component.kept_at_8_bits);
    component.cpu.accuracy = accuracy_from_json(result->at("accuracy"));
    return;
  }
  Quantizer(checkpoint, pictures, writer, journal, component, threads, reporter).run(corpus_writer, target_kl);
  Journal::Files files;
  for (const std::string_view name : bundle_file::kKnown) {
    if (fs::exists(writer.folder() / name)) files.push_back(writer.folder() / name);
  }
  journal.record(stage, {{"widened", component.kept_at_8_bits}, {"accuracy", as_json(component.cpu.accuracy)}}, files);
  fs::remove_all(writer.scratch());
}

}  // namespace hexcast
