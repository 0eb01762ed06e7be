#include <fmt/format.h>

#include "backend/htp/qnn/context_binary.h"
#include "base/error.h"
#include "base/json.h"
#include "base/process.h"
#include "base/shell.h"
#include "cli/program.h"
#include "cli/terminal.h"
#include "formats/file_kind.h"
#include "interop/onnx/export.h"
#include "runtime/qnn_helper.h"
#include "runtime/tensor/bundled_network.h"

namespace hexcast::cli {
namespace {

Bundle open_exportable(const ExportOptions& options) {
  if (kind_of(options.bundle) == FileKind::Onnx) {
    throw Error(fmt::format("{} is an ONNX model, not a bundle", options.bundle.string()),
                fmt::format("make one with: hexcast compile {} --soc SOC", shell_word(options.bundle.string())));
  }
  refuse_speech_model(options.bundle);
  Bundle bundle = open_bundle(options.bundle);
  if (!bundle.component().is_decoder()) return bundle;
  throw Error(fmt::format("{} is a language model, whose graphs need hexcast's cache and masks around them",
                          options.bundle.string()),
              "run it with hexcast; only the bundle of an ONNX model can be exported");
}

void check_output(const fs::path& output) {
  if (extension_of(output) != ".onnx" || fs::is_directory(output)) {
    throw UsageError(fmt::format("{} is not the name of an .onnx file", output.string()),
                     "give one, as in -o out.onnx");
  }
}

size_t choose_size(const Bundle& bundle, const ExportOptions& options) {
  std::vector<Signature> signatures;
  for (const Graph& graph : bundle.sizes()) signatures.push_back(signature_of(graph));
  const std::vector<size_t> chosen = choose_signatures(signatures, {.shapes = options.shapes});
  if (chosen.size() == 1) return chosen.front();
  throw Error(fmt::format("{} has several sizes, and an export has one", options.bundle.string()),
              "choose with --shape NAME=DIMENSIONS among: " + list_signatures(signatures, chosen));
}

Tensor mapped(const fs::path& file) { return htp::ContextBinary("", std::make_shared<const MappedFile>(file)).data; }

// Binaries that share weights hold every size, and the emulator cannot load them, so those are compiled again.
void add_binaries(const Bundle& bundle, const Target& target, const ExportOptions& options, const Plan& plan,
                  interop::ExportJob& job, Reporter& reporter) {
  job.binaries.resize(target.binaries.size());
  job.qnn_build = target.qnn_build;
  if (!target.shared_weights) {
    for (const NpuCall& call : plan.calls) {
      job.binaries.at(call.graph.binary) = mapped(bundle.file(target.binaries.at(call.graph.binary)));
    }
    return;
  }
  const htp::Qnn qnn = htp::Qnn::open(options.model.qnn, reporter);
  job.qnn_build = qnn.build();
  const TemporaryFolder folder;
  Progress progress(reporter, "Compiling this size by itself", static_cast<double>(target.binaries.size()));
  for (size_t binary = 0; binary < target.binaries.size(); ++binary) {
    QnnJob rebuild{bundle.folder(), qnn.folder(), &find_soc(target.soc)};
    rebuild.binary = folder.path() / std::to_string(binary);
    for (const NpuCall& call : plan.calls) {
      if (std::cmp_equal(call.graph.binary, binary)) rebuild.graphs.push_back(call.graph);
    }
    if (!rebuild.graphs.empty()) {
      compile_with_qnn(rebuild, reporter);
      job.binaries[binary] = mapped(rebuild.binary);
    }
    progress.advance();
  }
}

}  // namespace

void export_command(const ExportOptions& options, const Environment& environment) {
  const Bundle bundle = open_exportable(options);
  const size_t size = choose_size(bundle, options);
  const bool has_no_chip = bundle.component().targets.empty() && options.model.soc.empty();
  // The model may be meant for another machine, so it need not be for this one's chip.
  ModelOptions wanted = options.model;
  wanted.device = wanted.soc.empty() ? Device::Htp : Device::Sim;
  const Target* target = has_no_chip ? nullptr : &choose_target(bundle, wanted);
  const Plan plan = target != nullptr ? plan_of(bundle, *target, size) : Plan{bundle.sizes()[size]};
  interop::check_exportable(plan);
  check_output(options.output);
  ResultWriter writer(options.output.parent_path(), {"export", {options.bundle}, options.overwrite});
  writer.check(options.output.filename());
  catch_interrupts();
  interop::ExportJob job{.name = options.output.filename(), .embed = options.embed};
  if (target != nullptr) add_binaries(bundle, *target, options, plan, job, environment.reporter);
  const interop::Exported exported = export_plan(plan, job, writer);
  writer.commit();
  if (plan.calls.empty()) {
    environment.reporter.notice(has_no_chip
                                    ? "the bundle is compiled for no chip, so the export has no EPContext node"
                                    : "nothing of the model is on the NPU, so the export has no EPContext node");
  }

  const std::vector<std::string> files(exported.files.begin(), exported.files.end());
  if (environment.json) {
    return print_json({{"files", files},
                       {"soc", target != nullptr ? OrderedJson(target->soc) : OrderedJson()},
                       {"qnn", target != nullptr ? OrderedJson(job.qnn_build) : OrderedJson()},
                       {"npu_graphs", plan.calls.size()},
                       {"cpu_nodes", exported.cpu_nodes}});
  }
  print(fmt::format("{}\n", fmt::join(files, "\n")));
  if (!plan.calls.empty())
    print(fmt::format("  NPU graphs  {}, for the {} and QNN {}\n", plan.calls.size(), target->soc, job.qnn_build));
  print(fmt::format("  CPU nodes   {}\n", exported.cpu_nodes));
}

}  // namespace hexcast::cli
