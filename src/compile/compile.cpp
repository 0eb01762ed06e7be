#include "compile/compile.h"

#include <fmt/format.h>

#include <algorithm>
#include <optional>

#include "base/error.h"
#include "bundle/bundle_writer.h"
#include "compile/graph_plan.h"
#include "compile/quantize_model.h"
#include "compile/target_builder.h"

namespace hexcast {
namespace {

constexpr int32_t kDefaultContext = 2048, kDefaultPrefill = 128;
constexpr double kWorryingKl = 0.2;

std::vector<const Soc*> chips_of(const CompileOptions& options) {
  std::vector<const Soc*> socs;
  for (const std::string& name : options.socs) {
    if (const Soc* soc = &find_soc(name); std::ranges::count(socs, soc) == 0) socs.push_back(soc);
  }
  if (socs.empty() && local_soc() != nullptr) socs.push_back(local_soc());
  return socs;
}

Manifest describe(const Checkpoint& checkpoint, const CompileOptions& options) {
  Manifest manifest{.name = checkpoint.name, .hub_id = checkpoint.hub_id, .family = checkpoint.family,
                    .parameters = checkpoint.parameters, .quant = "16a8w"};
  manifest.context = options.context != 0 ? options.context : std::min(kDefaultContext, checkpoint.max_context);
  if (manifest.context > checkpoint.max_context) {
    throw Error(fmt::format("--context {} is past the model's own {}", manifest.context, checkpoint.max_context),
                fmt::format("use --context {} or less", checkpoint.max_context));
  }
  manifest.prefill = options.prefill != 0 ? options.prefill : std::min(kDefaultPrefill, manifest.context / 2);
  if (manifest.prefill < 1 || manifest.prefill > manifest.context / 2) {
    throw UsageError(fmt::format("--prefill {} is over half the context of {}", manifest.prefill, manifest.context),
                     "use a smaller --prefill or a larger --context");
  }
  return manifest;
}

PlanRequest plan_request(const Manifest& manifest, const Soc& soc, const CompileOptions& options) {
  return {manifest.context, manifest.prefill, options.shards, options.share_weights && soc.shares_weights()};
}

void judge(const Accuracy& accuracy, std::string_view device, const CompileOptions& options, Reporter& reporter) {
  if (!(accuracy.kl <= options.max_kl)) {
    throw Error(fmt::format("the error on the {} is a KL of {:.4f}, over the limit of {}", device, accuracy.kl, options.max_kl),
                "try --calib with text like yours, or raise --max-kl to accept it");
  }
  if (accuracy.kl > kWorryingKl) {
    reporter.notice(fmt::format("warning: with a KL of {:.2f} on the {}, answers will be noticeably worse", accuracy.kl, device));
  }
}

}  // namespace

void compile(const CompileOptions& options, ThreadPool& threads, Reporter& reporter) {
  // All that can be checked comes before any long work.
  const std::vector<const Soc*> socs = chips_of(options);
  std::optional<htp::Qnn> qnn;
  if (!socs.empty()) qnn = htp::Qnn::open(options.qnn, reporter);
  BundleWriter writer(options.output);
  const Checkpoint checkpoint = import_checkpoint(options.model, reporter);
  Manifest manifest = describe(checkpoint, options);
  for (const Soc* soc : socs) {
    PlanRequest request = plan_request(manifest, *soc, options);
    request.weight_bits = 8;
    plan_graphs(checkpoint.graph, *soc, request);
  }
  const CorpusWriter corpus_writer(checkpoint.text, manifest.context, options.calibration_text, reporter);

  quantize_model(checkpoint, corpus_writer, writer, manifest, threads, reporter);
  judge(manifest.cpu_accuracy, "CPU", options, reporter);

  if (qnn) {
    TargetBuilder builder(writer.folder(), manifest, *qnn, threads, reporter);
    for (const Soc* soc : socs) {
      const PlanRequest request = plan_request(manifest, *soc, options);
      manifest.targets.push_back(builder.design(*soc, plan_graphs(builder.graph(), *soc, request), request.share_weights));
      judge(manifest.targets.back().accuracy, soc->name, options, reporter);
    }
    for (Target& target : manifest.targets) builder.finalize(target);
  }
  writer.commit(manifest, checkpoint.text);
}

}  // namespace hexcast
