#include "compile/settings.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/error.h"
#include "bundle/layout.h"
#include "graph/layers.h"
#include "quantize/weights/grid.h"

namespace hexcast {
namespace {

// One picture may take over a thousand tokens.
constexpr int32_t kDefaultContext = 2048, kDefaultContextIfItSees = 4096;
// A wide model's larger calls no longer fit in VTCM.
constexpr int32_t kDefaultPrefill = 512, kDefaultPrefillIfWide = 256, kWide = 1024;

void check_prefill(int32_t prefill, int32_t context) {
  if (prefill >= 1 && prefill <= context / 2) return;
  throw UsageError(fmt::format("--prefill {} is over half the context of {}", prefill, context),
                   "use a smaller --prefill or a larger --context");
}

}  // namespace

std::vector<const Soc*> chips_of(const CompileOptions& options) {
  std::vector<const Soc*> socs;
  for (const std::string& name : options.socs) {
    if (const Soc* soc = &find_soc(name); std::ranges::count(socs, soc) == 0) socs.push_back(soc);
  }
  if (socs.empty() && local_soc() != nullptr && options.calibrates) socs.push_back(local_soc());
  for (const Soc* soc : socs) {
    if (local_soc() != nullptr && soc != local_soc()) {
      throw Error(fmt::format("on a Snapdragon QNN compiles only for that chip, and this is an {}, not an {}",
                              local_soc()->name, soc->name),
                  "leave out --soc, or compile on an x86-64 machine");
    }
    if (options.vtcm_mb <= soc->vtcm_mb) continue;
    throw Error(fmt::format("the {} has {} MB of VTCM, not {}", soc->name, soc->vtcm_mb, options.vtcm_mb),
                "leave out --vtcm, or give less");
  }
  return socs;
}

void check_before_download(const CompileOptions& options) {
  chips_of(options);
  if (options.context != 0 && options.prefill != 0) check_prefill(options.prefill, options.context);
  if (!options.calibration_text.empty() && !is_standard_input(options.calibration_text) &&
      !fs::exists(options.calibration_text)) {
    throw Error(fmt::format("{} does not exist", options.calibration_text.string()), "check the path of --calib");
  }
}

void check_options(const CompileOptions& options, const std::vector<const Soc*>& socs, Reporter& reporter) {
  if (!options.shapes.empty() || !options.values.empty() || options.strict || !options.pooling.empty() ||
      options.images.given()) {
    throw UsageError(
        "--shape, --value, --strict, --pooling and the options for images are for ONNX models and text encoders",
        "leave them out; --context sizes a language model");
  }
  if (socs.empty() && (options.shards != 0 || !options.share_weights)) {
    reporter.notice("--shards and --no-share change nothing without --soc");
  }
  const std::string remedy = "use --quant 16a8w or 16a4w, which every chip runs";
  for (const Soc* soc : socs) {
    if (options.recipe == kFp16 && !soc->has_fp16()) {
      throw Error(fmt::format("the {} has no fp16", soc->name), remedy);
    }
  }
  if (options.recipe == kFp16 || options.recipe == k8a8w) {
    throw Error(fmt::format("there is no {} recipe for language models", options.recipe->name), remedy);
  }
}

Component component_for(const Checkpoint& checkpoint, const CompileOptions& options) {
  const bool suits_4_bits = checkpoint.parameters >= kParametersFor4Bits ||
                            (!checkpoint.graph.nodes().empty() && grid_bits(checkpoint.graph) == 4);
  Component component{.name = "decoder", .recipe = options.recipe.value_or(suits_4_bits ? k16a4w : k16a8w)};
  component.context = options.context != 0 ? options.context
                                           : std::min(checkpoint.sees ? kDefaultContextIfItSees : kDefaultContext,
                                                      checkpoint.max_context);
  if (component.context > checkpoint.max_context) {
    throw Error(fmt::format("--context {} is past the model's own {}{}{}", component.context, checkpoint.max_context,
                            checkpoint.context_reason.empty() ? "" : ": ", checkpoint.context_reason),
                fmt::format("use --context {} or less", checkpoint.max_context));
  }
  const int32_t usual = !checkpoint.graph.nodes().empty() && Layers(checkpoint.graph).width >= kWide
                            ? kDefaultPrefillIfWide
                            : kDefaultPrefill;
  component.prefill = options.prefill != 0 ? options.prefill : std::min(usual, component.context / 2);
  check_prefill(component.prefill, component.context);
  return component;
}

Component component_for(const Bundle& bundle, const CompileOptions& options, const std::vector<const Soc*>& socs) {
  Component component = bundle.component();
  const std::string name = bundle.folder().string();
  if (socs.empty()) throw UsageError(fmt::format("{} is already a bundle", name), "name a chip to add with --soc");
  if (!component.is_calibrated()) {
    throw Error(fmt::format("{} was made for the CPU alone, without calibration", name),
                "compile the model itself for that chip");
  }
  if (component.is_decoder() ? !bundle.has(bundle_file::kReferenceOutputs) : component.npu_only) {
    throw Error(fmt::format("{} is a deployed copy, which lacks what adding a chip needs", name),
                "add the chip to the bundle that it came from, and deploy that");
  }
  if ((options.recipe && options.recipe != component.recipe) ||
      (component.is_decoder() && !options.calibration_text.empty()) ||
      (options.context != 0 && options.context != component.context) ||
      (options.prefill != 0 && options.prefill != component.prefill)) {
    throw Error(fmt::format("{} is already calibrated as {}{}", name, component.recipe.name,
                            component.is_decoder() ? fmt::format(", with a context of {} and a prefill of {}",
                                                                 component.context, component.prefill)
                                                   : ""),
                "leave out --quant, --calib, --context and --prefill, or compile the checkpoint again");
  }
  std::erase_if(component.targets,
                [&](const Target& target) { return std::ranges::count(socs, target.soc, &Soc::name) != 0; });
  return component;
}

void copy_kept_files(const Bundle& bundle, const std::vector<const Soc*>& socs, const fs::path& folder) {
  for (const std::string& name : bundle.names()) {
    const auto is_rebuilt = [&](const Soc* soc) { return fs::path(name).parent_path().filename() == soc->name; };
    // A network's would be the user's own samples.
    const bool is_private = name == bundle_file::kReferenceOutputs && !bundle.component().is_decoder();
    if (is_private || std::ranges::any_of(socs, is_rebuilt)) continue;
    fs::create_directories((folder / name).parent_path());
    fs::copy_file(bundle.file(name), folder / name, fs::copy_options::overwrite_existing);
    fs::permissions(folder / name, fs::perms::owner_write, fs::perm_options::add);
  }
}

PlanRequest plan_request(const Component& component, const Soc& soc, const CompileOptions& options) {
  return {component.context, component.prefill, options.shards, options.share_weights && soc.shares_weights()};
}

}  // namespace hexcast
