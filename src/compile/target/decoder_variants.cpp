#include "compile/target/decoder_variants.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "backend/htp/lower/decoder/lower.h"
#include "backend/htp/lower/decoder/variant.h"
#include "compile/target/graph_plan.h"
#include "graph/layers.h"

namespace hexcast {
namespace {

using htp::DecoderVariant;

constexpr int64_t kLargeWidth = 2048;
constexpr int32_t kLargeCall = 256;
// What a further size of prefill call must save per token.
constexpr double kWorthwhileShare = 0.95;

// The NPU's tiles are four columns wide, and a row of tokens should fill a few.
bool fills_tiles(int token_rows, int32_t tokens) {
  const int32_t columns = tokens / token_rows;
  return tokens % token_rows == 0 &&
         (token_rows == 1 ? tokens < kLargeCall : columns >= 4 && columns <= (tokens < kLargeCall ? 16 : 32));
}

// Skipping the triangle pays only where the call's own cells are a large part of all.
bool has_large_triangle(const CompiledGraph& call) {
  return call.tokens >= kLargeCall && 2 * call.tokens > call.context;
}

// The usual winners, so that one pass over the tuning parameters ends near the best.
DecoderVariant usual_best(const CompiledGraph& call) {
  DecoderVariant variant{.norm = call.tokens == 1 ? DecoderVariant::kLengthNorm : DecoderVariant::kSquaresNorm,
                         .rotary = DecoderVariant::kProductRotary,
                         .heads = htp::is_short(call) ? DecoderVariant::kStackedHeads : DecoderVariant::kSeparateHeads,
                         .mask = call.tokens >= kLargeCall ? DecoderVariant::kSelectedMask : DecoderVariant::kAddedMask,
                         .narrowing = DecoderVariant::kNarrowPerHead};
  for (const int rows : {2, 4, 8, 16, 32}) {
    if (fills_tiles(rows, call.tokens) && (rows < 32 || call.tokens > kLargeCall)) variant.token_rows = rows;
  }
  return variant;
}

std::set<Op> blocks_in_shard(const Graph& graph, const Layers& parts, int shard, int shards) {
  const NodeSpan nodes{parts.layers[htp::first_layer(shard, shards, parts.count())].first,
                       parts.layers[htp::first_layer(shard + 1, shards, parts.count()) - 1].end};
  std::set<Op> blocks;
  for (const Branch& branch : parts.branches_of(nodes)) blocks.insert(graph.nodes()[branch.op].op);
  return blocks;
}

// Layers from the middle of the model: two, so that one's work can overlap the next one's, unless they or the call are
// large. A variant must suit every kind of block, so the trial takes more layers until it holds them all.
std::pair<int32_t, int32_t> trial_shard(const Graph& graph, int32_t tokens) {
  const Layers parts(graph);
  const std::set<Op> all = blocks_in_shard(graph, parts, 0, 1);
  for (int32_t shards = parts.count() / (parts.width >= kLargeWidth || tokens >= kLargeCall ? 1 : 2); shards > 1;
       --shards) {
    for (int32_t step = 0; step < shards; ++step) {
      const int32_t shard = (shards / 2 + step) % shards;
      if (htp::first_layer(shard + 1, shards, parts.count()) <= parts.keeping_count() &&
          blocks_in_shard(graph, parts, shard, shards) == all)
        return {shard, shards};
    }
  }
  return {0, 1};
}

class VariantChooser {
 public:
  VariantChooser(ChipBuilder& chip, Reporter& reporter)
      : tuner_(chip.tuner),
        model_(chip.graphs.front()),
        soc_(chip.soc),
        is_large_(Layers(model_).width >= kLargeWidth),
        reporter_(reporter) {}

  struct Choice {
    DecoderVariant variant;
    std::optional<double> cycles;  // per token and layer
  };

  // The sizes must come from the largest down, and the longest context of each first.
  Choice choose(const CompiledGraph& call) {
    const auto [shard, shards] = trial_shard(model_, call.tokens);
    const CompiledGraph trial{.name = fmt::format("trial_ar{}_cl{}", call.tokens, call.context),
                              .binary = call.binary,
                              .tokens = call.tokens,
                              .context = call.context,
                              .shard = shard,
                              .shards = shards,
                              .verifies_drafts = call.verifies_drafts};
    const auto [latest, is_first] = latest_.try_emplace(call.tokens, usual_best(call));
    DecoderVariant start = latest->second;
    const bool takes_blocks = htp::suits({.token_rows = start.token_rows, .blocks = 4}, model_, soc_, call.tokens);
    start.blocks = has_large_triangle(call) && takes_blocks ? 4 : 1;
    start.slices = slices_.value_or(1);
    if (htp::is_short(call) && short_) std::tie(start.norm, start.rotary) = std::tie(short_->norm, short_->rotary);

    std::vector<VariantChoices> variants{start.choices()};
    for (const DecoderVariant& changed : htp::neighbours(start)) {
      if (is_worth_a_trial(start, changed, call, is_first)) variants.push_back(changed.choices());
    }
    const std::vector<VariantChoices> ranked = tuner_.rank(trial, variants);
    const std::optional<VariantChoices> accepted = tuner_.first_accepted(trial, ranked);
    // The plainest is then kept, so that a compile that cannot work fails with QNN's reason.
    if (!accepted) reporter_.notice(fmt::format("QNN took no form of {}, so that graph is left untuned", trial.name));
    Choice choice{accepted ? DecoderVariant::from(*accepted) : DecoderVariant{.slices = slices_.value_or(1)}};
    if (const std::optional<uint64_t> cycles = tuner_.cycles(trial, choice.variant.choices())) {
      const int layers = Layers(model_).count();
      choice.cycles = static_cast<double>(*cycles) / call.tokens /
                      (htp::first_layer(shard + 1, shards, layers) - htp::first_layer(shard, shards, layers));
    }
    latest->second = choice.variant;
    slices_ = choice.variant.slices;
    if (htp::is_short(call) && !short_) {
      short_ = choice.variant;
      takes_native_norm = ranked.empty() || std::ranges::any_of(ranked, [](const VariantChoices& variant) {
                            return DecoderVariant::from(variant).norm == DecoderVariant::kNativeNorm;
                          });
    }
    return choice;
  }

  bool takes_native_norm = true;  // QNN 2.47 lacks RmsNorm

 private:
  // A trial of a large call or layer takes seconds, so those try only the choices that often matter.
  [[nodiscard]] bool is_worth_a_trial(const DecoderVariant& start, const DecoderVariant& changed,
                                      const CompiledGraph& call, bool is_first) const {
    if (!fills_tiles(changed.token_rows, call.tokens) || !htp::suits(changed, model_, soc_, call.tokens)) return false;
    // Beside a DeltaNet, only the tokens' layout matters.
    if (Layers(model_).is_recurrent() && changed.norm == start.norm)
      return is_first && changed.token_rows != start.token_rows;
    const bool is_large_call = call.tokens >= kLargeCall;
    if (changed.blocks != start.blocks) return has_large_triangle(call);
    if (changed.slices != start.slices) return !slices_ && is_large_call && is_large_;
    // QNN takes twice as long with it over one layer, and many times as long over six.
    if (changed.schedule != start.schedule) return is_large_call && Layers(model_).count() <= 2 * call.shards;
    // All short calls keep one arithmetic, so that drafts never change an answer.
    if (changed.norm != start.norm || changed.rotary != start.rotary)
      return htp::is_short(call) ? !short_ : is_first && !is_large_call && (!is_large_ || changed.norm != start.norm);
    if (changed.narrowing != start.narrowing) return is_first && !is_large_ && !is_large_call;
    if (is_large_call && changed.heads != start.heads) return false;
    return is_first || !is_large_;
  }

  Tuner& tuner_;
  const Graph& model_;
  const Soc& soc_;
  bool is_large_;
  Reporter& reporter_;
  std::map<int32_t, DecoderVariant> latest_;  // by tokens: each context starts from the last one's winner
  std::optional<int> slices_;
  std::optional<DecoderVariant> short_;
};

}  // namespace

void choose_decoder_variants(ChipBuilder& chip, Reporter& reporter) {
  using Size = std::pair<int32_t, int32_t>;  // tokens and context
  std::vector<CompiledGraph>& graphs = chip.target.graphs;
  std::map<Size, const CompiledGraph*, std::greater<>> sizes;
  for (const CompiledGraph& graph : graphs) {
    if (!htp::is_head(graph)) sizes.try_emplace({graph.tokens, graph.context}, &graph);
  }
  Progress progress(reporter, fmt::format("Tuning for the {}", chip.soc.name), static_cast<double>(sizes.size()));
  VariantChooser chooser(chip, reporter);
  std::map<Size, VariantChooser::Choice> chosen;
  for (const auto& [size, call] : sizes) {
    chosen[size] = chooser.choose(*call);
    progress.advance();
  }
  for (CompiledGraph& graph : graphs) {
    // The head's one norm is nothing beside its weights, so it only has to be one that QNN takes.
    const DecoderVariant head{
        .token_rows = usual_best(graph).token_rows,
        .norm = chooser.takes_native_norm ? DecoderVariant::kNativeNorm : DecoderVariant::kMirroredNorm};
    graph.variant = (htp::is_head(graph) ? head : chosen.at({graph.tokens, graph.context}).variant).choices();
  }
  // A size beside the usual one is there only for its speed per token, unless a picture needs it.
  const int32_t picture = mutual_rows(chip.graphs.front());
  std::erase_if(graphs, [&](const CompiledGraph& graph) {
    const auto usual = chosen.find({kUsualPrefill, graph.context});
    if (htp::is_short(graph) || htp::is_head(graph) || graph.tokens == kUsualPrefill || usual == chosen.end())
      return false;
    if (picture > kUsualPrefill && graph.tokens >= picture) return false;
    const std::optional<double> own = chosen.at({graph.tokens, graph.context}).cycles;
    return own && usual->second.cycles && *own > kWorthwhileShare * *usual->second.cycles;
  });
}

}  // namespace hexcast
