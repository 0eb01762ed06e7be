#include "compile/target/decoder_variants.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "backend/htp/lower/decoder/lower.h"
#include "backend/htp/lower/decoder/variant.h"
#include "graph/layers.h"

namespace hexcast {
namespace {

using htp::DecoderVariant;

constexpr int64_t kLargeWidth = 2048;

// The NPU's tiles are four columns wide, and a row of tokens should fill one or two.
bool suits(const DecoderVariant& variant, int32_t tokens) {
  const int32_t columns = tokens / variant.token_rows;
  return tokens % variant.token_rows == 0 && (variant.token_rows == 1 || (columns >= 4 && columns <= 16));
}

// The usual winners, so that one pass over the tuning parameters ends near the best.
DecoderVariant usual_best(int32_t tokens) {
  DecoderVariant variant{
      .norm = tokens == 1 ? DecoderVariant::kLengthNorm : DecoderVariant::kSquaresNorm,
      .rotary = DecoderVariant::kProductRotary,
      .heads = tokens <= htp::kShortCall ? DecoderVariant::kStackedHeads : DecoderVariant::kSeparateHeads,
      .narrowing = DecoderVariant::kNarrowPerHead};
  for (const int rows : {2, 4, 8, 16}) {
    if (suits({.token_rows = rows}, tokens)) variant.token_rows = rows;
  }
  return variant;
}

std::vector<VariantChoices> with_single_changes(const DecoderVariant& start, int32_t tokens) {
  std::vector<VariantChoices> variants{start.choices()};
  for (const DecoderVariant& changed : htp::neighbours(start)) {
    if (suits(changed, tokens)) variants.push_back(changed.choices());
  }
  return variants;
}

std::set<Op> blocks_in_shard(const Graph& graph, const Layers& parts, int shard, int shards) {
  const NodeSpan nodes{parts.layers[htp::first_layer(shard, shards, parts.count())].first,
                       parts.layers[htp::first_layer(shard + 1, shards, parts.count()) - 1].end};
  std::set<Op> blocks;
  for (const Branch& branch : parts.branches_of(nodes)) blocks.insert(graph.nodes()[branch.op].op);
  return blocks;
}

// Layers from the middle of the model: two, so that one's work can overlap the next one's, unless they are large.
// A variant must suit every kind of block, so the trial takes more layers until it holds them all.
std::pair<int32_t, int32_t> trial_shard(const Graph& graph) {
  const Layers parts(graph);
  const std::set<Op> all = blocks_in_shard(graph, parts, 0, 1);
  for (int32_t shards = parts.count() / (parts.width >= kLargeWidth ? 1 : 2); shards > 1; --shards) {
    for (int32_t step = 0; step < shards; ++step) {
      const int32_t shard = (shards / 2 + step) % shards;
      if (blocks_in_shard(graph, parts, shard, shards) == all) return {shard, shards};
    }
  }
  return {0, 1};
}

CompiledGraph trial_for(const Graph& graph, int32_t tokens, int32_t context) {
  const auto [shard, shards] = trial_shard(graph);
  return {.name = fmt::format("trial_ar{}_cl{}", tokens, context),
          .tokens = tokens,
          .context = context,
          .shard = shard,
          .shards = shards};
}

}  // namespace

void choose_decoder_variants(ChipBuilder& chip, Reporter& reporter) {
  const Graph& model = chip.graphs.front();
  std::vector<CompiledGraph>& graphs = chip.target.graphs;
  std::map<std::pair<int32_t, int32_t>, DecoderVariant> chosen;  // by tokens and context
  for (const CompiledGraph& graph : graphs) {
    if (!htp::is_head(graph)) chosen[{graph.tokens, graph.context}];
  }
  Progress progress(reporter, fmt::format("Tuning for the {}", chip.soc.name), static_cast<double>(chosen.size()));
  std::map<int32_t, DecoderVariant> latest;  // by tokens: each context starts from the shorter one's winner
  const bool is_large = Layers(model).width >= kLargeWidth;
  std::vector<VariantChoices> ranked;
  for (auto& [size, variant] : chosen) {
    const auto [tokens, context] = size;
    const auto [start, is_first] = latest.try_emplace(tokens, usual_best(tokens));
    // A trial of a large layer takes seconds, so there all context lengths take the ranking of the longest.
    const int32_t ranked_context =
        is_large ? std::prev(chosen.upper_bound({tokens, INT32_MAX}))->first.second : context;
    if (is_first || !is_large) {
      ranked = chip.tuner.rank(trial_for(model, tokens, ranked_context), with_single_changes(start->second, tokens));
    }
    const CompiledGraph trial = trial_for(model, tokens, context);
    const std::optional<VariantChoices> accepted = chip.tuner.first_accepted(trial, ranked);
    // The plainest is then kept, so that a compile that cannot work fails with QNN's reason.
    if (!accepted) reporter.notice(fmt::format("QNN took no form of {}, so that graph is left untuned", trial.name));
    variant = latest[tokens] = DecoderVariant::from(accepted.value_or(VariantChoices()));
    progress.advance();
  }
  // The head's one norm is nothing beside its weights, so it only has to be one that QNN takes: 2.47 lacks RmsNorm.
  const bool takes_native = ranked.empty() || std::ranges::any_of(ranked, [](const VariantChoices& variant) {
                              return DecoderVariant::from(variant).norm == DecoderVariant::kNativeNorm;
                            });
  for (CompiledGraph& graph : graphs) {
    const DecoderVariant head{.token_rows = latest[graph.tokens].token_rows,
                              .norm = takes_native ? DecoderVariant::kNativeNorm : DecoderVariant::kMirroredNorm};
    graph.variant = (htp::is_head(graph) ? head : chosen.at({graph.tokens, graph.context})).choices();
  }
}

}  // namespace hexcast
