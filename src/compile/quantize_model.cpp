#include "compile/quantize_model.h"

#include <algorithm>

#include "bundle/graph_file.h"
#include "bundle/layout.h"
#include "compile/yardstick.h"
#include "quantize/balance.h"
#include "quantize/range_observer.h"
#include "quantize/rounding.h"

namespace hexcast {
namespace {

constexpr size_t kCalibrationTokens = 6144;
// Balancing needs only the rough size of each channel: the start of every text shows that.
constexpr size_t kBalancingLength = 192;
constexpr size_t kCalibrationChunk = 256;

FirstTokens first_tokens_of(const Graph& graph, ThreadPool& threads, TensorMap stored = {}) {
  return {[&graph]() -> const Graph& { return graph; }, threads, std::move(stored)};
}

// Gives the graph's nodes the ranges that they reach on the first `length` tokens of each text.
void calibrate(Graph& graph, const Corpus& corpus, size_t length, std::string_view task, ThreadPool& threads,
               Reporter& reporter) {
  // Logits vary little from token to token, and the head is the largest weight by far.
  constexpr size_t kLogitShare = 4;
  size_t total = 0;
  size_t longest = 0;
  for (const Tokens& text : corpus) {
    total += std::min(length, text.size());
    longest = std::max(longest, text.size());
  }
  Progress progress(reporter, task, static_cast<double>(total));
  RangeObserver observer(graph);
  const auto cells = static_cast<int32_t>(longest);
  const FirstTokens first_tokens = first_tokens_of(graph, threads);
  Session session(graph, cpu::make_decoder(graph, threads, {cpu::Arithmetic::Float, cells, &observer}), cells, first_tokens);
  for (const Tokens& text : corpus) {
    observer.see_cell(first_tokens.get(text.front()).cell);
    session.truncate(0);
    for (std::span rest = std::span(text).first(std::min(length, text.size())); !rest.empty();) {
      const std::span chunk = rest.first(std::min(kCalibrationChunk, rest.size()));
      session.feed({chunk, (chunk.size() + kLogitShare - 1) / kLogitShare});
      progress.advance(static_cast<double>(chunk.size()));
      rest = rest.subspan(chunk.size());
    }
  }
  observer.store(graph);
}

}  // namespace

void quantize_model(const Checkpoint& checkpoint, const CorpusWriter& corpus_writer, const BundleWriter& writer,
                    Manifest& manifest, ThreadPool& threads, Reporter& reporter) {
  // A first rounding is good enough to write text, and to show which channels are large.
  PreparedModel model(checkpoint.graph);
  Graph graph = round_model(model, writer.scratch() / "draft.safetensors", threads, reporter);
  const Corpora corpora = corpus_writer.write(graph, kCalibrationTokens, threads);
  calibrate(graph, corpora.calibration, kBalancingLength, "Balancing channels", threads, reporter);
  balance(model, graph);

  graph = round_model(model, writer.folder() / bundle_file::kWeights, threads, reporter);
  fs::remove(writer.scratch() / "draft.safetensors");
  calibrate(graph, corpora.calibration, SIZE_MAX, "Calibrating", threads, reporter);
  write_graph(graph, writer.folder());
  const TensorMap openers = first_tokens_of(graph, threads).tabulate(corpus_writer.openers());
  write_safetensors(writer.folder() / bundle_file::kFirstTokens, openers);

  const Yardstick yardstick(checkpoint.graph, corpora.measuring, threads, reporter);
  write_safetensors(writer.folder() / bundle_file::kYardstick, yardstick.tensors());
  Session cpu(graph, cpu::make_decoder(graph, threads, {.cells = manifest.context}), manifest.context,
              first_tokens_of(graph, threads, openers));
  manifest.cpu_accuracy = yardstick.measure(cpu, manifest.prefill, "Measuring the error on the CPU", reporter);
}

}  // namespace hexcast
