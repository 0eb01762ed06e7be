#include <fmt/format.h>

#include "base/error.h"
#include "base/json.h"
#include "base/shell.h"
#include "bundle/layout.h"
#include "bundle/provenance.h"
#include "bundle/stage.h"
#include "cli/piped_prompt.h"
#include "cli/program.h"
#include "cli/terminal.h"
#include "models/model_place.h"

namespace hexcast::cli {
namespace {

// A bundle names no path, so which model it came from is kept as its writer.
std::string origin_of(const std::string& model) {
  if (Bundle::is_bundle(model)) return Provenance(model).writer_of(bundle_file::kManifest);
  std::error_code unreadable;
  const fs::path path = fs::canonical(model, unreadable);
  return "compile " + (unreadable ? model : path.string());
}

// Two models may have one name.
fs::path default_place(const std::string& model, const std::string& origin) {
  const std::string place = model_name(model) + ".hexcast";
  const bool is_found = fs::exists(model) || names_hub_model(model);
  if (!is_found || !Bundle::is_bundle(place) || Provenance(place).writer_of(bundle_file::kManifest) == origin)
    return place;
  throw Error(fmt::format("{} exists, and is not known to be compiled from {}", place, model),
              fmt::format("name another bundle with -o, or replace this one with -o {}", shell_word(place)));
}

// Only a bundle that gains a chip is both read and replaced.
void refuse_inputs_in_bundle(const CompileOptions& options) {
  const ModelSource& source = options.source;
  if (!Bundle::is_bundle(options.output)) return;
  for (const fs::path& input :
       std::vector<fs::path>{source.params, source.tokenizer, source.like, options.calibration_text}) {
    if (input.empty() || !fs::exists(input) || !lies_in(input, options.output)) continue;
    throw Error(fmt::format("{} is an input, and would be lost with the earlier bundle", input.string()),
                "copy it out of there, or choose another place with -o");
  }
}

}  // namespace

void compile_command(const CompileJob& given, const Environment& environment) {
  CompileJob job = given;
  CompileOptions& options = job.compile;
  const std::string& model = options.source.model;
  if (model.empty()) throw UsageError("MODEL is required", "see hexcast compile --help");
  const bool is_bundle = Bundle::is_bundle(model);
  if (is_bundle) refuse_companions(options.source);
  const std::string origin = origin_of(model);
  if (options.output.empty()) options.output = is_bundle ? fs::path(model) : default_place(model, origin);
  refuse_inputs_in_bundle(options);
  if (job.answers) {
    if (!is_standard_input(options.calibration_text))
      job.run.prompt = with_piped_document(job.run.prompt, environment.reporter);
    const Device device = job.run.model.device;
    if (device != Device::Auto && device != Device::Cpu && options.socs.empty() && local_soc() == nullptr) {
      throw UsageError(fmt::format("--device {} needs a chip", name_of(device)), "name one with --soc");
    }
    options.check_text = [&](const TextAssets& text, int32_t context) { check_prompt(job.run, text, context); };
  }
  catch_interrupts();
  compile(options, environment.threads, environment.reporter);
  Provenance(options.output).record({bundle_file::kManifest}, origin);

  release_interrupts();
  job.run.bundle = options.output;
  job.run.model.qnn = options.qnn;
  if (environment.json) {
    OrderedJson result = bundle_json(Bundle(options.output));
    result["bundle"] = options.output.string();
    if (job.answers) result.update(answer_prompt(job.run, environment));
    return print_json(result);
  }
  inspect_command(options.output, environment);
  if (!job.answers) return;
  print("\n");
  answer_prompt(job.run, environment);
}

}  // namespace hexcast::cli
