#include "compile/tuner.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "backend/htp/lower.h"
#include "base/error.h"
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

// A trial's log is of use only if it fails, and then its error says enough.
class Silence : public Reporter {
 public:
  explicit Silence(const Reporter& user) : user_(user) {}
  void stop_if_asked() const override { user_.stop_if_asked(); }

 private:
  const Reporter& user_;
};

}  // namespace

const Soc& estimated_by(const Soc& soc) {
  return *std::ranges::min_element(all_socs(), {}, [&](const Soc& other) {
    return std::tuple(!other.has_estimates, std::abs(other.arch - soc.arch), &other != &soc);
  });
}

Tuner::Tuner(const Graph& graph, fs::path graph_folder, fs::path qnn_folder, ThreadPool& threads, Reporter& reporter)
    : graph_(graph),
      graph_folder_(std::move(graph_folder)),
      qnn_folder_(std::move(qnn_folder)),
      threads_(threads),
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

std::vector<Tuner::Timing> Tuner::time(const Trial& trial, const std::vector<Form>& forms) {
  const auto key = [&](const Form& form) {
    return std::tuple(trial.soc, trial.share_weights, trial.graph.tokens, trial.graph.context, form.choices());
  };
  std::vector<Timing> timings(forms.size());
  std::vector<std::string> outcomes(forms.size());
  // Each trial is a process that holds its own layers.
  constexpr int kMostAtOnce = 4;
  ThreadPool helpers(std::min(threads_.threads(), kMostAtOnce));
  helpers.for_each(std::ssize(forms), [&](int64_t i, int /*worker*/) {
    if (const auto known = timings_.find(key(forms[i])); known != timings_.end()) {
      timings[i] = known->second;
      return;
    }
    QnnJob job{graph_folder_, qnn_folder_, trial.soc, trial.share_weights};
    job.graphs.push_back(trial.graph);
    job.graphs[0].form = forms[i].choices();
    try {
      Silence silence(reporter_);
      timings[i] = compile_with_qnn(job, silence).front().cycles.value_or(0);
      outcomes[i] = fmt::format("an estimate of {} cycles", *timings[i]);
    } catch (const Error& error) {
      outcomes[i] = "dropped: " + error.cause();
    }
  });
  for (size_t i = 0; i < forms.size(); ++i) {
    if (!timings_.emplace(key(forms[i]), timings[i]).second) continue;
    reporter_.detail(
        fmt::format("{} on the {} as {}: {}", trial.graph.name, trial.soc->name, forms[i].choices(), outcomes[i]));
  }
  return timings;
}

// Tries every single change to `start`, and then the changes that helped, all together.
// Returns the forms that compiled, the quickest first.
std::vector<Form> Tuner::rank(const Trial& trial, const Form& start) {
  std::vector<Form> forms{start};
  for (const htp::Knob& knob : htp::knobs()) {
    for (const int value : knob.values) {
      Form changed = start;
      changed.*knob.choice = value;
      if (changed != start && suits(changed, trial.graph.tokens)) forms.push_back(changed);
    }
  }
  std::multimap<uint64_t, Form> ranked;
  const auto try_forms = [&](const std::vector<Form>& candidates) {
    const std::vector<Timing> timings = time(trial, candidates);
    for (size_t i = 0; i < candidates.size(); ++i) {
      if (timings[i]) ranked.emplace(*timings[i], candidates[i]);
    }
  };
  try_forms(forms);

  std::vector<Form> combined;
  for (const auto& [cycles, form] : ranked) {
    if (form == start) break;
    Form next = combined.empty() ? start : combined.back();
    for (const htp::Knob& knob : htp::knobs()) {
      if (next.*knob.choice == start.*knob.choice) next.*knob.choice = form.*knob.choice;
    }
    if (combined.empty() || next != combined.back()) combined.push_back(next);
  }
  try_forms(combined);

  forms.clear();
  for (const auto& [cycles, form] : ranked) forms.push_back(form);
  return forms;
}

// The chip itself may lack something that the one with the estimates has. If it takes no form at all, the plainest is
// kept, so that a compile that cannot work fails with QNN's reason.
Form Tuner::first_accepted(const Trial& trial, const std::vector<Form>& forms) {
  const auto found =
      std::ranges::find_if(forms, [&](const Form& form) { return time(trial, {form}).front().has_value(); });
  if (found != forms.end()) return *found;
  reporter_.notice(fmt::format("QNN took no form of {}, so that graph is left untuned", trial.graph.name));
  return {};
}

void Tuner::choose_forms(std::vector<CompiledGraph>& graphs, const Soc& soc, bool share_weights) {
  std::map<std::pair<int32_t, int32_t>, Form> chosen;  // by tokens and context
  for (const CompiledGraph& graph : graphs) {
    if (!htp::is_head(graph)) chosen[{graph.tokens, graph.context}];
  }
  Progress progress(reporter_, fmt::format("Tuning for the {}", soc.name), static_cast<double>(chosen.size()));
  std::map<int32_t, Form> latest;  // by tokens: each context starts from the shorter one's winner
  const bool is_large = Layers(graph_).width >= kLargeWidth;
  std::vector<Form> ranked;
  for (auto& [size, form] : chosen) {
    const auto [tokens, context] = size;
    const auto [start, is_first] = latest.try_emplace(tokens, first_guess(tokens));
    // A trial of a large layer takes seconds, so there all context lengths take the ranking of the longest.
    const int32_t ranked_context =
        is_large ? std::prev(chosen.upper_bound({tokens, INT32_MAX}))->first.second : context;
    if (is_first || !is_large) {
      ranked = rank(trial_for(tokens, ranked_context, estimated_by(soc), share_weights), start->second);
    }
    form = latest[tokens] = first_accepted(trial_for(tokens, context, soc, share_weights), ranked);
    progress.advance();
  }
  for (CompiledGraph& graph : graphs) {
    // The head's one norm is nothing beside its weights.
    const Form head{.token_rows = latest[graph.tokens].token_rows};
    graph.form = (htp::is_head(graph) ? head : chosen.at({graph.tokens, graph.context})).choices();
  }
}

}  // namespace hexcast
