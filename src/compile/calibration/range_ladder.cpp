#include "compile/calibration/range_ladder.h"

#include <algorithm>
#include <array>

#include "graph/flow.h"
#include "graph/generated_inputs.h"
#include "graph/rewrite/rules.h"
#include "runtime/tensor/guard.h"

namespace hexcast {
namespace {

constexpr size_t kMostGroups = 4;
constexpr InputRange kGenerated{{-kGeneratedPeak, kGeneratedPeak}, 1, false}, kGeneratedWholes{{-100, 100}, 0, true};
constexpr double kLoudest = 1e9, kQuietest = 1e-8, kNearLargestHalf = 65000;
// Other inputs of the same peak may overflow sooner.
constexpr double kOverflowMargin = 3;
// Up to here, each step takes two examples, and not one in turn.
constexpr int64_t kSmallWork = 200'000'000;

// Whether the NPU gets the input's numbers, or others that follow from them, and not only truths or looked-up rows.
bool reaches(const Graph& graph, ValueId input, const std::vector<ValueId>& npu_nodes) {
  const std::vector<bool> reached = downstream_of(graph, {input}, [&](const Node& node, size_t place) {
    const bool indexes = node.op >= Op::Gather && node.op <= Op::ScatterND && place == 1;
    return !indexes && graph.value(node.inputs[place]).dtype != DType::Bool;
  });
  return std::ranges::any_of(npu_nodes, [&](ValueId id) { return reached[id]; });
}

// Of an input that cannot be scaled, though the NPU may work on its numbers: bytes, a bias, or floats with ids among
// them.
std::optional<InputRange> range_as_it_is(const Value& input, InputUse use, std::optional<InputRange> seen,
                                         Precision precision) {
  const bool is_byte = bits_of(input.dtype) == 8;
  if (use.kind == InputUse::kIndex && is_float(input.dtype)) {
    const auto most = static_cast<float>(use.count);
    return InputRange{seen ? seen->values : Range{-most, most}};
  }
  if (!seen || precision == Precision::Half) return std::nullopt;
  if (use.kind == InputUse::kIndex && is_byte) return InputRange{{std::min(seen->values.low, 0.F), seen->values.high}};
  // One that hides scores, or was calibrated as if it did, may do so at any depth.
  const bool hides = seen->values.low <= -rules::mask::kLeast || seen->values.low == seen->values.high;
  return use.kind == InputUse::kBias && !hides ? std::optional(InputRange{seen->values}) : std::nullopt;
}

}  // namespace

RangeLadder::RangeLadder(const Graph& graph, const Examples& examples, PrecisionSearch& search)
    : graph_(graph), search_(search) {
  const std::vector<InputUse> uses = input_uses(graph);
  const std::vector<ValueId> npu_nodes = search.npu_nodes();
  for (size_t i = 0; i < uses.size() && !search.examples().empty(); ++i) {
    const ValueId id = graph.inputs()[i];
    const bool is_real = is_float(graph.value(id).dtype), is_mask = uses[i].kind == InputUse::kMask;
    if (!reaches(graph, id, npu_nodes)) continue;
    if (uses[i].kind != InputUse::kQuantity && !is_mask) {
      if (const auto range = range_as_it_is(graph.value(id), uses[i], examples.envelope(i), search.variant.precision))
        usual_[i] = *range;
      continue;
    }
    InputRange& usual = usual_[i] = examples.envelope(i).value_or(is_mask   ? InputRange()
                                                                  : is_real ? kGenerated
                                                                            : kGeneratedWholes);
    if (is_mask) usual = {{std::min(usual.values.low, 0.F), std::max(usual.values.high, 1.F)}, 0, true};
    if (usual.values.magnitude() == 0)
      usual = is_real ? InputRange{kGenerated.values, 1, true} : InputRange{{-1, 1}, 0, true};
    if (!is_real) usual = {{std::min(usual.values.low, 0.F), usual.values.high}, 0, true};
    if (is_real || !is_mask) groups_.push_back({{i}});
  }
  for (; groups_.size() > kMostGroups; groups_.pop_back())
    groups_[kMostGroups - 1].inputs.insert(groups_[kMostGroups - 1].inputs.end(), groups_.back().inputs.begin(),
                                           groups_.back().inputs.end());
}

void RangeLadder::scale(Example& example, const Group& group, double factor, bool is_louder) const {
  for (const size_t i : group.inputs) {
    const InputRange& usual = usual_.at(i);
    Tensor& input = example.inputs[i];
    if (!is_louder && usual.least_peak == 0) continue;
    if (extent_of(input).magnitude() == 0) input = generate_inputs(graph_, 1)[i];
    input = with_peak(input, factor * (is_louder ? usual.values.magnitude() : usual.least_peak));
  }
}

std::vector<double> RangeLadder::louder_steps(const Group& group) const {
  double peak = 0, most = kLoudest;
  for (const size_t i : group.inputs) {
    peak = std::max<double>(peak, usual_.at(i).values.magnitude());
    const DType dtype = graph_.value(graph_.inputs()[i]).dtype;
    if (bits_of(dtype) == 16) most = std::min(most, dtype == DType::I16 ? INT16_MAX : kNearLargestHalf);
  }
  std::vector<double> steps{2, kNearLargestHalf / peak, most / peak};
  for (double factor = 4; factor * peak < most; factor *= factor * peak < kNearLargestHalf ? 4 : 16)
    steps.push_back(factor);
  std::erase_if(steps, [&](double factor) { return factor <= 1 || factor > most / peak; });
  std::ranges::sort(steps);
  return steps;
}

std::optional<Noise> RangeLadder::try_step(const Group& group, double factor, bool mends) {
  const std::vector<Example>& bases = search_.examples();
  for (int turn = multiply_adds(graph_) < kSmallWork && factor != 0 ? 2 : 1; turn > 0; --turn) {
    const Example& base = bases[steps_++ % bases.size()];
    Example example{.inputs = base.inputs, .settled = base.settled};
    scale(example, group, factor, factor > 1);
    // What the float model answers with NaN shows nothing.
    if (!search_.judge.prepare(example)) return Noise();
    Noise noise = search_.simulate(example);
    if (!search_.holds(example, noise) && !(mends && search_.mend_cheaply(example, noise))) return noise;
  }
  return std::nullopt;
}

void RangeLadder::climb(bool mends) {
  constexpr std::array kQuieter{0.3, 0.1, 0.03, 1e-2, 2e-3, 3e-4, 5e-5, 1e-5, 1e-6, 1e-7, 1e-8, 1e-10, 1e-12, 1e-14};
  for (Group& group : groups_) {
    for (const double factor : louder_steps(group)) {
      if (const std::optional<Noise> noise = try_step(group, factor, mends)) {
        // An input that its port cannot hold is stopped at run time too.
        const bool is_at_port = noise->untrusted && graph_.find_producer(*noise->untrusted) == nullptr;
        const double peak = group.louder.back() * usual_.at(group.inputs[0]).values.magnitude();
        group.ends_abruptly = noise->worst() >= 1 && !is_at_port && std::abs(peak - kNearLargestHalf) > 1;
        break;
      }
      group.louder.push_back(factor);
    }
    float least = 0;
    for (const size_t i : group.inputs) least = std::max(least, usual_.at(i).least_peak);
    for (const double factor : kQuieter) {
      if (least * group.quieter.back() <= kQuietest || try_step(group, factor, mends)) break;
      group.quieter.push_back(factor);
    }
    group.takes_zeros = least == 0 || !try_step(group, 0, mends);
  }
  if (groups_.size() > 1) confirm([&](const Example& example) { return search_.simulate(example); });
}

void RangeLadder::confirm(const std::function<Noise(const Example&)>& run) {
  for (const Side side : {&Group::louder, &Group::quieter}) {
    const auto hold = [&](std::span<const Group> groups) {
      if (std::ranges::all_of(groups, [&](const Group& group) { return (group.*side).size() == 1; })) return true;
      const Example& base = search_.examples().front();
      Example example{.inputs = base.inputs, .settled = base.settled};
      for (const Group& group : groups) {
        if ((group.*side).size() > 1) scale(example, group, (group.*side).back(), side == &Group::louder);
      }
      return !search_.judge.prepare(example) || search_.holds(example, run(example));
    };
    if (hold(groups_)) continue;
    // One input may be to blame by itself.
    for (Group& group : groups_) {
      while (!hold({&group, 1})) (group.*side).pop_back();
    }
    while (groups_.size() > 1 && !hold(groups_)) {
      Group& furthest =
          *std::ranges::max_element(groups_, {}, [&](const Group& group) { return (group.*side).size(); });
      (furthest.*side).pop_back();
    }
  }
}

InputRanges RangeLadder::ranges() const {
  std::map ranges = usual_;
  for (const Group& group : groups_) {
    for (const size_t i : group.inputs) {
      InputRange& range = ranges[i];
      const Range wider = range.values.times(
          static_cast<float>(std::max(group.louder.back() / (group.ends_abruptly ? kOverflowMargin : 1), 1.0)));
      range.values = {std::min(wider.low, range.values.low), std::max(wider.high, range.values.high)};
      range.takes_zeros = range.takes_zeros || group.takes_zeros;
      range.least_peak *= static_cast<float>(group.quieter.back());
      if (range.least_peak <= 1.01 * kQuietest && range.takes_zeros) range.least_peak = 0;
    }
  }
  InputRanges named;
  for (const auto& [input, range] : ranges) named[graph_.value(graph_.inputs()[input]).name] = range;
  return named;
}

}  // namespace hexcast
