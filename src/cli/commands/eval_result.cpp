#include "cli/commands/eval_result.h"

#include <fmt/format.h>

#include "base/json.h"
#include "cli/terminal.h"
#include "formats/npy.h"

namespace hexcast::cli {

OrderedJson evaluation_json(const Evaluation& result, const Evaluated& where) {
  const auto if_any = [](std::optional<double> value) { return value ? OrderedJson(*value) : OrderedJson(); };
  return {{"tokens", where.tokens},  {"perplexity", if_any(result.perplexity)},
          {"kl", if_any(result.kl)}, {"top1", if_any(result.top1)},
          {"device", where.device},  {"emulated", where.emulated}};
}

void print_evaluation(const Evaluation& result, const Evaluated& where) {
  print(fmt::format("tokens      {} on {}{}\n", where.tokens, where.device, where.emulated ? " (emulator)" : ""));
  if (result.perplexity) print(fmt::format("perplexity  {:.3f}\n", *result.perplexity));
  print(result.kl
            ? fmt::format("KL          {:.5f}\ntop-1       {:.1f}% as the reference\n", *result.kl, 100 * *result.top1)
            : "KL          needs --reference\n");
}

void check_max_kl(const Evaluation& result, const EvalOptions& options) {
  if (!options.max_kl || *result.kl <= *options.max_kl) return;
  throw Error(fmt::format("the KL of {:.5f} is over the limit of {}", *result.kl, *options.max_kl),
              fmt::format("compile again with --calib and {} like this", !options.audio.empty()   ? "sound"
                                                                         : options.images.empty() ? "text"
                                                                                                  : "pictures"));
}

LogitFile::LogitFile(const EvalOptions& options) {
  if (options.logits.empty()) return;
  const ModelSource& given = options.subject;
  std::vector<fs::path> inputs{options.text,    options.audio, given.model,      given.params,
                               given.tokenizer, given.like,    options.reference};
  inputs.insert(inputs.end(), options.images.begin(), options.images.end());
  catch_interrupts();
  result_.emplace(options.logits, WriteRules{"eval", std::move(inputs), options.overwrite});
}

void LogitFile::begin(size_t rows, size_t vocabulary) {
  if (!result_) return;
  const std::string header = npy_header(DType::F32, {static_cast<int64_t>(rows), static_cast<int64_t>(vocabulary)});
  file_.emplace(result_->path()).append(std::as_bytes(std::span(header)));
}

void LogitFile::append(std::span<const float> row) {
  if (file_) file_->append(std::as_bytes(row));
}

void LogitFile::commit() {
  if (!file_) return;
  file_->close();
  result_->commit();
}

}  // namespace hexcast::cli
