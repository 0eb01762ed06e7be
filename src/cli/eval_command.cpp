#include <fmt/format.h>

#include <algorithm>

#include "base/error.h"
#include "base/json.h"
#include "cli/commands.h"
#include "cli/npy_writer.h"
#include "cli/terminal.h"
#include "import/checkpoint.h"
#include "runtime/evaluate.h"
#include "text/tokenizer.h"

namespace hexcast::cli {
namespace {

constexpr size_t kDefaultTokens = 512, kFloatChunk = 128;

// A bundle on a device, or a checkpoint in float.
class Contender {
 public:
  Contender(const std::string& name, Reporter& reporter) {
    if (Bundle::is_bundle(name)) {
      bundle_.emplace(name);
    } else {
      checkpoint_ = import_checkpoint(name, reporter);
    }
  }

  [[nodiscard]] const Manifest* manifest() const { return bundle_ ? &bundle_->manifest() : nullptr; }
  [[nodiscard]] size_t context() const { return bundle_ ? manifest()->context : checkpoint_.max_context; }
  [[nodiscard]] size_t vocabulary() const {
    const Graph& graph = bundle_ ? bundle_->graph() : checkpoint_.graph;
    return graph.width(graph.output());
  }
  [[nodiscard]] Tokenizer tokenizer() const {
    return {bundle_ ? bundle_->text().tokenizer_json : checkpoint_.text.tokenizer_json, "tokenizer.json"};
  }
  [[nodiscard]] std::string_view device() const { return model_ ? name_of(model_->device()) : "cpu"; }
  [[nodiscard]] bool emulated() const { return model_ && model_->emulated(); }

  Session& open(const ModelOptions& options, size_t tokens, const Environment& environment) {
    if (bundle_) return model_.emplace(*bundle_, options, environment.threads, environment.reporter).session();
    if (options.device != Device::Auto && options.device != Device::Cpu) {
      throw Error("a checkpoint runs only on the CPU", "compile it into a bundle first");
    }
    return exact_.emplace(Session::exact(checkpoint_.graph, environment.threads, static_cast<int32_t>(tokens)));
  }

 private:
  std::optional<Bundle> bundle_;
  std::optional<Model> model_;
  Checkpoint checkpoint_;
  std::optional<Session> exact_;
};

Tokens read_tokens(const EvalOptions& options, const Contender& subject, Reporter& reporter) {
  Tokens tokens = subject.tokenizer().encode(read_text(options.text));
  if (tokens.empty()) throw Error(fmt::format("{} holds no text", options.text.string()), "give another file");
  if (options.tokens > tokens.size()) {
    reporter.notice(fmt::format("{} has only {} tokens, so those are used", options.text.string(), tokens.size()));
  }
  tokens.resize(std::min(tokens.size(), options.tokens != 0 ? options.tokens : std::min(kDefaultTokens, subject.context())));
  check_fits("the text", tokens.size(), subject.context());
  return tokens;
}

void open_reference(std::optional<Contender>& reference, const EvalOptions& options, const Contender& subject,
                    Reporter& reporter) {
  if (!options.reference.empty()) {
    reference.emplace(options.reference, reporter);
  } else if (subject.manifest() != nullptr && !subject.manifest()->hub_id.empty()) {
    try {
      reference.emplace(subject.manifest()->hub_id, reporter);
    } catch (const Error& error) {
      reporter.notice(fmt::format("without its reference the KL is left out: {}", error.cause()));
    }
  }
  if (!reference && options.max_kl) throw Error("--max-kl has nothing to compare with", "give --reference MODEL");
  if (reference && reference->vocabulary() != subject.vocabulary()) {
    throw Error(fmt::format("the reference has a vocabulary of {}, but the model of {}", reference->vocabulary(),
                            subject.vocabulary()),
                "give --reference the checkpoint that the bundle was compiled from");
  }
}

OrderedJson or_null(std::optional<double> value) { return value ? OrderedJson(*value) : OrderedJson(); }

void report(const Evaluation& result, size_t tokens, const Contender& subject, bool json) {
  if (json) {
    return print_json({{"tokens", tokens},
                       {"perplexity", or_null(result.perplexity)},
                       {"kl", or_null(result.kl)},
                       {"top1", or_null(result.top1)},
                       {"device", subject.device()},
                       {"emulated", subject.emulated()}});
  }
  print(fmt::format("tokens      {} on {}{}\n", tokens, subject.device(), subject.emulated() ? " (emulator)" : ""));
  if (result.perplexity) print(fmt::format("perplexity  {:.3f}\n", *result.perplexity));
  print(result.kl ? fmt::format("KL          {:.5f}\ntop-1       {:.1f}% as the reference\n", *result.kl, 100 * *result.top1)
                  : "KL          needs --reference\n");
}

}  // namespace

void eval_command(const EvalOptions& options, const Environment& environment) {
  Contender subject(options.subject, environment.reporter);
  const Tokens tokens = read_tokens(options, subject, environment.reporter);
  std::optional<Contender> reference;
  open_reference(reference, options, subject, environment.reporter);
  Session* expected = reference ? &reference->open({.device = Device::Cpu}, tokens.size(), environment) : nullptr;
  Session& actual = subject.open(options.model, tokens.size(), environment);

  std::optional<NpyWriter> logits;
  if (!options.logits.empty()) logits.emplace(options.logits, tokens.size(), subject.vocabulary());
  const auto save = [&](std::span<const float> row) {
    if (logits) logits->append(row);
  };
  const size_t chunk = subject.manifest() != nullptr ? subject.manifest()->prefill : kFloatChunk;
  const Evaluation result = evaluate(actual, expected, tokens, chunk, save, environment.reporter);
  if (logits) logits->close();

  report(result, tokens.size(), subject, environment.json);
  if (options.max_kl && !(*result.kl <= *options.max_kl)) {
    throw Error(fmt::format("the KL of {:.5f} is over the limit of {}", *result.kl, *options.max_kl),
                "compile again with --calib and text like this");
  }
}

}  // namespace hexcast::cli
