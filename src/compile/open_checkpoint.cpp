#include "compile/open_checkpoint.h"

#include <fmt/format.h>

#include <cmath>

#include "runtime/evaluate.h"
#include "text/tokenizer.h"

namespace hexcast {
namespace {

// Plain enough for a model of children's stories. The repeats can be foreseen only with positions that work.
constexpr std::string_view kTrialText =
    "Once upon a time, a little girl named Mia had a red ball, a blue kite and a small brown dog. Every morning, the "
    "little girl named Mia took her red ball, her blue kite and her small brown dog to the park.";

double perplexity_of(const Graph& graph, const Tokens& text, ThreadPool& threads) {
  Session session = Session::exact(graph, threads, static_cast<int32_t>(text.size()));
  double loss = 0;
  for_each_logit_row(session, text, text.size(), [&](size_t position, std::span<const float> logits) {
    if (position + 1 < text.size()) loss -= log_softmax(logits)[text[position + 1]];
  });
  return std::exp(loss / static_cast<double>(text.size() - 1));
}

}  // namespace

Checkpoint open_checkpoint(const ModelSource& source, ThreadPool& threads, Reporter& reporter,
                           const OutlineCheck& check) {
  Checkpoint checkpoint = import_checkpoint(source, reporter, check);
  if (!checkpoint.other_rotary_order && !source.has_companions()) return checkpoint;
  const Tokens text = Tokenizer(checkpoint.text.tokenizer_json, "the tokenizer").encode(kTrialText);
  if (text.size() < 2) return checkpoint;
  const double assumed = perplexity_of(checkpoint.graph, text, threads);
  const double other =
      checkpoint.other_rotary_order ? perplexity_of(*checkpoint.other_rotary_order, text, threads) : assumed;

  // An untrained model does no better than chance either way.
  const double clearly_trained = static_cast<double>(checkpoint.graph.width(checkpoint.graph.output())) / 10;
  constexpr double kClearRatio = 1.5;
  if (checkpoint.other_rotary_order && other < clearly_trained && other * kClearRatio < assumed) {
    reporter.notice(
        fmt::format("the rotary pairs do not lie as the sizes' file implies (see use_hf_rope), so the "
                    "other order is used: its perplexity on a sample is {:.1f}, against {:.1f}",
                    other, assumed));
    checkpoint.graph = std::move(*checkpoint.other_rotary_order);
  } else if (!(assumed < clearly_trained)) {
    reporter.notice(
        fmt::format("warning: the model can hardly predict plain English (perplexity {:.0f}); unless it is "
                    "untrained, check that its params and tokenizer are its own",
                    assumed));
  }
  checkpoint.other_rotary_order.reset();
  return checkpoint;
}

}  // namespace hexcast
