#include "compile/accuracy/layer_errors.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "backend/cpu/decoder/cpu_decoder.h"
#include "backend/htp/lower/decoder/lower.h"
#include "backend/htp/run/npu_decoder.h"
#include "base/error.h"
#include "compile/target/graph_plan.h"
#include "graph/layers.h"
#include "quantize/prepared_model.h"
#include "runtime/decoder/session.h"
#include "runtime/devices.h"

namespace hexcast {
namespace {

constexpr size_t kCpuChunk = 128;

class StreamObserver : public cpu::Observer {
 public:
  explicit StreamObserver(const Graph& graph) {
    const Layers parts(graph);
    boundaries_.push_back(parts.embedding - graph.nodes().data());
    for (const NodeSpan& layer : parts.layers) boundaries_.push_back(layer.end - 1);
    streams.resize(boundaries_.size());
  }

  void see(size_t node, std::string_view inner_name, std::span<const float> values, int64_t /*columns*/) override {
    const auto found = std::ranges::find(boundaries_, node);
    if (found == boundaries_.end() || inner_name != inner::kOutput) return;
    std::vector<float>& stream = streams[found - boundaries_.begin()];
    stream.insert(stream.end(), values.begin(), values.end());
  }

  Streams streams;

 private:
  std::vector<size_t> boundaries_;
};

// Reads the stream as it passes from one layer's graph to the next.
class StreamTap : public htp::Executor {
 public:
  StreamTap(std::unique_ptr<htp::Executor> executor, Streams& streams, const size_t& rows, Progress& progress)
      : executor_(std::move(executor)), streams_(streams), rows_(rows), progress_(progress) {}

  void execute(const CompiledGraph& graph, std::span<std::byte* const> inputs,
               std::span<std::byte* const> outputs) override {
    executor_->execute(graph, inputs, outputs);
    if (graph.shard == 0) read(graph.inputs, inputs, streams_[0]);
    read(graph.outputs, outputs, streams_[graph.shard + 1]);
    progress_.advance(static_cast<double>(rows_) / graph.shards);
  }

 private:
  void read(const std::vector<Port>& ports, std::span<std::byte* const> buffers, std::vector<float>& stream) const {
    const auto port = std::ranges::find(ports, htp::role::kHidden, &Port::role);
    const size_t count = rows_ * port->shape.back();
    stream.resize(stream.size() + count);
    htp::Encoding::of(*port).decode(buffers[port - ports.begin()], std::span(stream).last(count));
  }

  std::unique_ptr<htp::Executor> executor_;
  Streams& streams_;
  const size_t& rows_;  // of the call in progress
  Progress& progress_;
};

double decibels(double signal, double noise) {
  constexpr double kFaintest = 1e-30;
  return 10 * std::log10(std::max(signal, kFaintest) / std::max(noise, kFaintest));
}

}  // namespace

Streams cpu_streams(const Graph& graph, AttentionSinks attention_sinks, std::span<const int32_t> text,
                    ThreadPool& threads) {
  StreamObserver observer(graph);
  const auto cells = static_cast<int32_t>(text.size());
  const cpu::Options options{
      .arithmetic = cpu::Arithmetic::Float, .cells = cells, .observer = &observer, .resident_bytes = 0};
  Session session(graph, cpu::make_decoder(graph, threads, options), cells, std::move(attention_sinks));
  for (size_t first = 0; first < text.size(); first += kCpuChunk) {
    session.feed({text.subspan(first, std::min(kCpuChunk, text.size() - first)), 0});
  }
  return std::move(observer.streams);
}

Streams checkpoint_streams(const Graph& checkpoint, int weight_bits, std::span<const int32_t> text,
                           ThreadPool& threads) {
  Streams streams = cpu_streams(checkpoint, {checkpoint, threads}, text, threads);
  const PreparedModel prepared(checkpoint, kNoWindow, weight_bits);
  for (std::vector<float>& stream : streams) prepared.rotate_stream(stream);
  return streams;
}

Streams npu_streams(const Graph& graph, AttentionSinks attention_sinks, std::span<const int32_t> text,
                    const Target& target, std::unique_ptr<htp::Executor> executor, Reporter& reporter) {
  const Layers parts(graph);
  const int layers = parts.count();
  const CompiledGraph widest = std::ranges::max(target.graphs, {}, [&](const CompiledGraph& compiled) {
    const bool has_all_layers = htp::is_short(compiled) || parts.keeping_count() == layers;
    return std::tuple(has_all_layers && compiled.tokens <= kUsualPrefill, compiled.context, compiled.tokens);
  });
  std::vector graphs{*std::ranges::find_if(target.graphs, htp::is_head)};
  for (int layer = 0; layer < layers; ++layer) {
    CompiledGraph& single = graphs.emplace_back(widest);
    single.name = fmt::format("ar{}_cl{}_{}_of_{}", widest.tokens, widest.context, layer + 1, layers);
    single.shard = layer;
    single.shards = layers;
  }

  Streams streams(layers + 1);
  size_t rows = 0;
  Progress progress(reporter, "Tracing the layers", static_cast<double>(text.size()));
  auto decoder = htp::make_decoder(graph, described_afresh(graph, find_soc(target.soc), graphs), widest.context,
                                   std::make_unique<StreamTap>(std::move(executor), streams, rows, progress), nullptr);
  Session session(graph, std::move(decoder), widest.context, std::move(attention_sinks));
  session.feed({text.first(1), 0});
  // One call at a time, with the odd rows first as in a prompt; but a short call that is not full may be replayed.
  for (text = text.subspan(1); !text.empty(); text = text.subspan(rows)) {
    rows = htp::is_short(widest) ? std::min<size_t>(text.size(), widest.tokens) : (text.size() - 1) % widest.tokens + 1;
    session.feed({text.first(rows), 0});
  }
  return streams;
}

std::vector<LayerError> compare_streams(const Streams& expected, const Streams& actual) {
  if (expected.size() != actual.size() || expected[0].size() != actual[0].size()) {
    throw Error("the reference has other layers than the model",
                "give --reference the checkpoint that it was compiled from");
  }
  std::vector<LayerError> errors;
  for (size_t after = 1; after < expected.size(); ++after) {
    double signal = 0;
    double added = 0;
    double noise = 0;
    for (size_t i = 0; i < expected[after].size(); ++i) {
      const double error = actual[after][i] - expected[after][i];
      signal += std::pow(expected[after][i], 2);
      added += std::pow(error - (actual[after - 1][i] - expected[after - 1][i]), 2);
      noise += std::pow(error, 2);
    }
    errors.push_back({static_cast<int>(after - 1), decibels(signal, added), decibels(signal, noise)});
  }
  return errors;
}

std::string name_worst_layers(std::vector<LayerError> errors) {
  std::ranges::sort(errors, {}, &LayerError::added_db);
  std::vector<int> worst;
  for (size_t i = 0; i < std::clamp<size_t>(errors.size() / 2, 1, 3); ++i) worst.push_back(errors[i].layer);
  const int last = worst.back();
  worst.pop_back();
  return worst.empty() ? fmt::format("layer {}", last) : fmt::format("layers {} and {}", fmt::join(worst, ", "), last);
}

}  // namespace hexcast
