#include "compile/prepare_network.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <xxhash.h>

#include <algorithm>
#include <optional>

#include "backend/cpu/tensor/evaluator.h"
#include "base/error.h"
#include "base/machine.h"
#include "bundle/layout.h"
#include "compile/accuracy/layer_probe.h"
#include "compile/calibration/text_samples.h"
#include "compile/fingerprint.h"
#include "compile/precision/sensitive_filters.h"
#include "graph/checks.h"
#include "graph/rewrite/rules.h"
#include "graph/rewrite/simplify.h"
#include "quantize/activations/graph_ranges.h"
#include "quantize/activations/masks.h"
#include "quantize/weights/graph_weights.h"
#include "runtime/decoder/evaluate.h"
#include "runtime/tensor/cpu_sizes.h"
#include "runtime/tensor/guard.h"
#include "runtime/tensor/network.h"
#include "runtime/tensor/signal_to_noise.h"
#include "samples/samples.h"
#include "samples/shapes.h"

namespace hexcast {
namespace {

constexpr size_t kMostExamples = 4, kSamplesPerExample = 3;
constexpr uint64_t kCalibrationSeed = 100;  // not the examples'
constexpr const char* kCalibRemedy = "give --calib a folder of typical inputs: .npy or .npz files, or images";

// A text encoder needs no samples from the user, and so can suit a chip without fp16 by itself.
Recipe choose_recipe(const CompileOptions& options, const TensorSource& source, const std::vector<const Soc*>& socs,
                     std::optional<Precision> grid) {
  const bool has_samples = !options.calibration_text.empty();
  const bool makes_samples = source.text || source.samples;
  const bool needs_fixed_point = makes_samples && !std::ranges::all_of(socs, &Soc::has_fp16);
  if (!options.recipe)
    return grid == Precision::Fixed8 ? k8a8w : grid || has_samples || needs_fixed_point ? k16a8w : kFp16;
  if (options.recipe->is_fixed_point() && !has_samples && !grid && !makes_samples) {
    throw Error(fmt::format("{} needs to know the ranges of the model's values", options.recipe->name), kCalibRemedy);
  }
  return *options.recipe;
}

uint64_t hash_of(const std::vector<Tensor>& sample) {
  uint64_t hash = 0;
  for (const Tensor& input : sample) hash = XXH3_64bits_withSeed(input.bytes().data(), input.bytes().size(), hash);
  return hash;
}

// Whatever their order.
std::string hash_of(const Samples& samples) {
  uint64_t sum = 0;
  for (size_t index = 0; index < samples.size(); ++index) sum += hash_of(samples.read(index));
  return fmt::format("{:016x}", sum);
}

// To measure the error, the inputs and outputs are held about this many times over.
void check_memory(const Graph& graph) {
  constexpr int64_t kCopies = 5;
  const auto bytes = [&](ValueId id) {
    return std::abs(element_count(graph.shape(id))) * bits_of(working_type(graph.value(id).dtype)) / 8;
  };
  int64_t ports = 0, largest = 0;
  for (const ValueId id : graph.inputs()) ports += bytes(id);
  for (const Output& output : graph.outputs()) ports += bytes(output.value);
  for (const Node& node : graph.nodes()) largest = std::max(largest, bytes(node.output));
  const int64_t needed = kCopies * ports + largest, limit = memory_limit();
  if (needed <= limit) return;
  throw Error(fmt::format("trying the model on inputs of this size takes {} MiB of memory, and there are {}",
                          needed >> 20, limit >> 20),
              "give it a smaller --shape, or use a machine with more memory");
}

std::vector<Shape> input_shapes(const Graph& graph) {
  std::vector<Shape> shapes;
  for (const ValueId id : graph.inputs()) shapes.push_back(graph.shape(id));
  return shapes;
}

// With the dimensions that differ between the sizes left open.
Signature common_signature(Signature signature, const std::vector<Graph>& sizes) {
  signature = with_shapes(std::move(signature), input_shapes(sizes.front()));
  for (const Graph& size : sizes) {
    for (size_t i = 0; i < size.inputs().size(); ++i) {
      TensorSpec& input = signature.inputs[i];
      const Shape& shape = size.shape(size.inputs()[i]);
      input.fixed = fixed_value(sizes.front(), sizes.front().inputs()[i]);
      input.has_shape = input.has_shape && input.shape.size() == shape.size();
      for (size_t axis = 0; axis < shape.size() && input.has_shape; ++axis) {
        if (input.shape[axis] != shape[axis]) input.shape[axis] = kTokens;
      }
    }
  }
  return signature;
}

// How many of a size's samples are kept out of the calibration.
size_t spare_samples(size_t count, bool calibrates) {
  return calibrates && count >= kMostExamples ? std::clamp<size_t>((count + 1) / kSamplesPerExample, 2, kMostExamples)
                                              : 0;
}

std::span<const size_t> example_samples(std::span<const size_t> indices, bool calibrates) {
  const size_t spare = spare_samples(indices.size(), calibrates);
  return indices.last(spare > 0 ? spare : std::min(kMostExamples, indices.size()));
}

// By size. Every sample is read here, so that a bad one is found before any work. The loudest and the quietest of each
// size come first, so that they are never held out of the calibration.
std::vector<std::vector<size_t>> sort_samples(const Samples& samples, const Signature& signature,
                                              const std::vector<Graph>& sizes, Examples& examples) {
  std::vector<std::vector<Shape>> shapes(sizes.size());
  std::ranges::transform(sizes, shapes.begin(), input_shapes);
  std::vector<std::vector<size_t>> sorted(shapes.size());
  std::vector<float> peaks(samples.size());
  for (size_t index = 0; index < samples.size(); ++index) {
    const std::vector<Tensor> inputs = samples.read(index);
    std::vector<Shape> found;
    for (const Tensor& input : inputs) {
      found.push_back(input.shape());
      if (is_float(input.dtype())) peaks[index] = std::max(peaks[index], extent_of(input).magnitude());
    }
    const auto size = std::ranges::find(shapes, found);
    if (size == shapes.end()) {
      throw Error(
          fmt::format("{} is {}, which is none of the sizes", samples.describe(index), to_string(found.front())),
          "add that size with --shape, or take the sample out");
    }
    try {
      check_finite_inputs(signature, inputs);
    } catch (const Error& error) {
      throw Error(fmt::format("in {}, {}", samples.describe(index), error.cause()), "take the sample out, or mend it");
    }
    examples.count_in(inputs);
    sorted[size - shapes.begin()].push_back(index);
  }
  for (std::vector<size_t>& indices : sorted) {
    if (indices.empty()) continue;
    const auto [least, most] = std::ranges::minmax(indices, {}, [&](size_t index) { return peaks[index]; });
    if (peaks[most] > 2 * peaks[least])
      std::ranges::stable_partition(indices, [&](size_t index) { return index == least || index == most; });
  }
  return sorted;
}

bool has_finite_answer(const Graph& graph, const std::vector<Tensor>& inputs, ThreadPool& threads) {
  try {
    return std::ranges::all_of(cpu::Evaluator(graph, threads).run(inputs), is_all_finite);
  } catch (const InvalidInput&) {
    return false;
  }
}

class Preparation final : public NetworkPreparation {
 public:
  Preparation(const TensorSource& source, const CompileOptions& options, const std::vector<const Soc*>& socs,
              ThreadPool& threads, Reporter& reporter)
      : options_(options), threads_(threads), reporter_(reporter), source_(source) {
    if (!source_.may_have_grids) check_fp16(choose_recipe(options_, source_, socs, std::nullopt), socs);
    const std::vector<std::vector<Shape>> shapes = source_.sizes();
    Component& component = result_.component;
    component.kind = Component::Kind::Network;
    for (const TensorSpec& input : source.signature.inputs) component.dimension_names[input.name] = input.dim_names;
    for (const std::vector<Shape>& size : shapes) {
      check_memory(result_.sizes.emplace_back(import(size)));
      component.recipe = choose_recipe(options_, source_, socs, grid_precision(result_.sizes.front()));
      check_fp16(component.recipe, socs);
    }
    sorted_.resize(shapes.size());
    const Signature signature = common_signature(source_.signature, result_.sizes);
    if (!options_.calibration_text.empty()) {
      samples_.emplace(options_.calibration_text, signature, options_.images, reporter_);
    } else if (source_.samples) {
      samples_.emplace(source_.samples(component.recipe.is_fixed_point()));
      result_.examples.close();
    } else if (source_.text && component.recipe.is_fixed_point() && !grid_precision(result_.sizes.front())) {
      samples_.emplace(text_samples(result_.sizes, source_.text->tokenizer_json));
    }
    if (samples_) {
      sorted_ = sort_samples(*samples_, signature, result_.sizes, result_.examples);
      if (!source_.samples) component.samples_hash = hash_of(*samples_);
    }
  }

  [[nodiscard]] const PreparedNetwork& imported() const override { return result_; }

  // Unlike the samples' hash, it depends on their order, which decides those that are held out.
  [[nodiscard]] std::string fingerprint() const override {
    std::string settings =
        fmt::format("{} {} {}", result_.component.recipe.name, options_.min_snr, result_.component.dimension_names);
    for (size_t index = 0; samples_ && index < samples_->size(); ++index)
      settings += std::to_string(hash_of(samples_->read(index)));
    if (as_written_) settings += hexcast::fingerprint({&*as_written_, 1}, "", reporter_);
    return hexcast::fingerprint(result_.sizes, settings, reporter_);
  }

  PreparedNetwork quantize() override {
    Component& component = result_.component;
    for (size_t size = 0; size < sorted_.size(); ++size) add_examples(size, component.recipe.is_fixed_point());
    if (as_written_) compare_with_file(*std::exchange(as_written_, std::nullopt));
    const std::vector<Graph> exact = result_.sizes;
    Noise noise{std::vector<double>(exact.front().outputs().size())};
    if (component.recipe.is_fixed_point()) {
      noise = to_fixed_point(exact);
      component.cpu_precision = CpuPrecision::Int16;
    } else {
      mark_masks(result_.sizes);
      if (source_.samples) noise = choose_cpu_precision();
    }
    for (const Output& output : exact.front().outputs())
      component.cpu.errors.push_back({output.name, snr_db_of(noise.ratios[component.cpu.errors.size()])});
    component.inner_errors = inner_errors(exact.front(), component.recipe.activations);
    return std::move(result_);
  }

 private:
  Graph import(const std::vector<Shape>& shapes) {
    const Graph imported = source_.import(shapes);
    const bool is_dynamic = has_dynamic_grids(imported);
    if (is_dynamic && result_.sizes.empty()) as_written_ = imported;
    return Rewriter::rewrite(simplify(is_dynamic ? without_dynamic_grids(imported) : imported), {rules::level_bias});
  }

  // The rounding that is left out is noise in the file's results. No other arithmetic could follow it, since the least
  // difference tips some roundings, and within a few layers all of them.
  void compare_with_file(const Graph& as_written) {
    const Graph& graph = result_.sizes.front();
    Judge judge(graph, threads_);
    cpu::Evaluator evaluator(as_written, threads_);
    Noise& noise = result_.file_noise;
    noise.ratios.resize(graph.outputs().size());
    for (const Example& example : judge.prepared(result_.examples.of(graph, 0))) {
      const std::vector<Tensor> theirs = evaluator.run(example.inputs);
      for (size_t i = 0; i < theirs.size(); ++i) {
        Energies energies;
        if (is_float(theirs[i].dtype())) energies.add(theirs[i].to_floats(), example.expected[i].to_floats());
        noise.ratios[i] = std::max(noise.ratios[i], energies.ratio());
      }
    }
    reporter_.notice(fmt::format(
        "the file rounds its activations to 8 bits as it runs, and the bundle does not: that noise of the file's own "
        "puts them {:.1f} dB apart",
        snr_db_of(noise.worst())));
  }

  std::vector<OutputError> inner_errors(const Graph& exact, Precision precision) const {
    try {
      const LayerProbe probe(exact, result_.examples.of(exact, 0).front().inputs, threads_);
      return probe.errors(result_.sizes.front(), precision);
    } catch (const InvalidInput& error) {
      // Rounding can spoil an index that the CPU would have worked out exactly.
      reporter_.notice("the error of each layer is not recorded: " + error.cause());
      return {};
    }
  }

  // Where there are enough samples, these are kept out of the calibration.
  void add_examples(size_t size, bool calibrates) {
    std::vector<size_t>& indices = sorted_[size];
    const size_t spare = spare_samples(indices.size(), calibrates), count = example_samples(indices, calibrates).size();
    std::optional<cpu::Evaluator> evaluator;
    if (count > 0) evaluator.emplace(result_.sizes[size], threads_);
    for (const size_t index : std::span(indices).last(count)) {
      const std::vector<Tensor> inputs = samples_->read(index);
      result_.examples.add(size, inputs, evaluator->run(inputs));
    }
    indices.resize(indices.size() - spare);
    std::string& label = result_.component.measured_with;
    if (label.empty() || label == "generated")
      label = count == 0 ? "generated" : calibrates && spare == 0 ? "calibration" : "held-out";
  }

  // Spread over the samples that calibrate, unless those are the examples already.
  [[nodiscard]] std::vector<std::vector<Example>> calibration_examples() const {
    constexpr size_t kMost = 12;
    std::vector<std::vector<Example>> examples(sorted_.size());
    for (size_t size = 0; size < sorted_.size() && result_.component.measured_with == "held-out"; ++size) {
      const size_t all = sorted_[size].size(), count = std::min(kMost, all);
      for (size_t i = 0; i < count; ++i)
        examples[size].push_back({.inputs = samples_->read(sorted_[size][i * all / count]), .is_sample = true});
    }
    return examples;
  }

  // A part's weights go to 8 bits on the CPU where its outputs bear that. Returns the noise of the choice.
  // Most of the noise in logits is a shift of them all, which changes nothing, so those are judged by their KL.
  Noise choose_cpu_precision() {
    constexpr double kLeastSnr = 30, kMostKl = 0.01;
    Noise noise;
    for (const CpuPrecision precision : {CpuPrecision::Int8, CpuPrecision::Int16}) {
      CpuSizes cpu(result_.sizes, result_.component.cpu_precision = precision, threads_);
      Comparison logits;
      noise.ratios.assign(result_.sizes.front().outputs().size(), 0);
      for (size_t size = 0; size < result_.sizes.size(); ++size) {
        for (const Example& example : result_.examples.of(result_.sizes[size], size)) {
          const std::vector<Tensor> found = cpu.run(size, example.inputs);
          if (source_.gives_logits) logits.add(found[0].to_floats(), example.outputs[0].to_floats(), std::nullopt);
          for (size_t i = 0; i < found.size(); ++i)
            noise.ratios[i] = std::max(noise.ratios[i],
                                       ratio_of(signal_to_noise(example.outputs[i].to_floats(), found[i].to_floats())));
        }
      }
      reporter_.detail(fmt::format("weights of {} bits leave {:.1f} dB on the CPU", static_cast<int>(precision),
                                   snr_db_of(noise.worst())));
      if (source_.gives_logits ? logits.result().kl <= kMostKl : snr_db_of(noise.worst()) >= kLeastSnr) break;
    }
    return noise;
  }

  static void mark_masks(std::vector<Graph>& sizes) {
    for (Graph& graph : sizes) graph = with_marked_masks(graph);
  }

  // Returns the noise that the weights' rounding leaves.
  Noise to_fixed_point(const std::vector<Graph>& exact) {
    const Recipe& recipe = result_.component.recipe;
    std::vector<Graph>& sizes = result_.sizes;
    // The ranges take a pass over the samples, or two in 8 bits, and each width of weights one more.
    Progress progress(reporter_, "Calibrating",
                      static_cast<double>(samples_ ? samples_->size() : 1) * (recipe == k16a8w ? 2 : 3));
    std::vector<std::vector<std::vector<Tensor>>> stand_ins(sizes.size());
    std::vector<SampleWalk> walks(sizes.size());
    for (size_t size = 0; size < sizes.size(); ++size) {
      if (sorted_[size].empty()) continue;
      for (std::vector<Tensor>& inputs : result_.examples.stand_ins(sizes[size], size, kCalibrationSeed)) {
        if (has_finite_answer(sizes[size], inputs, threads_)) stand_ins[size].push_back(std::move(inputs));
      }
      walks[size] = [&, size](const auto& visit) {
        for (const size_t index : sorted_[size]) {
          visit(samples_->read(index));
          progress.advance();
        }
        for (const std::vector<Tensor>& inputs : stand_ins[size]) visit(inputs);
      };
      // A part's samples are made up, in the main, and real inputs reach further.
      const bool are_real = stand_ins[size].empty() && !source_.samples;
      calibrate_ranges(sizes[size], walks[size], are_real ? sorted_[size].size() : 0, recipe.activations, threads_);
    }
    pool_ranges(sizes);
    for (size_t size = 0; size < sizes.size(); ++size) {
      Graph& graph = sizes[size];
      apply_limits(graph);
      const auto has_range = [](const Value& value) { return value.range.has_value(); };
      if (sorted_[size].empty() && std::ranges::none_of(graph.values(), has_range)) {
        throw Error(fmt::format("no sample is of the size {}", to_string(graph.shape(graph.inputs().at(0)))),
                    "add some of that size to --calib");
      }
    }
    std::vector<Graph> four_bit = recipe == k16a4w ? sizes : std::vector<Graph>();
    const Recipe& eight_bit = recipe == k16a4w ? k16a8w : recipe;
    round_filters(sizes, walks, eight_bit, threads_);
    mark_masks(sizes);
    const auto restore = [&](const std::vector<Graph>& wider, const Tolerance& tolerance) {
      return restore_sensitive_filters(exact, wider, sizes, result_.examples, calibration_examples(), tolerance,
                                       threads_, reporter_);
    };
    Noise noise = restore(exact, source_.puts_speed_first ? Tolerance::lenient(eight_bit, options_.min_snr)
                                                          : Tolerance(eight_bit, options_.min_snr));
    if (recipe != k16a4w) return noise;

    round_filters(four_bit, walks, recipe, threads_);
    const std::vector<Graph> wider = sizes;
    const auto is_at = [](const Graph& graph, ValueId id, DType type) {
      return graph.value(id).constant.values.dtype() == type;
    };
    for (size_t size = 0; size < sizes.size(); ++size) {
      for (ValueId id = 0; id < std::ssize(exact[size].values()); ++id) {
        if (is_at(wider[size], id, DType::I8) && is_at(four_bit[size], id, DType::I4))
          sizes[size].replace_constant(id, four_bit[size].value(id).constant);
      }
    }
    noise = restore(wider, Tolerance::for_four_bits(options_.min_snr));
    for (ValueId id = 0; id < std::ssize(exact[0].values()); ++id) {
      if (is_at(sizes[0], id, DType::I8)) result_.component.kept_at_8_bits.push_back(sizes[0].value(id).name);
    }
    return noise;
  }

  const CompileOptions& options_;
  ThreadPool& threads_;
  Reporter& reporter_;
  const TensorSource& source_;
  std::optional<Graph> as_written_;  // the first size, if it has dynamic grids
  std::optional<Samples> samples_;
  std::vector<std::vector<size_t>> sorted_;
  PreparedNetwork result_;
};

}  // namespace

Examples read_examples(const CompileOptions& options, const Bundle& bundle, Reporter& reporter) {
  const std::vector<Graph>& sizes = bundle.sizes();
  const Component& component = bundle.component();
  const Signature signature = common_signature(signature_of(sizes.front()), sizes);
  const bool is_given = !options.calibration_text.empty();
  const Samples samples = is_given ? Samples(options.calibration_text, signature, options.images, reporter)
                          : component.pooling.empty()
                              ? Samples({})
                              : Samples(text_samples(sizes, read_file(bundle.file(bundle_file::kTokenizer))));
  if (component.samples_hash.empty() ? !is_given : hash_of(samples) != component.samples_hash) {
    throw Error(fmt::format("a new chip is measured on the samples that {} was compiled with, and {}",
                            options.source.model, is_given ? "--calib gives others" : "a bundle holds none"),
                "give the same --calib again, and for images the same --size, --mean and --std; or compile the model "
                "itself again");
  }
  Examples examples;
  const std::vector<std::vector<size_t>> sorted = sort_samples(samples, signature, sizes, examples);
  for (size_t size = 0; size < sizes.size(); ++size) {
    for (const size_t index : example_samples(sorted[size], component.recipe.is_fixed_point()))
      examples.add(size, samples.read(index), {});
  }
  return examples;
}

Examples examples_from(MadeSamples made, const std::vector<Graph>& sizes) {
  const Samples samples(std::move(made));
  Examples examples;
  examples.close();
  const std::vector<std::vector<size_t>> sorted = sort_samples(samples, signature_of(sizes.front()), sizes, examples);
  for (size_t size = 0; size < sizes.size(); ++size) {
    for (const size_t index : sorted[size]) examples.add(size, samples.read(index), {});
  }
  return examples;
}

void check_fp16(const Recipe& recipe, const std::vector<const Soc*>& socs) {
  for (const Soc* soc : socs) {
    if (recipe.is_fixed_point() || soc->has_fp16()) continue;
    throw Error(fmt::format("the {} has no fp16", soc->name),
                fmt::format("compile the .onnx as 16a8w or 8a8w: {}", kCalibRemedy));
  }
}

std::unique_ptr<NetworkPreparation> import_network(const TensorSource& source, const CompileOptions& options,
                                                   const std::vector<const Soc*>& socs, ThreadPool& threads,
                                                   Reporter& reporter) {
  return std::make_unique<Preparation>(source, options, socs, threads, reporter);
}

}  // namespace hexcast
