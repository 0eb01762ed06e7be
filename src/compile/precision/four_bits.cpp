#include "compile/precision/four_bits.h"

#include <fmt/format.h>

#include <utility>

#include "base/machine.h"
#include "bundle/graph_file.h"
#include "compile/accuracy/accuracy_json.h"
#include "quantize/weights/sequential_gptq.h"
#include "quantize/weights/sink_weights.h"

namespace hexcast {

FourBitStages::FourBitStages(const PreparedModel& model, const Graph& eight_bit, std::span<const Passage> passages,
                             fs::path scratch, Journal& journal, ThreadPool& threads, Reporter& reporter)
    : model_(model),
      eight_bit_(eight_bit),
      passages_(passages),
      scratch_(std::move(scratch)),
      journal_(journal),
      threads_(threads),
      reporter_(reporter) {}

std::vector<Sensitivity> FourBitStages::sensitivities() const {
  const Json groups = journal_.once("sensitivities", {}, [&] {
    const MemoryReuse reuse;
    Json measured = Json::array();
    for (const Sensitivity& group : measure_sensitivities(eight_bit_, passages_, threads_, reporter_)) {
      measured.push_back({group.matrices, group.weights, group.kl});
    }
    return measured;
  });
  std::vector<Sensitivity> ranked;
  for (const Json& group : groups) {
    ranked.push_back({group[0].get<std::vector<ValueId>>(), group[1], error_from_json(group[2])});
  }
  return ranked;
}

Graph FourBitStages::round_layers(const std::set<ValueId>& kept_at_8_bits) const {
  const Layers parts(eight_bit_);
  // Each round of widening has more matrices than the last, which tells their stages apart.
  const auto stage = [&](std::string_view what, int layer) {
    return fmt::format("{}_{}_with_{}", what, layer, kept_at_8_bits.size());
  };
  const auto file = [&](std::string_view what, int layer) { return scratch_ / (stage(what, layer) + ".safetensors"); };

  // With position 0 in the sample, four bits compute an attention sink nearly as well as any other token.
  constexpr size_t kTokensPerSink = 64;
  size_t tokens = 0;
  for (const Passage& passage : passages_) tokens += passage.rest.size();
  std::vector<Passage> sample(passages_.begin(), passages_.end());
  std::ranges::copy(sinks_alone(pieces_of(passages_, tokens / kTokensPerSink, 1)), std::back_inserter(sample));
  keep_shared_inputs(std::span(sample).subspan(passages_.size()), eight_bit_, threads_);
  SequentialGptq sequential_gptq(model_, eight_bit_, kept_at_8_bits, sample, threads_);
  int done = 0;
  while (done < parts.count() && journal_.recall(stage("layer", done))) ++done;
  while (done > 0 && done < parts.count() && !journal_.recall(stage("streams", done))) --done;
  if (done > 0 && done < parts.count()) sequential_gptq.take_over(read_safetensors(file("streams", done)));

  const MemoryReuse reuse;
  Progress progress(reporter_, "Rounding to four bits", parts.count() - done);
  for (int layer = done; layer < parts.count(); ++layer) {
    write_safetensors(file("layer", layer), sequential_gptq.round_layer(parts.layers[layer]));
    journal_.record(stage("layer", layer), {}, {file("layer", layer)});
    write_safetensors(file("streams", layer + 1), sequential_gptq.streams());
    journal_.record(stage("streams", layer + 1), {}, {file("streams", layer + 1)});
    fs::remove(file("streams", layer));
    progress.advance();
  }
  Graph graph = eight_bit_;
  for (int layer = 0; layer < parts.count(); ++layer) load_weights(graph, file("layer", layer));
  return graph;
}

std::vector<ValueId> FourBitStages::sink_matrices(const Graph& four_bit,
                                                  const std::set<ValueId>& kept_at_8_bits) const {
  const auto find = [&] { return Json(find_sink_weights(four_bit, eight_bit_, passages_, threads_, reporter_)); };
  return journal_.once(fmt::format("opener matrices with {}", kept_at_8_bits.size()), {}, find)
      .get<std::vector<ValueId>>();
}

}  // namespace hexcast
