#include "compile/compile.h"

#include <fmt/format.h>

#include <algorithm>
#include <optional>

#include "base/error.h"
#include "bundle/bundle_writer.h"
#include "compile/quantize_model.h"
#include "compile/settings.h"
#include "compile/target_builder.h"

namespace hexcast {
namespace {

constexpr double kWorryingKl = 0.2;

class Compilation {
 public:
  Compilation(const CompileOptions& options, ThreadPool& threads, Reporter& reporter)
      : options_(options), threads_(threads), reporter_(reporter), socs_(chips_of(options)), writer_(options.output) {
    check_options(options, socs_, reporter);
    if (!socs_.empty()) qnn_ = htp::Qnn::open(options.qnn, reporter);
  }

  void from_checkpoint() {
    const Checkpoint checkpoint = import_checkpoint(options_.model, reporter_);
    manifest_ = manifest_for(checkpoint, options_);
    check_room(checkpoint.graph, manifest_.quant == "16a4w" ? 4 : 8);
    const CorpusWriter corpus_writer(checkpoint.text, manifest_.context, options_.calibration_text, reporter_);

    const auto widen_until_kl = options_.quant == "auto" ? std::optional(options_.max_kl) : std::nullopt;
    quantize_model(checkpoint, corpus_writer, writer_, manifest_, widen_until_kl, threads_, reporter_);
    add_targets(&checkpoint.graph);
    writer_.commit(manifest_, checkpoint.text);
  }

  void from_bundle() {
    const Bundle bundle(options_.model);
    manifest_ = manifest_for(bundle, options_, socs_);
    check_room(bundle.graph(), 0);

    for (const std::string& name : bundle.names()) {
      const auto is_rebuilt = [&](const Soc* soc) { return name.starts_with(fmt::format("htp/{}/", soc->name)); };
      if (std::ranges::any_of(socs_, is_rebuilt)) continue;
      fs::create_directories((writer_.folder() / name).parent_path());
      fs::copy_file(bundle.file(name), writer_.folder() / name);
      fs::permissions(writer_.folder() / name, fs::perms::owner_write, fs::perm_options::add);
    }
    add_targets(nullptr);
    writer_.commit(manifest_, bundle.text());
  }

 private:
  void check_room(const Graph& graph, int weight_bits) const {
    for (const Soc* soc : socs_) {
      PlanRequest request = plan_request(manifest_, *soc, options_);
      request.weight_bits = weight_bits;
      plan_graphs(graph, *soc, request);
    }
  }

  // Every chip's error is known before QNN spends minutes on the first.
  void add_targets(const Graph* checkpoint) {
    TargetBuilder builder(writer_.folder(), manifest_, qnn_, threads_, reporter_);
    if (checkpoint != nullptr) judge(builder, checkpoint, nullptr);
    std::vector<Target> targets;
    for (const Soc* soc : socs_) {
      const PlanRequest request = plan_request(manifest_, *soc, options_);
      targets.push_back(builder.design(*soc, plan_graphs(builder.graph(), *soc, request), request.share_weights));
      judge(builder, checkpoint, &targets.back());
    }
    for (Target& target : targets) {
      builder.finalize(target);
      manifest_.targets.push_back(std::move(target));
    }
  }

  // Without a target, the CPU's error.
  void judge(const TargetBuilder& builder, const Graph* checkpoint, const Target* target) const {
    const double kl = (target != nullptr ? target->accuracy : manifest_.cpu_accuracy).kl;
    const std::string device = target != nullptr ? target->soc : "CPU";
    if (!(kl <= options_.max_kl)) {
      throw Error(fmt::format("the error on the {} is a KL of {:.3g}, over the limit of {}; most of it enters in {}",
                              device, kl, options_.max_kl, name_worst_layers(builder.trace_error(checkpoint, target))),
                  fmt::format("try {}--calib with text like yours, or raise --max-kl to accept it",
                              manifest_.quant == "16a4w" ? "--quant 16a8w, or " : ""));
    }
    if (kl > kWorryingKl) {
      reporter_.notice(
          fmt::format("warning: with a KL of {:.2f} on the {}, answers will be noticeably worse", kl, device));
    }
  }

  const CompileOptions& options_;
  ThreadPool& threads_;
  Reporter& reporter_;
  std::vector<const Soc*> socs_;
  BundleWriter writer_;
  std::optional<htp::Qnn> qnn_;
  Manifest manifest_;
};

}  // namespace

void compile(const CompileOptions& options, ThreadPool& threads, Reporter& reporter) {
  Compilation compilation(options, threads, reporter);
  Bundle::is_bundle(options.model) ? compilation.from_bundle() : compilation.from_checkpoint();
}

}  // namespace hexcast
