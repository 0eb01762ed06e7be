#include "runtime/tensor/guard.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <map>
#include <ranges>

#include "backend/htp/encoding.h"
#include "backend/htp/lower/tensor/variant.h"
#include "graph/checks.h"
#include "graph/flow.h"
#include "graph/rewrite/rules.h"

namespace hexcast {
namespace {

// Inputs like the verified ones stray this far: by a share of the range's width, and in their peak by a factor.
constexpr float kStray = 0.25F, kQuieter = 0.5F;
// A mask's number in fp16: beyond any score, and with room to add one.
constexpr float kDeepestMask = 30000;

template <class Visit>
auto with_floats(const Tensor& tensor, const Visit& visit) {
  return tensor.dtype() == DType::F32 ? visit(tensor.as<float>()) : visit(std::span<const float>(tensor.to_floats()));
}

bool is_too_wide(const InputRange& range, Range found) {
  const float slack = kStray * std::max(range.values.high - range.values.low, range.values.magnitude());
  return found.low < range.values.low - slack || found.high > range.values.high + slack;
}

bool is_too_quiet(const InputRange& range, Range found) {
  return found.magnitude() == 0 ? !range.takes_zeros : found.magnitude() < kQuieter * range.least_peak;
}

std::string name_for_user(const Graph& graph, ValueId id) {
  if (graph.find_producer(id) == nullptr) return "the input " + graph.value(id).name;
  const auto output = std::ranges::find(graph.outputs(), id, &Output::value);
  if (output != graph.outputs().end()) return "the output " + output->name;
  return fmt::format("the result of {}", htp::tensor::name_in_model(graph.value(id).name));
}

struct IndexUse {
  std::string node;
  Shape extents;  // that the indices count along, in turn
};

IndexUse index_use(const Graph& graph, const Node& node) {
  const Shape& data = graph.shape(node.inputs[0]);
  const bool by_tuples = node.op == Op::GatherND || node.op == Op::ScatterND;
  const auto first =
      data.begin() + static_cast<int64_t>(attribute_or(node.attributes, by_tuples ? "batch_axes" : "axis", 0));
  return {fmt::format("{} ({})", htp::tensor::name_in_model(node.name), info_of(node.op).name),
          {first, first + (by_tuples ? graph.shape(node.inputs[1]).back() : 1)}};
}

class PortGuard {
 public:
  explicit PortGuard(const Plan& plan)
      : graph_(plan.graph), is_mask_(only_hides_scores(graph_)), may_clip_(graph_.values().size()) {
    for (size_t call = 0; call < plan.calls.size(); ++call) {
      has_headroom_.push_back(htp::tensor::TensorVariant::from(plan.calls[call].graph.variant).precision ==
                              Precision::Fixed16);
      const Graph part = nodes_of(graph_, plan.calls[call]);
      for (const Node& node : part.nodes()) {
        if (node.op < Op::Gather || node.op > Op::ScatterND) continue;
        const auto port = std::ranges::find(part.inputs(), node.inputs[1]) - part.inputs().begin();
        if (port < std::ssize(part.inputs()))
          index_uses_.emplace(std::pair(call, plan.calls[call].inputs[port]), index_use(part, node));
      }
    }
    // These ranges end where the values do, or where their reader no longer tells them apart.
    for (const Node& node : graph_.nodes()) {
      if (node.op == Op::Clip || node.op == Op::Snap || node.op == Op::Softmax)
        may_clip_[before_views(graph_, node.inputs[0])] = true;
      if (node.attributes.contains(rules::mask::kLimit) && node.op != Op::Attention) may_clip_[node.output] = true;
    }
  }

  void operator()(size_t call, const Port& port, ValueId id, bool enters, Tensor& value) const {
    if (!is_float(value.dtype())) return enters ? check_indices(call, id, value) : void();
    if (enters && is_mask_[id]) value = tamed_mask(value);
    const Range found = extent_of(value);
    if (!std::isfinite(found.low) || !std::isfinite(found.high)) {
      throw Untrusted(
          fmt::format("{} is not finite {} the NPU", name_for_user(graph_, id), enters ? "on its way to" : "on"), id);
    }
    if (port.dtype == "f16" && found.magnitude() >= htp::kLargestHalf + (enters ? 16 : 0)) {
      throw Untrusted(fmt::format("{} spans {:.4g} to {:.4g}, and the NPU's fp16 ends at 65504",
                                  name_for_user(graph_, id), found.low, found.high),
                      id);
    }
    if (const std::optional<Range> range = graph_.value(id).range; enters && range) check_room(*range, id, found);
    if (!enters && port.dtype == "u16" && has_headroom_[call])
      check_saturation(htp::Encoding::of(port), id, value, found);
  }

 private:
  void check_indices(size_t call, ValueId id, const Tensor& value) const {
    for (auto [use, end] = index_uses_.equal_range({call, id}); use != end; ++use) {
      const auto& [node, extents] = use->second;
      const std::vector<int64_t> indices = value.to_integers();
      for (size_t i = 0; i < indices.size(); ++i) {
        const int64_t extent = extents[i % extents.size()];
        if (indices[i] >= -extent && indices[i] < extent) continue;
        throw InvalidInput(
            fmt::format("{}: the index {} is out of range for a dimension of {}", node, indices[i], extent));
      }
    }
  }

  // The CPU may make something loud of an input that is within its range, such as one column of it.
  void check_room(Range ends, ValueId id, Range found) const {
    constexpr float kFarPast = 3;
    const ValueId source = before_views(graph_, id);
    const bool is_meant = is_mask_[id] || may_clip_[source] || graph_.find_producer(source) == nullptr;
    if (is_meant || found.magnitude() <= kFarPast * ends.magnitude()) return;
    throw Untrusted(fmt::format("{} spans {:.4g} to {:.4g}, but the NPU was calibrated for {:.4g} to {:.4g}",
                                name_for_user(graph_, id), found.low, found.high, ends.low, ends.high),
                    id);
  }

  // A product's or a sum's 16 bits have room to spare, so its numbers end up at the range's end only if they went past
  // it.
  void check_saturation(htp::Encoding encoding, ValueId id, const Tensor& value, Range found) const {
    constexpr double kMostShare = 0.01;
    const Range ends = encoding.range();
    const float high = ends.high - encoding.scale / 2, low = ends.low + encoding.scale / 2;
    const ValueId source = before_views(graph_, id);
    const Node* node = graph_.find_producer(source);
    if ((found.low > low && found.high < high) || may_clip_[source] || node == nullptr) return;
    if (!is_heavy(graph_, *node) && node->op != Op::Add && node->op != Op::Sub) return;
    const std::vector<float> numbers = value.to_floats();
    const auto at_an_end = [&](float number) { return number != 0 && (number <= low || number >= high); };
    if (static_cast<double>(std::ranges::count_if(numbers, at_an_end)) <=
        kMostShare * static_cast<double>(numbers.size()))
      return;
    throw Untrusted(fmt::format("{} goes past the {:.4g} to {:.4g} that the NPU was calibrated for",
                                name_for_user(graph_, id), ends.low, ends.high),
                    id);
  }

  Graph graph_;
  std::vector<bool> is_mask_, may_clip_;
  std::vector<bool> has_headroom_;  // by call; not where a node of an 8-bit recipe was widened
  std::multimap<std::pair<size_t, ValueId>, IndexUse> index_uses_;  // by call and value
};

}  // namespace

Untrusted::Untrusted(const std::string& cause, ValueId id)
    : Error(cause,
            "compile the model again with this input among those of --calib (one is enough), or use --device cpu"),
      value(id) {}

Range extent_of(const Tensor& tensor) {
  return with_floats(tensor, [](std::span<const float> numbers) {
    // As integers in the same order, which run on vectors and put the NaNs at the ends.
    const auto ordered = [](int32_t bits) { return bits ^ ((bits >> 31) & INT32_MAX); };
    int32_t low = INT32_MAX, high = INT32_MIN;
    for (const float number : numbers) {
      const int32_t key = ordered(std::bit_cast<int32_t>(number));
      low = std::min(low, key);
      high = std::max(high, key);
    }
    const Range found{std::bit_cast<float>(ordered(low)), std::bit_cast<float>(ordered(high))};
    return numbers.empty() ? Range{} : std::isnan(found.low) || std::isnan(found.high) ? Range{NAN, NAN} : found;
  });
}

bool is_all_finite(const Tensor& tensor) {
  return !is_float(tensor.dtype()) || std::isfinite(extent_of(tensor).magnitude());
}

InputRanges common_ranges(InputRanges a, const InputRanges& b) {
  for (const auto& [input, other] : b) {
    InputRange& range = a.try_emplace(input, other).first->second;
    range = {{std::max(range.values.low, other.values.low), std::min(range.values.high, other.values.high)},
             std::max(range.least_peak, other.least_peak),
             range.takes_zeros && other.takes_zeros};
  }
  return a;
}

void check_ranges(const Graph& graph, const InputRanges& ranges, const std::vector<Tensor>& inputs) {
  for (size_t i = 0; i < inputs.size(); ++i) {
    const ValueId id = graph.inputs().at(i);
    const auto known = ranges.find(graph.value(id).name);
    if (known == ranges.end() || inputs[i].size() == 0) continue;
    const InputRange& range = known->second;
    const Range found = extent_of(inputs[i]);
    const bool is_quiet = is_too_quiet(range, found);
    if (!is_quiet && !is_too_wide(range, found)) continue;
    const std::string least = !is_quiet ? "" : fmt::format(", with a peak of at least {:.4g}", range.least_peak);
    throw Untrusted(fmt::format("the input {} spans {:.4g} to {:.4g}, but the NPU was verified for {:.4g} to {:.4g}{}",
                                known->first, found.low, found.high, range.values.low, range.values.high, least),
                    id);
  }
}

Tensor fitted_to(const InputRange& range, const Tensor& input) {
  const Range found = extent_of(input);
  if (!is_too_wide(range, found) && !is_too_quiet(range, found)) return input;
  std::vector<float> numbers = input.to_floats();
  for (float& number : numbers) {
    const float place = found.high > found.low ? (number - found.low) / (found.high - found.low) : 1;
    number = std::lerp(range.values.low, range.values.high, place);
  }
  return Tensor(DType::F32, input.shape(), std::move(numbers)).cast(input.dtype());
}

CancellationGuard::CancellationGuard(Graph& graph, const Target& target) {
  for (const ValueId id : last_differences(graph)) {
    const Node& node = graph.producer(id);
    const auto is_it = [&](const CpuNode& each) {
      return each.op == info_of(Op::Sub).name && each.node == htp::tensor::name_in_model(node.name);
    };
    if (target.graphs.empty() || std::ranges::none_of(target.cpu_nodes, is_it)) continue;
    differences_.push_back(id);
    const ValueId operand = node.inputs[graph.value(node.inputs[0]).is_constant() ? 1 : 0];
    for (const ValueId shown : {operand, id}) graph.add_output(graph.value(shown).name, shown);
  }
}

void CancellationGuard::check(const Graph& graph, std::vector<Tensor>& outputs) const {
  // It would cost over 30 of the 60 dB that fp16 has.
  constexpr float kLeastShare = 1.F / 32;
  for (const ValueId id : differences_ | std::views::reverse) {
    const float difference = extent_of(outputs.back()).magnitude(), operand = extent_of(outputs.end()[-2]).magnitude();
    outputs.resize(outputs.size() - 2);
    if (!(difference < kLeastShare * operand)) continue;
    throw Untrusted(
        fmt::format("{} is a difference of only {:.3g} between numbers of {:.3g}, which the NPU was not verified for",
                    name_for_user(graph, id), difference, operand),
        id);
  }
}

Tensor tamed_mask(const Tensor& mask) {
  if (!is_float(mask.dtype()) || !(extent_of(mask).magnitude() > kDeepestMask)) return mask;
  std::vector<float> numbers = mask.to_floats();
  for (float& number : numbers) number = std::clamp(number, -kDeepestMask, kDeepestMask);
  return {DType::F32, mask.shape(), std::move(numbers)};
}

PortWatcher guard_ports(const Plan& plan) { return PortGuard(plan); }

void check_finite_outputs(const Graph& graph, const std::vector<Tensor>& outputs, const std::vector<Tensor>& cpu) {
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (is_all_finite(outputs[i])) continue;
    const auto alike = [](float found, float right) { return std::isfinite(found) || !std::isfinite(right); };
    if (!cpu.empty() && std::ranges::equal(outputs[i].to_floats(), cpu[i].to_floats(), alike)) continue;
    const Output& output = graph.outputs()[i];
    throw Untrusted(fmt::format("the output {} is not finite on the NPU", output.name), output.value);
  }
}

}  // namespace hexcast
