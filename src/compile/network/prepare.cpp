#include "compile/network/prepare.h"

#include <fmt/format.h>

#include <algorithm>
#include <optional>

#include "backend/cpu/evaluator.h"
#include "base/error.h"
#include "base/machine.h"
#include "compile/network/layer_probe.h"
#include "graph/checks.h"
#include "graph/fitting_sizes.h"
#include "graph/generated_inputs.h"
#include "graph/simplify.h"
#include "import/model_place.h"
#include "import/onnx/onnx_model.h"
#include "quantize/network/masks.h"
#include "quantize/network/ranges.h"
#include "quantize/network/weights.h"
#include "samples/samples.h"
#include "samples/shapes.h"
#include "samples/values.h"

namespace hexcast {
namespace {

// Far beyond any score, but for fixed point no further than it must be.
constexpr float kFloatMask = 1e4F, kFixedMask = 256;
constexpr size_t kMostTrials = 4, kSamplesPerTrial = 8;
constexpr const char* kCalibRemedy = "give --calib a folder of typical inputs: .npy or .npz files, or images";

std::string choose_recipe(const CompileOptions& options, std::optional<int> own_bits) {
  const bool has_samples = !options.calibration_text.empty();
  if (options.quant == "auto") return own_bits == 8 ? "8a8w" : own_bits || has_samples ? "16a8w" : "fp16";
  if (options.quant != "fp16" && !has_samples && !own_bits) {
    throw Error(fmt::format("{} needs to know the ranges of the model's values", options.quant), kCalibRemedy);
  }
  return options.quant;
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

// With the dimensions that differ between the sizes left open.
Signature common_signature(const OnnxModel& model, const std::vector<std::vector<Shape>>& shapes) {
  Signature signature = with_shapes(model.signature(), shapes.front());
  for (const std::vector<Shape>& size : shapes) {
    for (size_t i = 0; i < size.size(); ++i) {
      TensorSpec& input = signature.inputs[i];
      input.has_shape = input.has_shape && input.shape.size() == size[i].size();
      for (size_t axis = 0; axis < size[i].size() && input.has_shape; ++axis) {
        if (input.shape[axis] != size[i][axis]) input.shape[axis] = kTokens;
      }
    }
  }
  return signature;
}

// By size. Every sample is read here, so that a bad one is found before any work.
std::vector<std::vector<size_t>> sort_samples(const Samples& samples, const std::vector<std::vector<Shape>>& shapes) {
  std::vector<std::vector<size_t>> sorted(shapes.size());
  for (size_t index = 0; index < samples.size(); ++index) {
    std::vector<Shape> found;
    for (const Tensor& input : samples.read(index)) found.push_back(input.shape());
    const auto size = std::ranges::find(shapes, found);
    if (size == shapes.end()) {
      throw Error(
          fmt::format("{} is {}, which is none of the sizes", samples.describe(index), to_string(found.front())),
          "add that size with --shape, or take the sample out");
    }
    sorted[size - shapes.begin()].push_back(index);
  }
  return sorted;
}

class Preparation {
 public:
  Preparation(const CompileOptions& options, ThreadPool& threads, Reporter& reporter)
      : options_(options), threads_(threads), reporter_(reporter), model_(options.source.model) {}

  PreparedNetwork run(const std::vector<const Soc*>& socs) && {
    const std::vector<std::vector<Shape>> shapes = resolve_shapes(model_.signature(), options_.shapes);
    Manifest& manifest = result_.manifest;
    manifest = {.format = kOnnxFormat,
                .name = model_name(options_.source.model),
                .family = std::string(kOnnxFamily),
                .parameters = model_.parameters()};
    for (const TensorSpec& input : model_.signature().inputs) manifest.dimension_names[input.name] = input.dim_names;
    for (const std::vector<Shape>& size : shapes) {
      check_memory(result_.sizes.emplace_back(import(size)));
      manifest.quant = choose_recipe(options_, grid_bits(result_.sizes.front()));
      check_fp16(manifest.quant, socs);
    }
    sorted_.resize(shapes.size());
    if (!options_.calibration_text.empty()) {
      Signature signature = common_signature(model_, shapes);
      const Graph& first = result_.sizes.front();
      for (size_t i = 0; i < signature.inputs.size(); ++i)
        signature.inputs[i].fixed = fixed_value(first, first.inputs()[i]);
      samples_.emplace(options_.calibration_text, signature, options_.images, reporter_);
      sorted_ = sort_samples(*samples_, shapes);
    }
    const int bits = bits_of_recipe(manifest.quant);
    for (size_t size = 0; size < shapes.size(); ++size) {
      add_trials(size, bits != 0);
      tame_masks(result_.sizes[size], bits == 0 || !samples_ ? kFloatMask : kFixedMask);
    }
    const LayerProbe probe(result_.sizes.front(), std::move(*first_trial_), threads_);
    if (bits != 0) quantize(bits);
    manifest.inner_errors = probe.errors(result_.sizes.front(), bits, reporter_);
    return std::move(result_);
  }

 private:
  Graph import(const std::vector<Shape>& shapes) const {
    const OnnxGraph imported =
        model_.import(shapes, reporter_, resolve_values(with_shapes(model_.signature(), shapes), options_.values));
    if (imported.contexts.empty()) return simplify(imported.graph);
    throw Error(fmt::format("{} is an EPContext model, which is already compiled", options_.source.model),
                "run it as it is, or compile the model that it was made from");
  }

  // Where there are enough samples, these are kept out of the calibration.
  void add_trials(size_t size, bool calibrates) {
    const Graph& graph = result_.sizes[size];
    cpu::Evaluator evaluator(graph, threads_);
    const auto add = [&](const std::vector<Tensor>& inputs) {
      result_.trials.add(size, inputs, evaluator.run(inputs));
      if (!first_trial_) first_trial_ = inputs;
    };
    std::vector<size_t>& indices = sorted_[size];
    const size_t spare = calibrates ? std::min(kMostTrials, indices.size() / kSamplesPerTrial) : 0;
    const size_t count = spare > 0 ? spare : std::min(kMostTrials, indices.size());
    for (const size_t index : std::span(indices).last(count)) add(samples_->read(index));
    indices.resize(indices.size() - spare);
    if (count == 0)
      add(with_fitting_sizes(graph, generate_inputs(graph, 1), [&](const std::vector<Tensor>& inputs) {
        try {
          evaluator.run(inputs);
          return true;
        } catch (const InvalidInput&) {
          return false;
        }
      }));
    std::string& label = result_.manifest.measured_with;
    if (label.empty() || label == "generated")
      label = count == 0 ? "generated" : calibrates && spare == 0 ? "calibration" : "held-out";
  }

  void quantize(int bits) {
    std::vector<Graph>& sizes = result_.sizes;
    // The ranges take a pass over the samples, or two in 8 bits, and the weights one more.
    Progress progress(reporter_, "Calibrating",
                      static_cast<double>(samples_ ? samples_->size() : 1) * (bits == 8 ? 3 : 2));
    std::vector<SampleWalk> walks(sizes.size());
    for (size_t size = 0; size < sizes.size(); ++size) {
      if (sorted_[size].empty()) continue;
      walks[size] = [&, size](const auto& visit) {
        for (const size_t index : sorted_[size]) {
          visit(samples_->read(index));
          progress.advance();
        }
      };
      calibrate_ranges(sizes[size], walks[size], bits, threads_);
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
    round_filters(sizes, walks, bits, threads_);
  }

  const CompileOptions& options_;
  ThreadPool& threads_;
  Reporter& reporter_;
  OnnxModel model_;
  std::optional<Samples> samples_;
  std::vector<std::vector<size_t>> sorted_;
  std::optional<std::vector<Tensor>> first_trial_;
  PreparedNetwork result_;
};

}  // namespace

int bits_of_recipe(const std::string& quant) { return quant == "fp16" ? 0 : quant == "8a8w" ? 8 : 16; }

void check_fp16(const std::string& quant, const std::vector<const Soc*>& socs) {
  for (const Soc* soc : socs) {
    if (quant != "fp16" || soc->has_fp16()) continue;
    throw Error(fmt::format("the {} is a Hexagon v{}, which has no fp16", soc->name, soc->arch),
                fmt::format("compile the .onnx as 16a8w or 8a8w: {}", kCalibRemedy));
  }
}

PreparedNetwork prepare_network(const CompileOptions& options, const std::vector<const Soc*>& socs, ThreadPool& threads,
                                Reporter& reporter) {
  check_fp16(options.quant, socs);
  return Preparation(options, threads, reporter).run(socs);
}

}  // namespace hexcast
