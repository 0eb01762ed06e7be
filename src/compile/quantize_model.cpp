#include "compile/quantize_model.h"

#include <fmt/format.h>

#include <cmath>

#include "bundle/graph_file.h"
#include "bundle/layout.h"
#include "compile/accuracy_json.h"
#include "compile/calibrate.h"
#include "compile/four_bits.h"
#include "compile/yardstick.h"
#include "quantize/balance.h"
#include "quantize/rounding.h"

namespace hexcast {
namespace {

// Ranges need less text than rounding to four bits does.
constexpr size_t kRangeTokens = 6144, kFourBitTokens = 16384, kFewTokens = 4096;
// Four bits' cost is weights times tokens. From this size on, half the text keeps a compile to minutes.
constexpr int64_t kLargeModel = 1'000'000'000;
// Balancing needs only the rough size of each channel: the start of every text shows that.
constexpr size_t kBalancingLength = 192;
// Of the layers' weights. Each one that is widened costs the NPU memory and time.
constexpr double kWidenedShare = 0.12;
// Of the allowed error, what the weights may take: the NPU adds its own.
constexpr double kWeightsShareOfKl = 0.9, kNpuKl = 0.005;
constexpr size_t kOtherOpeners = 128, kMeasuringChunk = 128;

// The first texts, up to `tokens` tokens.
std::span<const Tokens> start_of(const Corpus& corpus, size_t tokens) {
  size_t count = 0;
  for (size_t taken = 0; count < corpus.size() && taken < tokens;) taken += corpus[count++].size();
  return std::span(corpus).first(count);
}

class Quantizer {
 public:
  Quantizer(const Checkpoint& checkpoint, const BundleWriter& writer, Journal& journal, Manifest& manifest,
            ThreadPool& threads, Reporter& reporter)
      : checkpoint_(checkpoint),
        model_(checkpoint.graph, manifest.context),
        writer_(writer),
        journal_(journal),
        manifest_(manifest),
        threads_(threads),
        reporter_(reporter) {}

  void run(const CorpusWriter& corpus_writer, std::optional<double> widen_until_kl) {
    const bool four_bits = manifest_.quant == "16a4w";
    write_texts_and_balance(corpus_writer, four_bits ? four_bit_tokens() : kRangeTokens);
    round_to_eight_bits((four_bits ? writer_.scratch() : writer_.folder()) / bundle_file::kWeights);
    openers_ = first_tokens_of(wide_).tabulate(corpus_writer.openers());
    write_safetensors(writer_.folder() / bundle_file::kFirstTokens, openers_);
    const Yardstick yardstick = make_yardstick(corpus_writer);

    graph_ = opener_graph_ = wide_;
    if (four_bits) {
      narrow(yardstick, widen_until_kl);
    } else {
      measure(yardstick, "error at eight bits");
    }
    calibrate(
        graph_, first_tokens_of(opener_graph_, openers_),
        {.task = "Calibrating", .texts = start_of(corpora_.calibration, kRangeTokens), .other_openers = other_openers_},
        threads_, reporter_);
    write_graph(graph_, writer_.folder());
  }

 private:
  [[nodiscard]] FirstTokens first_tokens_of(const Graph& graph, TensorMap stored = {}) const {
    return {graph, threads_, std::move(stored)};
  }

  [[nodiscard]] size_t four_bit_tokens() const {
    return checkpoint_.parameters < kLargeModel ? kFourBitTokens : kFourBitTokens / 2;
  }

  // A first rounding is good enough to write text, and to show which channels are large.
  void write_texts_and_balance(const CorpusWriter& corpus_writer, size_t tokens) {
    const fs::path ranges = writer_.scratch() / "draft_ranges.safetensors";
    const Json texts = journal_.once("texts", {ranges}, [&] {
      const fs::path weights = writer_.scratch() / "draft.safetensors";
      Graph draft = round_model(model_, weights, threads_, reporter_);
      const Corpora written = corpus_writer.write(draft, tokens, threads_);
      calibrate(draft, first_tokens_of(draft),
                {"Balancing channels", start_of(written.calibration, kRangeTokens), kBalancingLength}, threads_,
                reporter_);
      write_ranges(draft, ranges);
      fs::remove(weights);
      return Json{{"calibration", written.calibration}, {"measuring", written.measuring}};
    });
    texts.at("calibration").get_to(corpora_.calibration);
    texts.at("measuring").get_to(corpora_.measuring);
    Graph calibrated = model_.outline();
    load_ranges(calibrated, ranges);
    balance(model_, calibrated);
  }

  void round_to_eight_bits(const fs::path& file) {
    journal_.once("eight bits", {file}, [&] {
      round_model(model_, file, threads_, reporter_);
      return Json();
    });
    wide_ = model_.outline();
    load_weights(wide_, file);
  }

  [[nodiscard]] Yardstick make_yardstick(const CorpusWriter& corpus_writer) const {
    const fs::path file = writer_.folder() / bundle_file::kYardstick;
    journal_.once("yardstick", {file}, [&] {
      Yardstick yardstick(checkpoint_.graph, corpora_.measuring, threads_, reporter_);
      const Corpus sinks = corpus_writer.sink_texts(corpora_.measuring.back());
      yardstick.attach_sinks(Yardstick(checkpoint_.graph, sinks, threads_, reporter_));
      write_safetensors(file, yardstick.tensors());
      return Json();
    });
    return Yardstick(read_safetensors(file));
  }

  void measure(const Yardstick& yardstick, const std::string& stage) {
    manifest_.cpu_accuracy = accuracy_from_json(journal_.once(stage, {}, [&] {
      Session cpu(
          graph_,
          cpu::make_decoder(graph_, threads_,
                            {.arithmetic = cpu::Arithmetic::Quick, .cells = manifest_.context, .resident_bytes = 0}),
          manifest_.context, first_tokens_of(opener_graph_, openers_));
      return as_json(yardstick.measure(cpu, kMeasuringChunk, "Measuring the error on the CPU", reporter_));
    }));
  }

  void narrow(const Yardstick& yardstick, std::optional<double> widen_until_kl) {
    if (const size_t tokens = token_count(corpora_.calibration); tokens < kFewTokens) {
      reporter_.notice(fmt::format("four bits want about {} tokens of calibration text, and there are only {}",
                                   four_bit_tokens(), tokens));
    }
    std::vector<Passage> passages = to_passages(corpora_.calibration);
    open_passages(passages, wide_, threads_);
    const FourBitStages stages(model_, wide_, passages, writer_.scratch(), journal_, threads_, reporter_);
    Widening widening(stages.sensitivities(), kWidenedShare);
    while (true) {
      graph_ = stages.refit(widening.matrices());
      write_opener_weights(stages.opener_matrices(graph_, widening.matrices()));
      measure(yardstick, fmt::format("error with {}", widening.matrices().size()));
      if (!widen_until_kl) break;
      const double kl = manifest_.cpu_accuracy.kl;
      const double goal = *widen_until_kl * kWeightsShareOfKl - kNpuKl;
      // Aiming lower than the goal saves a third round.
      if (!std::isfinite(kl) || kl <= goal || !widening.reduce_error(kWeightsShareOfKl * goal / kl)) break;
      reporter_.notice(
          fmt::format("a KL of {:.3f} leaves no room under {}, so more weights keep 8 bits", kl, *widen_until_kl));
    }
    for (const ValueId id : widening.matrices()) manifest_.widened.push_back(graph_.value(id).name);
    write_weights(graph_, writer_.folder() / bundle_file::kWeights);
    other_openers_ = pieces_of(passages, kOtherOpeners, 1);
    open_passages(other_openers_, opener_graph_, threads_);
  }

  void write_opener_weights(const std::vector<ValueId>& matrices) {
    opener_graph_ = graph_;
    TensorMap tensors;
    for (const ValueId id : matrices) {
      const Value& value = wide_.value(id);
      opener_graph_.replace_constant(id, value.constant);
      tensors[value.name] = value.constant.values;
      tensors[scales_name(value)] = value.constant.scales;
    }
    const fs::path file = writer_.folder() / bundle_file::kFirstTokenWeights;
    fs::remove(file);
    if (!tensors.empty()) write_safetensors(file, tensors);
    for (const auto& [name, tensor] : tensors) tensor.release_pages();
  }

  const Checkpoint& checkpoint_;
  PreparedModel model_;
  const BundleWriter& writer_;
  Journal& journal_;
  Manifest& manifest_;
  ThreadPool& threads_;
  Reporter& reporter_;
  Corpora corpora_;
  Graph wide_;          // all at eight bits
  Graph graph_;         // as it goes into the bundle
  Graph opener_graph_;  // for a first token that is not among openers_
  TensorMap openers_;
  std::vector<Passage> other_openers_;
};

}  // namespace

void quantize_model(const Checkpoint& checkpoint, const CorpusWriter& corpus_writer, const BundleWriter& writer,
                    Journal& journal, Manifest& manifest, std::optional<double> widen_until_kl, ThreadPool& threads,
                    Reporter& reporter) {
  const std::string stage = "quantized";
  if (const std::optional<Json> result = journal.recall(stage)) {
    result->at("widened").get_to(manifest.widened);
    manifest.cpu_accuracy = accuracy_from_json(result->at("accuracy"));
    return;
  }
  Quantizer(checkpoint, writer, journal, manifest, threads, reporter).run(corpus_writer, widen_until_kl);
  Journal::Files files;
  for (const std::string_view name : bundle_file::kKnown) {
    if (fs::exists(writer.folder() / name)) files.push_back(writer.folder() / name);
  }
  journal.record(stage, {{"widened", manifest.widened}, {"accuracy", as_json(manifest.cpu_accuracy)}}, files);
  fs::remove_all(writer.scratch());
}

}  // namespace hexcast
