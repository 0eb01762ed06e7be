#include "compile/tuner.h"

#include <fmt/format.h>

#include <algorithm>

#include "backend/htp/lower.h"
#include "graph/layers.h"

namespace hexcast {
namespace {

using htp::Form;

constexpr int64_t kLargeWidth = 2048;

// The NPU's tiles are four columns wide, and a row of tokens should fill one or two.
bool suits(const Form& form, int32_t tokens) {
  const int32_t columns = tokens / form.token_rows;
  return tokens % form.token_rows == 0 && (form.token_rows == 1 || (columns >= 4 && columns <= 16));
}

// The usual winners, so that one pass over the knobs ends near the best.
Form first_guess(int32_t tokens) {
  Form form{.norm = tokens == 1 ? Form::kLengthNorm : Form::kSquaresNorm,
            .rotary = Form::kProductRotary,
            .heads = tokens <= htp::kShortCall ? Form::kStackedHeads : Form::kSeparateHeads,
            .narrowing = Form::kNarrowPerHead};
  for (const int rows : {2, 4, 8, 16}) {
    if (suits({.token_rows = rows}, tokens)) form.token_rows = rows;
  }
  return form;
}

std::vector<FormChoices> with_single_changes(const Form& start, int32_t tokens) {
  std::vector<FormChoices> forms{start.choices()};
  for (const htp::Knob& knob : htp::knobs()) {
    for (const int value : knob.values) {
      Form changed = start;
      changed.*knob.choice = value;
      if (changed != start && suits(changed, tokens)) forms.push_back(changed.choices());
    }
  }
  return forms;
}

}  // namespace

Tuner::Tuner(const Graph& graph, fs::path graph_folder, fs::path qnn_folder, ThreadPool& threads, Reporter& reporter)
    : graph_(graph),
      search_(std::move(graph_folder), std::move(qnn_folder), threads.threads(), reporter),
      reporter_(reporter) {}

// Layers from the middle of the model: two, so that one's work can overlap the next one's, unless they are large.
Tuner::Trial Tuner::trial_for(int32_t tokens, int32_t context, const Soc& soc, bool share_weights) const {
  const Layers parts(graph_);
  const int32_t shards = std::max(1, parts.count() / (parts.width >= kLargeWidth ? 1 : 2));
  Trial trial{&soc, share_weights};
  trial.graph = {.name = fmt::format("trial_ar{}_cl{}", tokens, context),
                 .tokens = tokens,
                 .context = context,
                 .shard = shards / 2,
                 .shards = shards};
  return trial;
}

void Tuner::choose_forms(std::vector<CompiledGraph>& graphs, const Soc& soc, bool share_weights) {
  std::map<std::pair<int32_t, int32_t>, Form> chosen;  // by tokens and context
  for (const CompiledGraph& graph : graphs) {
    if (!htp::is_head(graph)) chosen[{graph.tokens, graph.context}];
  }
  Progress progress(reporter_, fmt::format("Tuning for the {}", soc.name), static_cast<double>(chosen.size()));
  std::map<int32_t, Form> latest;  // by tokens: each context starts from the shorter one's winner
  const bool is_large = Layers(graph_).width >= kLargeWidth;
  std::vector<FormChoices> ranked;
  for (auto& [size, form] : chosen) {
    const auto [tokens, context] = size;
    const auto [start, is_first] = latest.try_emplace(tokens, first_guess(tokens));
    // A trial of a large layer takes seconds, so there all context lengths take the ranking of the longest.
    const int32_t ranked_context =
        is_large ? std::prev(chosen.upper_bound({tokens, INT32_MAX}))->first.second : context;
    if (is_first || !is_large) {
      ranked = search_.rank(trial_for(tokens, ranked_context, soc, share_weights),
                            with_single_changes(start->second, tokens));
    }
    const Trial trial = trial_for(tokens, context, soc, share_weights);
    const std::optional<FormChoices> accepted = search_.first_accepted(trial, ranked);
    // The plainest is then kept, so that a compile that cannot work fails with QNN's reason.
    if (!accepted)
      reporter_.notice(fmt::format("QNN took no form of {}, so that graph is left untuned", trial.graph.name));
    form = latest[tokens] = Form::from(accepted.value_or(FormChoices()));
    progress.advance();
  }
  // The head's one norm is nothing beside its weights, so it only has to be one that QNN takes: 2.47 lacks RmsNorm.
  const bool takes_native = ranked.empty() || std::ranges::any_of(ranked, [](const FormChoices& form) {
                              return Form::from(form).norm == Form::kNativeNorm;
                            });
  for (CompiledGraph& graph : graphs) {
    const Form head{.token_rows = latest[graph.tokens].token_rows,
                    .norm = takes_native ? Form::kNativeNorm : Form::kMirroredNorm};
    graph.form = (htp::is_head(graph) ? head : chosen.at({graph.tokens, graph.context})).choices();
  }
}

}  // namespace hexcast
