#include "cli/commands.h"
#include "cli/terminal.h"

namespace hexcast::cli {
namespace {

fs::path default_output(const std::string& model) {
  if (Bundle::is_bundle(model)) return model;
  const fs::path whole = fs::absolute(model).lexically_normal();
  return (whole.has_filename() ? whole : whole.parent_path()).filename().string() + ".hexcast";
}

}  // namespace

void compile_command(CompileOptions options, const Environment& environment) {
  if (options.output.empty()) options.output = default_output(options.model);
  catch_interrupts();
  compile(options, environment.threads, environment.reporter);
  inspect_command(options.output, environment);
}

}  // namespace hexcast::cli
