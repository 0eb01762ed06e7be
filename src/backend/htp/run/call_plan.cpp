#include "backend/htp/run/call_plan.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "backend/htp/lower/decoder/lower.h"
#include "base/error.h"

namespace hexcast::htp {
namespace {

Error incomplete() { return {"the bundle lacks a graph that this call needs", "compile the model again"}; }

// Where QNN gives no estimates: reading the weights costs as much as 128 rows, and attention doubles that at 2,048
// cells.
double usual_cost(const CompiledGraph& graph) { return (128.0 + graph.tokens) * (1 + graph.context / 2048.0); }

}  // namespace

CallPlan::CallPlan(std::span<const CompiledGraph> graphs, const Layers& parts) {
  std::map<std::pair<int32_t, int32_t>, std::vector<const CompiledGraph*>> sizes;
  for (const CompiledGraph& graph : graphs) {
    (is_head(graph) ? heads_ : sizes[{graph.tokens, past_cells(graph)}]).push_back(&graph);
  }
  const bool has_estimates =
      std::ranges::all_of(graphs, [](const CompiledGraph& graph) { return graph.cycles.has_value(); });
  for (auto& [size, shards] : sizes) {
    std::ranges::sort(shards, {}, &CompiledGraph::shard);
    const int end = layers_of(*shards.back(), parts).second;
    if (std::ssize(shards) != shards.back()->shard + 1 ||
        end < (is_short(*shards[0]) ? parts.count() : parts.keeping_count()))
      throw incomplete();
    double cost = 0;
    for (const CompiledGraph* shard : shards)
      cost += has_estimates ? static_cast<double>(*shard->cycles) : usual_cost(*shard);
    const int32_t blocks = DecoderVariant::from(shards.front()->variant).blocks;
    chains_.push_back({size.first, size.second, std::move(shards), blocks, cost, end == parts.count()});
  }
  std::ranges::sort(heads_, {}, &CompiledGraph::tokens);
  if (heads_.empty() || chains_.empty()) throw incomplete();
}

// Works back from the end, so the odd rows go first. Every later call is then full and has the shortest past that it
// can, and the last one fits even when the prompt fills the context.
CallPlan::Step CallPlan::next(int32_t remaining, int32_t filled, bool wants_output) const {
  const int32_t longest = std::ranges::max(chains_, {}, &Chain::past).past;
  if (filled > longest) throw incomplete();
  std::vector<std::pair<double, Step>> best(remaining + 1,
                                            {INFINITY, {}});  // by rows done: the cost, and the first call
  best[0].first = 0;
  for (int32_t end = 1; end <= remaining; ++end) {
    for (const Chain& chain : chains_) {
      const int32_t start = std::max(0, end - chain.tokens);
      const double cost = best[start].first + chain.cost;
      if (chain.past < std::min(filled + start, longest) || cost >= best[end].first ||
          (wants_output && !chain.gives_output))
        continue;
      best[end] = {cost, start == 0 ? Step{&chain, end} : best[start].second};
    }
  }
  return best.back().second;
}

int32_t CallPlan::short_rows() const {
  int32_t most = 0;
  for (const Chain& chain : chains_) most = is_short(*chain.shards[0]) ? chain.tokens : most;
  return most;
}

const Chain* CallPlan::at_once(int32_t rows, int32_t filled) const {
  const Chain* best = nullptr;
  for (const Chain& chain : chains_) {
    if (chain.tokens >= rows && chain.past >= filled && (best == nullptr || chain.cost < best->cost)) best = &chain;
  }
  return best;
}

double CallPlan::short_call_cost(int32_t rows) const {
  const int32_t longest = std::ranges::max(chains_, {}, &Chain::past).past;
  double least = INFINITY;
  for (const Chain& chain : chains_) {
    if (chain.past == longest && chain.tokens >= rows && is_short(*chain.shards[0]) && heads_.back()->tokens >= rows)
      least = std::min(least, chain.cost);
  }
  return least;
}

const CompiledGraph& CallPlan::head(int32_t remaining) const {
  const auto found = std::ranges::find_if(heads_, [&](const CompiledGraph* head) { return head->tokens >= remaining; });
  return found == heads_.end() ? *heads_.back() : **found;
}

int32_t CallPlan::past_holding(int32_t filled, int32_t otherwise) const {
  for (const Chain& chain : chains_) {
    if (chain.past >= filled) otherwise = std::min(otherwise, chain.past);
  }
  return otherwise;
}

}  // namespace hexcast::htp
