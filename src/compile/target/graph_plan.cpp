#include "compile/target/graph_plan.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "backend/htp/lower/decoder/lower.h"
#include "base/error.h"
#include "graph/layers.h"
#include "soc/npu_limits.h"

namespace hexcast {
namespace {

constexpr int64_t kMegabyte = 1'000'000;
// A call reads its weights once, at about 45 GB/s, and should end within the driver's 10 ms of polling.
constexpr int64_t kShardBytes = 400 * kMegabyte;
// Where every graph holds its own copy of the weights, those that only add speed must keep the total under this.
constexpr int64_t kSpareCopiesBytes = 512 * kMegabyte;
constexpr int32_t kShortestContext = 256;
// QNN's time and memory go with weights times graphs, so a large model gets fewer context lengths.
constexpr size_t kMostContexts = 4, kMostContextsIfLarge = 2;
constexpr int64_t kLargeLayerWeights = 900'000'000;

struct Sizes {
  int64_t layer_weights = 0;  // a count; the others are bytes
  int64_t layers = 0;
  int64_t head = 0;
  int64_t cache = 0;
};

Sizes sizes_of(const Graph& graph, const Layers& parts, const PlanRequest& request) {
  Sizes sizes{.cache = parts.kv_size() * request.context};
  for (size_t i = parts.layers.front().first; i < graph.nodes().size(); ++i) {
    for (const ValueId id : graph.nodes()[i].inputs) {
      if (id == kAbsent || !graph.value(id).is_constant()) continue;
      const Tensor& values = graph.value(id).constant.values;
      if (i >= parts.head.first) {
        sizes.head += values.size();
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
  const int64_t budget = std::clamp(1400 * kMegabyte + 4 * sizes.layer_weights, 2400 * kMegabyte, 8000 * kMegabyte);
  return static_cast<int64_t>(static_cast<double>(budget) / compile_bytes_per_weight(graphs_per_binary));
}

int32_t choose_shards(const Sizes& sizes, int layers, int64_t graphs_per_binary, int32_t asked) {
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
std::set<int32_t> context_lengths(const Sizes& sizes, int32_t context, int32_t tokens) {
  // Short calls are bound by reading memory: a step down must save this many bytes per hundred weights.
  constexpr int64_t kWorthwhilePercent = 4;
  constexpr int32_t kStep = 32;
  const bool is_short = tokens <= htp::kShortCall;
  const size_t most = sizes.layer_weights < kLargeLayerWeights ? kMostContexts : kMostContextsIfLarge;
  std::set<int32_t> lengths{context};
  for (int32_t half = context / 2; half >= std::max(kShortestContext, 2 * tokens) && lengths.size() < most; half /= 2) {
    if (is_short && 100 * sizes.cache / context * half < kWorthwhilePercent * sizes.layer_weights) break;
    lengths.insert(half / kStep * kStep);
  }
  if (!is_short && lengths.size() > 1 && lengths.size() < most) lengths.insert(context * 3 / 4 / kStep * kStep);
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
  const Sizes sizes = sizes_of(graph, parts, request);
  const auto total = [&](int64_t layer_copies, int64_t head_copies) {
    return layer_copies * sizes.layers + head_copies * sizes.head + sizes.cache;
  };
  if (total(1, 1) > process_bytes(soc.arch)) throw too_large(soc, sizes, request, total(1, 1));

  const int32_t drafts = std::min(htp::kShortCall, request.prefill);
  std::set<int32_t> calls{1, drafts, request.prefill};
  std::set<int32_t> heads{1, drafts};
  if (!request.share_weights && total(3, 2) > kSpareCopiesBytes) {
    // Eight tokens cost hardly more than one, so one short graph serves for both.
    heads = {drafts};
    calls = {drafts};
    if (total(2, 1) <= kSessionBytes) calls.insert(request.prefill);
  }

  std::vector<std::pair<int32_t, int32_t>> shapes;
  for (const int32_t tokens : calls) {
    for (const int32_t context :
         request.share_weights ? context_lengths(sizes, request.context, tokens) : std::set{request.context}) {
      shapes.emplace_back(tokens, context);
    }
  }
  const int32_t shards =
      choose_shards(sizes, parts.count(), request.share_weights ? std::ssize(shapes) : 1, request.shards);

  // Graphs that share weights must be in one binary. Every other graph gets its own, to be loaded only if it is used.
  std::vector<CompiledGraph> graphs;
  int binary = -1;
  const auto add = [&](CompiledGraph next, bool opens_group) {
    binary += opens_group || !request.share_weights ? 1 : 0;
    next.binary = binary;
    graphs.push_back(std::move(next));
  };
  for (int32_t shard = 0; shard < shards; ++shard) {
    const size_t before = graphs.size();
    for (const auto& [tokens, context] : shapes) {
      const std::string name = fmt::format("ar{}_cl{}_{}_of_{}", tokens, context, shard + 1, shards);
      add({.name = name, .tokens = tokens, .context = context, .shard = shard, .shards = shards},
          graphs.size() == before);
    }
  }
  for (const int32_t tokens : heads)
    add({.name = fmt::format("head_ar{}", tokens), .tokens = tokens}, tokens == *heads.begin());
  return graphs;
}

int binaries_at_once(const Graph& graph, const std::vector<CompiledGraph>& plan) {
  // The compile itself, and each helper before it has any weights, take memory too.
  constexpr double kUsableShare = 0.85;
  const Layers parts(graph);
  const Sizes sizes = sizes_of(graph, parts, {});
  const int64_t shard_layers = (parts.count() + plan.front().shards - 1) / plan.front().shards;
  const int64_t largest = std::max(sizes.layer_weights / parts.count() * shard_layers, sizes.head);
  const int64_t room = most_weights_per_shard(sizes, std::ranges::count(plan, 0, &CompiledGraph::binary));
  return static_cast<int>(std::clamp<double>(kUsableShare * static_cast<double>(room) / static_cast<double>(largest), 1,
                                             plan.back().binary + 1));
}

}  // namespace hexcast
