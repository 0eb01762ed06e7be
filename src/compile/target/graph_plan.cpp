#include "compile/target/graph_plan.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "backend/htp/lower/decoder/lower.h"
#include "base/error.h"
#include "graph/coarse_head.h"
#include "graph/layers.h"
#include "soc/npu_limits.h"

namespace hexcast {
namespace {

constexpr int64_t kMegabyte = 1'000'000;
// A call reads its weights once, at about 45 GB/s, and should end within the driver's 10 ms of polling.
constexpr int64_t kShardBytes = 400 * kMegabyte;
// Where every graph holds its own copy of the weights, those that only add speed must keep the total under this.
constexpr int64_t kSpareCopiesBytes = 512 * kMegabyte;
constexpr int32_t kShortestContext = 512;
// From here on a call of kUsualPrefill rows may spill its scores, and one of half as many is tried beside it.
constexpr int32_t kLongContext = 8192;
// From this many weights on, a call is so bound by reading them that 32 rows cost hardly more than one.
constexpr int64_t kWeightsForLargeTrees = 700'000'000;
// Sharing costs a small graph a fifth of its time, so weights of up to this size are copied for plain decoding.
constexpr int64_t kCheapCopyBytes = 80 * kMegabyte;
constexpr int64_t kWorthACopyBytes = 8 * kMegabyte;
// QNN's time and memory go with weights times graphs, so a large model gets fewer context lengths.
constexpr size_t kMostContexts = 3, kMostContextsIfLarge = 2;
constexpr int64_t kLargeLayerWeights = 900'000'000;

constexpr int64_t kPictureSamplesBytes = 600 * kMegabyte;

// Of QNN's memory. The compile itself, and each helper before it has any weights, take some too.
constexpr double kUsableShare = 0.85;

struct Sizes {
  int64_t layer_weights = 0;  // a count; the others are bytes
  int64_t layers = 0;
  int64_t head = 0;
  int64_t cache = 0;
  int64_t held = 0;  // by the compile itself, beside the model
};

Sizes sizes_of(const Graph& graph, const Layers& parts, const PlanRequest& request) {
  Sizes sizes{.cache = parts.kv_size() * request.context, .held = request.takes_pictures ? kPictureSamplesBytes : 0};
  for (size_t i = parts.layers.front().first; i < graph.nodes().size(); ++i) {
    for (const ValueId id : graph.nodes()[i].inputs) {
      if (id == kAbsent || !graph.value(id).is_constant()) continue;
      const Tensor& values = graph.value(id).constant.values;
      if (i >= parts.head.first) {
        sizes.head += coarse_head_of(graph) ? values.size() / 2 : values.size();
      } else {
        sizes.layer_weights += values.size();
        sizes.layers += values.size() * request.weight_bits.value_or(bits_of(values.dtype())) / 8;
      }
    }
  }
  return sizes;
}

// QNN holds every graph of a binary in memory until it has written them.
double compile_bytes_per_weight(int64_t graphs_per_binary) { return 4.3 * static_cast<double>(graphs_per_binary) + 1; }

// The memory that QNN may take grows with the model, since many small shards would be slow, but only up to a limit.
int64_t most_weights_per_shard(const Sizes& sizes, int64_t graphs_per_binary) {
  const int64_t budget =
      std::clamp(1400 * kMegabyte + 4 * sizes.layer_weights, 2400 * kMegabyte, 4800 * kMegabyte) - sizes.held;
  return static_cast<int64_t>(static_cast<double>(budget) / compile_bytes_per_weight(graphs_per_binary));
}

int32_t choose_shards(const Sizes& sizes, int layers, int64_t graphs_per_binary, const PlanRequest& request) {
  const int32_t asked = request.shards;
  const auto needed = [&](int64_t total, int64_t limit) {
    const int64_t layers_per_shard = std::max<int64_t>(1, limit / std::max<int64_t>(1, total / layers));
    return static_cast<int32_t>((layers + layers_per_shard - 1) / layers_per_shard);
  };
  // A shard and its part of the cache lie in one session.
  const int32_t fewest =
      std::max(needed(sizes.layers, kContextBytes), needed(sizes.layers + sizes.cache, kSessionBytes));
  if (asked == 0) {
    return std::max({fewest, needed(sizes.layers, kShardBytes),
                     needed(sizes.layer_weights, most_weights_per_shard(sizes, graphs_per_binary))});
  }
  if (asked > layers || asked < fewest) {
    throw Error(
        fmt::format("{} layers of {} MB in all cannot go into {} shards", layers, sizes.layers / kMegabyte, asked),
        fmt::format("give --shards from {} to {}, or leave it out", fewest, layers));
  }
  return asked;
}

// Attention costs in proportion to a graph's context, so a short text runs in a short graph.
std::set<int32_t> context_lengths(const Sizes& sizes, const PlanRequest& request, int32_t tokens, bool is_short) {
  const int32_t context = request.context;
  // Short calls are bound by reading memory: a step down must save this many bytes per hundred weights.
  constexpr int64_t kWorthwhilePercent = 2;
  constexpr int32_t kStep = 32;
  // One picture fills the shortest.
  const size_t most =
      sizes.layer_weights < kLargeLayerWeights && !request.takes_pictures ? kMostContexts : kMostContextsIfLarge;
  std::set<int32_t> lengths{context};
  for (int32_t half = context / 2; half >= std::max(kShortestContext, tokens) && lengths.size() < most; half /= 2) {
    if (is_short && 100 * sizes.cache / context * half < kWorthwhilePercent * sizes.layer_weights) break;
    // A prompt's first call has hardly any past.
    lengths.insert(std::max(half / kStep * kStep, tokens + kStep));
  }
  if (tokens > kUsualPrefill && 4 * tokens <= context && context <= 2 * kShortestContext)
    lengths.insert(context * 3 / 4 / kStep * kStep);
  return lengths;
}

Error too_large(const Soc& soc, const Sizes& sizes, const PlanRequest& request, int64_t needed) {
  const auto fits = [&](int64_t layers, int64_t cache) {
    return layers + sizes.head + cache <= process_bytes(soc.arch);
  };
  const int64_t context = (process_bytes(soc.arch) - sizes.layers - sizes.head) / (sizes.cache / request.context);
  std::string remedy = "use a smaller model, or leave out --soc to run this one on the CPU";
  if (context >= kShortestContext) remedy = fmt::format("use --context {} or less", context / 128 * 128);
  if (request.weight_bits == 8 && fits(sizes.layers / 2, sizes.cache)) remedy = "use --quant 16a4w";
  return {fmt::format("the model needs {} MB on the NPU, but the {} gives a process about {} MB", needed / kMegabyte,
                      soc.name, process_bytes(soc.arch) / kMegabyte),
          remedy};
}

}  // namespace

std::vector<CompiledGraph> plan_graphs(const Graph& graph, const Soc& soc, const PlanRequest& request) {
  const Layers parts(graph);
  for (const Node& node : graph.nodes()) {
    if (node.op == Op::DeltaNet && soc.arch < 73) {
      throw Error(
          fmt::format("a gated DeltaNet multiplies 16-bit tensors, which the {}'s Hexagon v{} cannot", soc.name,
                      soc.arch),
          "use a chip with v73 or later, as `hexcast socs` lists them, or leave out --soc to run it on the CPU");
    }
    constexpr int64_t kWronglyComputed = 32;
    if (node.op != Op::GatedMlp && node.op != Op::Experts) continue;
    const int64_t channels = graph.width(node.inputs[block_of(node).writer.weight]);
    if (channels > kWronglyComputed) continue;
    throw Error(fmt::format("{} has only {} channels, and QNN computes so narrow an MLP wrongly", node.name, channels),
                "leave out --soc to run this model on the CPU");
  }
  const Sizes sizes = sizes_of(graph, parts, request);
  const auto total = [&](int64_t layer_copies, int64_t head_copies) {
    return layer_copies * sizes.layers + head_copies * sizes.head + sizes.cache;
  };
  if (total(1, 1) > process_bytes(soc.arch)) throw too_large(soc, sizes, request, total(1, 1));

  const auto capped = [&](int32_t tokens) { return std::min(tokens, request.prefill); };
  // A recurrent model's short calls replay up to a page of tokens, and its larger ones are bound by arithmetic.
  const bool is_recurrent = parts.is_recurrent();
  const bool has_large_trees = sizes.layer_weights >= kWeightsForLargeTrees && request.share_weights && !is_recurrent;
  const int32_t tree = capped(has_large_trees ? 32 : 16), usual = capped(kUsualPrefill);
  const int32_t plain = is_recurrent ? tree : capped(htp::kShortCall);
  std::set<int32_t> calls{plain, tree, usual};
  if (request.share_weights) {
    if (!is_recurrent) calls.insert(request.prefill);
  } else if (total(3, 1) > kSpareCopiesBytes) {
    // Sixteen tokens cost hardly more than one, so one short graph serves for both.
    calls = {tree};
    if (total(2, 1) <= kSessionBytes) calls.insert(usual);
  }

  std::vector<CompiledGraph> shapes;
  for (const int32_t tokens : calls) {
    const bool is_short = tokens <= tree;
    const bool is_copy =
        tokens == plain && sizes.layers <= kCheapCopyBytes && sizes.layers >= kWorthACopyBytes && calls.size() > 2;
    const bool shares = request.share_weights && !is_copy;
    std::set<int32_t> contexts = shares ? context_lengths(sizes, request, tokens, is_short) : std::set{request.context};
    // In a large model each graph takes QNN minutes, so the usual call is there only for short prompts.
    if (sizes.layer_weights >= kLargeLayerWeights && tokens == usual && tokens != *calls.rbegin() && !is_short &&
        request.context < kLongContext)
      contexts = {*contexts.begin()};
    for (const int32_t context : contexts)
      shapes.push_back({.binary = shares ? kSharedBinary : kOwnBinary,
                        .tokens = tokens,
                        .context = context,
                        .verifies_drafts = is_short && tokens > htp::kShortCall});
  }
  if (request.share_weights && request.context >= kLongContext && usual == kUsualPrefill)
    shapes.push_back({.binary = kSharedBinary, .tokens = kUsualPrefill / 2, .context = request.context});
  const int64_t together = std::max<int64_t>(1, std::ranges::count(shapes, kSharedBinary, &CompiledGraph::binary));
  const int32_t shards = choose_shards(sizes, parts.count(), together, request);

  std::vector<CompiledGraph> graphs;
  for (int32_t shard = 0; shard < shards; ++shard) {
    for (CompiledGraph next : shapes) {
      next.name = fmt::format("ar{}_cl{}_{}_of_{}", next.tokens, next.context, shard + 1, shards);
      next.shard = shard;
      next.shards = shards;
      if (htp::has_layers(next, parts)) graphs.push_back(std::move(next));
    }
  }
  // Up to sixteen rows cost what one does.
  for (const int32_t tokens : tree > 16 ? std::set{plain, tree} : std::set{tree})
    graphs.push_back(
        {.name = fmt::format("head_ar{}", tokens), .binary = tree > 16 ? kSharedBinary : kOwnBinary, .tokens = tokens});
  return graphs;
}

int binaries_at_once(const Graph& graph, const std::vector<CompiledGraph>& plan) {
  const Layers parts(graph);
  const Sizes sizes = sizes_of(graph, parts, {});
  const int64_t shard_layers = (parts.count() + plan.front().shards - 1) / plan.front().shards;
  const int64_t largest = std::max(sizes.layer_weights / parts.count() * shard_layers, sizes.head);
  const auto shares_first_shard = [](const CompiledGraph& each) {
    return each.binary == kSharedBinary && each.shard == 0 && !htp::is_head(each);
  };
  const int64_t together = std::max<int64_t>(1, std::ranges::count_if(plan, shares_first_shard));
  const double in_budget = kUsableShare * static_cast<double>(most_weights_per_shard(sizes, together));
  return static_cast<int>(std::clamp(in_budget / static_cast<double>(largest), 1.0, static_cast<double>(plan.size())));
}

}  // namespace hexcast
