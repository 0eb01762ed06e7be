#include "compile/accuracy/decoder_errors.h"

#include <fmt/format.h>

#include <cmath>
#include <utility>

#include "backend/cpu/decoder/cpu_decoder.h"
#include "backend/htp/lower/decoder/lower.h"
#include "backend/htp/run/npu_decoder.h"
#include "backend/htp/run/simulator.h"
#include "bundle/graph_file.h"
#include "bundle/layout.h"
#include "compile/accuracy/accuracy_json.h"
#include "runtime/decoder/stored_sinks.h"

namespace hexcast {
namespace {

// Keeps no more of the model in memory than one shard.
class ShardByShard : public htp::Executor {
 public:
  ShardByShard(const Graph& graph, std::unique_ptr<htp::Executor> executor)
      : graph_(graph), executor_(std::move(executor)) {}

  void execute(const CompiledGraph& graph, std::span<std::byte* const> inputs,
               std::span<std::byte* const> outputs) override {
    if (const std::pair part(htp::is_head(graph), graph.shard); std::exchange(last_part_, part) != part) {
      graph_.release_pages();
    }
    executor_->execute(graph, inputs, outputs);
  }

 private:
  const Graph& graph_;
  std::unique_ptr<htp::Executor> executor_;
  std::pair<bool, int32_t> last_part_;
};

}  // namespace

DecoderErrors::DecoderErrors(Compilation& compilation, fs::path folder, const Component& component)
    : folder_(std::move(folder)),
      component_(component),
      journal_(*compilation.journal),
      threads_(compilation.threads),
      reporter_(compilation.reporter),
      graph_(read_graph(folder_)),
      reference_outputs_(read_safetensors(folder_ / bundle_file::kReferenceOutputs)) {}

AttentionSinks DecoderErrors::attention_sinks() const { return stored_sinks(graph_, folder_, threads_); }

std::unique_ptr<htp::Executor> DecoderErrors::simulator(const ChipBuilder& chip) const {
  return std::make_unique<ShardByShard>(graph_, htp::make_simulator(graph_, chip.soc, threads_));
}

Session DecoderErrors::open(const ChipBuilder* chip) const {
  AttentionSinks sinks = attention_sinks();
  const int32_t cells = component_.context;
  std::unique_ptr<Decoder> decoder;
  if (chip != nullptr) {
    decoder = htp::make_decoder(graph_, chip->target.graphs, cells, simulator(*chip),
                                htp::recompute_on_cpu(sinks.graph(), threads_));
  } else {
    decoder = cpu::make_decoder(graph_, threads_,
                                {.arithmetic = cpu::Arithmetic::Quick, .cells = cells, .resident_bytes = 0});
  }
  return {graph_, std::move(decoder), cells, std::move(sinks)};
}

Accuracy DecoderErrors::measure(const ReferenceOutputs& texts, const std::string& what, const ChipBuilder* chip) const {
  const Json accuracy = journal_.once(chip != nullptr ? chip->stage(what) : what, {}, [&] {
    Session session = open(chip);
    const std::string task = fmt::format("Measuring {} on the {}", what, chip != nullptr ? chip->soc.name : "CPU");
    return as_json(texts.measure(session, component_.prefill, task, reporter_));
  });
  graph_.release_pages();
  return accuracy_from_json(accuracy);
}

Accuracy DecoderErrors::accuracy(const ChipBuilder& chip) const {
  return measure(reference_outputs_, "the error", &chip);
}

std::optional<double> DecoderErrors::sink_error(const ChipBuilder* chip) const {
  const std::optional<ReferenceOutputs> sinks = reference_outputs_.attached(ReferenceOutputs::kSinks);
  return sinks ? std::optional(measure(*sinks, "attention sinks", chip).kl) : std::nullopt;
}

Accuracy DecoderErrors::picture_accuracy(std::span<const PictureRows> rows, const ChipBuilder* chip) const {
  const std::optional<ReferenceOutputs> answers = reference_outputs_.attached(ReferenceOutputs::kPictures);
  if (!answers) throw internal_error("the bundle has no answers about pictures");
  Session session = open(chip);
  RowPlacer placer(rows, graph_, session);
  return answers->measure(session, component_.prefill, "Measuring the answers about pictures", reporter_, &placer);
}

std::vector<LayerError> DecoderErrors::trace_error(const Graph* checkpoint, const ChipBuilder* chip) const {
  constexpr size_t kTracedTokens = 128;
  const std::span<const int32_t> all = reference_outputs_.tensors().at("tokens").as<int32_t>();
  const std::span text = all.first(std::min({kTracedTokens, all.size(), static_cast<size_t>(component_.context)}));
  const Streams expected = checkpoint != nullptr
                               ? checkpoint_streams(*checkpoint, component_.recipe.weight_bits, text, threads_)
                               : cpu_streams(graph_, attention_sinks(), text, threads_);
  if (checkpoint != nullptr) checkpoint->release_pages();
  if (chip == nullptr) return compare_streams(expected, cpu_streams(graph_, attention_sinks(), text, threads_));
  return compare_streams(expected,
                         npu_streams(graph_, attention_sinks(), text, chip->target, simulator(*chip), reporter_));
}

std::vector<LayerError> DecoderErrors::record_error(const Graph* checkpoint, const ChipBuilder* chip) const {
  const auto rounded = [](double decibels) { return std::isfinite(decibels) ? std::round(100 * decibels) / 100 : 0; };
  const Json layers = journal_.once(chip != nullptr ? chip->stage("layers") : "layers", {}, [&] {
    Json traced = Json::array();
    for (const LayerError& error : trace_error(checkpoint, chip)) {
      traced.push_back({rounded(error.added_db), rounded(error.stream_db)});
    }
    graph_.release_pages();
    return traced;
  });
  std::vector<LayerError> errors;
  for (const Json& layer : layers) errors.push_back({static_cast<int>(errors.size()), layer[0], layer[1]});
  return errors;
}

}  // namespace hexcast
