#include "compile/accuracy/layer_probe.h"

#include <cmath>

#include "backend/cpu/tensor/evaluator.h"
#include "backend/htp/lower/tensor/lower.h"
#include "backend/htp/lower/tensor/variant.h"
#include "base/random.h"
#include "runtime/tensor/signal_to_noise.h"

namespace hexcast {
namespace {

constexpr size_t kProbedNumbers = 8192;

// At random, since a stride would keep meeting the same channels; but always at the same places.
std::vector<float> probed_part(std::span<const float> numbers) {
  if (numbers.size() <= kProbedNumbers) return {numbers.begin(), numbers.end()};
  Random random(1);
  std::vector<float> part(kProbedNumbers);
  for (float& number : part) number = numbers[random.below(std::ssize(numbers))];
  return part;
}

}  // namespace

LayerProbe::LayerProbe(const Graph& exact, std::vector<Tensor> inputs, ThreadPool& threads)
    : inputs_(std::move(inputs)), threads_(threads) {
  for (const Node& node : exact.nodes()) {
    if (node.op != Op::Linear && node.op != Op::Conv && node.op != Op::ConvTranspose) continue;
    watched_.try_emplace(node.inputs[0], htp::tensor::name_in_model(node.name));
  }
  for (const Output& output : exact.outputs()) watched_.try_emplace(output.value, output.name);
  expected_ = observe(exact, std::nullopt);
}

LayerProbe::Seen LayerProbe::observe(const Graph& graph, std::optional<Precision> precision) const {
  Seen seen;
  cpu::Evaluator(graph, threads_, [&](ValueId id, std::span<float> numbers) {
    if (numbers.empty()) return;
    if (precision) htp::tensor::encoding_of(graph.value(id), *precision).round(numbers);
    if (watched_.contains(id)) seen[id] = probed_part(numbers);
  }).run(inputs_);
  return seen;
}

std::vector<OutputError> LayerProbe::errors(const Graph& quantized, Precision precision) const {
  Seen found = observe(quantized, precision);
  std::vector<OutputError> errors;
  for (const auto& [id, expected] : expected_) {
    errors.push_back({watched_.at(id), std::round(100 * signal_to_noise(expected, found[id])) / 100});
  }
  return errors;
}

}  // namespace hexcast
