#include "compile/network/compile_network.h"

#include <fmt/format.h>

#include <algorithm>

#include "backend/cpu/evaluator.h"
#include "base/error.h"
#include "bundle/bundle_writer.h"
#include "bundle/graph_file.h"
#include "bundle/layout.h"
#include "compile/network/chip_builder.h"
#include "compile/network/prepare.h"
#include "compile/settings.h"
#include "graph/draws.h"
#include "import/embedding_text.h"
#include "import/file_kind.h"
#include "runtime/embedder.h"

namespace hexcast {
namespace {

constexpr double kWorryingSnr = 20;

void refuse_options_for_text(const CompileOptions& options) {
  if (options.quant == "16a4w")
    throw Error("there is no 16a4w recipe for ONNX models", "use --quant fp16, 16a8w or 8a8w");
  if (options.context == 0 && options.prefill == 0 && options.shards == 0 && options.source.params.empty() &&
      options.source.like.empty() && !options.check_text)
    return;
  throw UsageError(fmt::format("{} takes tensors, not text", options.source.model),
                   "leave out --context, --prefill, --shards, --params, --like and --prompt; --shape sets its sizes");
}

std::optional<EmbeddingText> requested_text(const CompileOptions& options, Reporter& reporter) {
  const ModelSource& source = options.source;
  if (source.tokenizer.empty() && options.pooling.empty()) return std::nullopt;
  const std::string place = source.tokenizer.empty() ? own_tokenizer_folder(source.model) : source.tokenizer;
  if (!place.empty()) return read_embedding_text(place, options.pooling, reporter);
  throw UsageError(fmt::format("--pooling needs a tokenizer, and there is no tokenizer.json beside {}", source.model),
                   "add --tokenizer, naming the model's hub id, folder or tokenizer.json");
}

// Nobody asked for it, so a fault in it does not stop the compile.
std::optional<EmbeddingText> own_text(const std::string& model, Reporter& reporter) {
  const std::string place = own_tokenizer_folder(model);
  if (place.empty()) return std::nullopt;
  try {
    EmbeddingText text = read_embedding_text(place, "", reporter);
    reporter.notice(fmt::format("the bundle gets the tokenizer in {}, so that it can serve embeddings", place));
    return text;
  } catch (const Error& error) {
    reporter.notice(fmt::format("the bundle will take tensors, not text: {}; {}", error.cause(), error.remedy()));
    return std::nullopt;
  }
}

Manifest start_from_onnx(const CompileOptions& options, const std::vector<const Soc*>& socs, const fs::path& folder,
                         ThreadPool& threads, Reporter& reporter) {
  std::optional<EmbeddingText> text = requested_text(options, reporter);
  PreparedNetwork model = prepare_network(options, socs, threads, reporter);
  if (text) {
    for (const Graph& size : model.sizes) check_embedding_model(signature_of(size), options.source.model);
  } else if (std::ranges::all_of(model.sizes, seems_to_embed_text, signature_of)) {
    text = own_text(options.source.model, reporter);
  }
  if (text) {
    write_file(folder / bundle_file::kTokenizer, text->tokenizer_json);
    model.manifest.pooling = text->pooling;
  }
  write_sizes(model.sizes, folder);
  write_safetensors(folder / bundle_file::kYardstick, model.trials.tensors());
  model.manifest.cpu_errors = model.trials.measure(model.sizes, [&](size_t size, const std::vector<Tensor>& inputs) {
    return cpu::Evaluator(model.sizes[size], threads).run(inputs);
  });
  return model.manifest;
}

Manifest start_from_bundle(const CompileOptions& options, const std::vector<const Soc*>& socs, const fs::path& folder) {
  const Bundle bundle(options.source.model);
  if (!options.shapes.empty() || !options.values.empty() || options.images.given() || !options.pooling.empty()) {
    throw Error(fmt::format("{} already has its sizes, values, pooling and calibration", options.source.model),
                "to change them, compile the .onnx again");
  }
  Manifest manifest = manifest_for(bundle, options, socs);
  check_fp16(manifest.quant, socs);
  copy_kept_files(bundle, socs, folder);
  return manifest;
}

// An integer output such as a class may flip at the least error, so it is never refused.
void judge(const std::vector<OutputError>& errors, const Graph& graph, std::string_view device,
           const Manifest& manifest, const CompileOptions& options, Reporter& reporter) {
  for (size_t i = 0; i < errors.size(); ++i) {
    const auto& [output, snr] = errors[i];
    const std::string finding =
        fmt::format("on the {}, the output {} has a signal-to-noise ratio of {:.1f} dB", device, output, snr);
    if (snr < options.min_snr && is_float(graph.value(graph.outputs()[i].value).dtype)) {
      const char* advice = manifest.quant == "8a8w" ? "--quant 16a8w or fp16"
                           : manifest.quant == "16a8w"
                               ? "--quant fp16, or --calib with more inputs like yours"
                               : "--calib with inputs like yours, in case its values pass fp16's 65,504";
      throw Error(
          fmt::format("{} on {} inputs, under the limit of {}", finding, manifest.measured_with, options.min_snr),
          fmt::format("try {}; or lower --min-snr to accept it", advice));
    }
    if (snr < kWorryingSnr) reporter.notice(fmt::format("warning: {}, so check its results", finding));
  }
}

}  // namespace

bool is_network(const ModelSource& source) {
  if (Bundle::is_bundle(source.model)) return !Bundle(source.model).manifest().is_language_model();
  return kind_of(source.model) == FileKind::Onnx;
}

void compile_network(const CompileOptions& options, ThreadPool& threads, Reporter& reporter) {
  refuse_options_for_text(options);
  const DrawScope same_numbers = DrawScope::repeatable();
  const std::vector<const Soc*> socs = chips_of(options);
  BundleWriter writer(options.output);
  writer.start_afresh();
  const std::optional<htp::Qnn> qnn =
      socs.empty() ? std::nullopt : std::optional(htp::Qnn::open(options.qnn, reporter));

  const bool adds_chips = Bundle::is_bundle(options.source.model);
  Manifest manifest = adds_chips ? start_from_bundle(options, socs, writer.folder())
                                 : start_from_onnx(options, socs, writer.folder(), threads, reporter);
  {  // Windows may not move a folder whose files are mapped.
    const std::vector<Graph> sizes = read_sizes(writer.folder());
    const Trials trials(read_safetensors(writer.folder() / bundle_file::kYardstick));
    if (!adds_chips) judge(manifest.cpu_errors, sizes.front(), "CPU", manifest, options, reporter);
    for (const Soc* soc : socs) {
      ChipBuilder builder(writer.folder(), sizes, bits_of_recipe(manifest.quant), *soc, *qnn, options, threads,
                          reporter);
      manifest.targets.push_back(std::move(builder).build(trials));
      judge(manifest.targets.back().errors, sizes.front(), soc->name, manifest, options, reporter);
    }
  }
  writer.commit(manifest, {});
}

}  // namespace hexcast
