#include "compile/calibration/examples.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <ranges>

#include "graph/generated_inputs.h"
#include "runtime/tensor/guard.h"

namespace hexcast {
namespace {

constexpr const char* kSampleCount = "samples";
constexpr const char* kClosed = "closed";
constexpr int64_t kEnoughSamples = 4;

std::string key(size_t size, size_t example, std::string_view side, size_t index) {
  return fmt::format("{}.{}.{}{}", size, example, side, index);
}

std::string envelope_key(size_t input) { return fmt::format("envelope{}", input); }

// Between the range's ends, which it reaches.
Tensor stretched(const Tensor& tensor, Range range) {
  const Range own = extent_of(tensor);
  if (range.low < 0 && range.high > 0)
    return with_peak(tensor, std::min(range.magnitude(), 2 * std::min(-range.low, range.high)));
  std::vector<float> numbers = tensor.to_floats();
  for (float& number : numbers)
    number = std::lerp(range.low, range.high, own.high > own.low ? (number - own.low) / (own.high - own.low) : 1);
  return Tensor(DType::F32, tensor.shape(), std::move(numbers)).cast(tensor.dtype());
}

}  // namespace

Tensor with_peak(const Tensor& tensor, double peak) {
  const double own = extent_of(tensor).magnitude();
  if (own == 0) return tensor;
  std::vector<float> numbers = tensor.to_floats();
  for (float& number : numbers) number = static_cast<float>(number / own * peak);
  return Tensor(DType::F32, tensor.shape(), std::move(numbers)).cast(tensor.dtype());
}

Examples::Examples(const TensorMap& stored) {
  for (const auto& [name, tensor] : stored) tensors_[name] = tensor.copy();
}

int64_t Examples::sample_count() const {
  return tensors_.contains(kSampleCount) ? tensors_.at(kSampleCount).to_integers().at(0) : 0;
}

void Examples::close() { tensors_[kClosed] = Tensor(DType::I64, {1}, std::vector<int64_t>{1}); }

bool Examples::is_closed() const { return tensors_.contains(kClosed); }

void Examples::count_in(const std::vector<Tensor>& inputs) {
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Range own = extent_of(inputs[i]);
    const InputRange before = envelope(i).value_or(InputRange{own, 0, false});
    const float peak = own.magnitude();
    const float least =
        peak == 0 || before.least_peak == 0 ? peak + before.least_peak : std::min(peak, before.least_peak);
    const std::vector numbers{std::min(own.low, before.values.low), std::max(own.high, before.values.high), least,
                              before.takes_zeros || peak == 0 ? 1.F : 0.F};
    tensors_[envelope_key(i)] = Tensor(DType::F32, {std::ssize(numbers)}, numbers);
  }
  tensors_[kSampleCount] = Tensor(DType::I64, {1}, std::vector{sample_count() + 1});
}

std::optional<InputRange> Examples::envelope(size_t input) const {
  if (!tensors_.contains(envelope_key(input))) return std::nullopt;
  const std::vector<float> numbers = tensors_.at(envelope_key(input)).to_floats();
  return InputRange{{numbers.at(0), numbers.at(1)}, numbers.at(2), numbers.at(3) != 0};
}

void Examples::add(size_t size, const std::vector<Tensor>& inputs, const std::vector<Tensor>& outputs) {
  size_t example = 0;
  while (tensors_.contains(key(size, example, "input", 0))) ++example;
  const auto store = [&](std::string_view side, const std::vector<Tensor>& list) {
    for (size_t i = 0; i < list.size(); ++i)
      tensors_[key(size, example, side, i)] = list[i].cast(working_type(list[i].dtype()));
  };
  store("input", inputs);
  store("output", outputs);
}

std::vector<Example> Examples::stored(const Graph& graph, size_t size) const {
  std::vector<Example> examples;
  for (size_t index = 0; tensors_.contains(key(size, index, "input", 0)); ++index) {
    Example& example = examples.emplace_back(Example{.is_sample = true});
    for (const ValueId id : graph.inputs())
      example.inputs.push_back(
          tensors_.at(key(size, index, "input", example.inputs.size())).cast(graph.value(id).dtype));
    while (tensors_.contains(key(size, index, "output", example.outputs.size())))
      example.outputs.push_back(tensors_.at(key(size, index, "output", example.outputs.size())));
  }
  return examples;
}

std::vector<std::vector<Tensor>> Examples::stand_ins(const Graph& graph, size_t size, uint64_t seed) const {
  if (is_closed()) return {};
  constexpr int64_t kFewNumbers = 4;  // so few are settings, and not a signal
  const std::vector<InputUse> uses = input_uses(graph);
  const std::vector<Example> samples = stored(graph, size);
  const auto is_signal = [&](size_t i) {
    return uses[i].kind == InputUse::kQuantity && is_float(graph.value(graph.inputs()[i]).dtype);
  };
  const auto is_silent = [&](size_t i) { return is_signal(i) && envelope(i)->values.magnitude() == 0; };
  const auto never_hides = [&](size_t i) {
    const Range seen = envelope(i)->values;
    return (uses[i].kind == InputUse::kMask || uses[i].kind == InputUse::kBias) && seen.low == seen.high;
  };
  const auto inputs_of_graph = std::views::iota(size_t{0}, uses.size());
  const bool has_silent_input = std::ranges::any_of(inputs_of_graph, is_silent);
  const bool has_enough = sample_count() >= kEnoughSamples && !samples.empty();
  if (has_enough && !has_silent_input && std::ranges::none_of(inputs_of_graph, never_hides)) return {};

  std::vector<std::vector<Tensor>> made;
  for (const Texture texture : {Texture::kNoise, Texture::kBlocks, Texture::kGaps}) {
    std::vector<Tensor>& inputs = made.emplace_back(generate_inputs(graph, seed + made.size(), texture));
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (is_silent(i)) {
        inputs[i] = with_peak(inputs[i], kGeneratedPeak);
        continue;
      }
      if (never_hides(i)) continue;
      const bool varies = uses[i].kind == InputUse::kIndex || (is_signal(i) && inputs[i].size() > kFewNumbers);
      if (!samples.empty() && (has_enough || !varies)) {
        inputs[i] = samples[made.size() % samples.size()].inputs[i];
      } else if (is_signal(i)) {
        inputs[i] = stretched(inputs[i], envelope(i)->values);
      }
    }
  }
  // Nothing says which sign a silent input will take.
  for (size_t index = 0, count = has_silent_input ? made.size() : 0; index < count; ++index) {
    std::vector<Tensor>& mirrored = made.emplace_back(std::vector(made[index]));
    for (size_t i = 0; i < mirrored.size(); ++i) {
      if (is_silent(i)) mirrored[i] = with_peak(mirrored[i], -kGeneratedPeak);
    }
  }
  return made;
}

std::vector<Example> Examples::of(const Graph& graph, size_t size) const {
  std::vector<Example> examples = stored(graph, size);
  if (is_closed()) return examples;
  if (sample_count() == 0) {
    for (int texture = 0; texture < kTextures; ++texture)
      examples.push_back({generate_inputs(graph, 1 + texture, static_cast<Texture>(texture))});
    return examples;
  }
  for (std::vector<Tensor>& inputs : stand_ins(graph, size, 1)) examples.push_back({std::move(inputs)});
  const std::vector<InputUse> uses = input_uses(graph);
  for (const bool is_loud : {true, false}) {
    Example extreme{examples.front().inputs};
    bool differs = false;
    for (size_t i = 0; i < uses.size(); ++i) {
      const InputRange reach = *envelope(i);
      const float own = extent_of(extreme.inputs[i]).magnitude(),
                  peak = is_loud ? reach.values.magnitude() : reach.least_peak;
      if (uses[i].kind != InputUse::kQuantity || own == 0 || (peak < 2 * own && own < 2 * peak)) continue;
      extreme.inputs[i] = with_peak(extreme.inputs[i], peak);
      differs = true;
    }
    if (differs) examples.push_back(std::move(extreme));
  }
  return examples;
}

}  // namespace hexcast
