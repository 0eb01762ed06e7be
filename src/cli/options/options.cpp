#include "cli/options/options.h"

#include <cmath>

namespace hexcast::cli {

CLI::Validator between(double least, double most) {
  const auto check = [=](std::string& text) {
    double value = 0;
    const bool fits = CLI::detail::lexical_cast(text, value) && value >= least && value <= most;
    return fits ? std::string()
                : CLI::detail::to_string(text) + " is not a number from " + CLI::detail::to_string(least) + " to " +
                      std::to_string(std::lround(most));
  };
  return {check, ""};
}

CLI::App* Commands::add_subcommand(const std::string& name, const std::string& description,
                                   const std::function<void(const Environment&)>& run) {
  CLI::App* command = app_.add_subcommand(name, description);
  command->callback([&invocation = invocation_, run] { invocation.command = run; });
  const std::string group = "Options of every command";
  command->add_flag("--json", invocation_.json, "Print the result as JSON")->group(group);
  command->add_flag("-v,--verbose", invocation_.verbose, "Print all details, and QNN's own log")->group(group);
  command
      ->add_option("--threads", invocation_.threads, "CPU threads (default: one per logical CPU, except little ones)")
      ->check(between(1, 1024))
      ->group(group);
  return command;
}

void add_qnn(CLI::App* command, fs::path& qnn) {
  command->add_option("--qnn", qnn, "A QNN SDK, or a folder with libQnnHtp.so");
}

void add_overwrite(CLI::App* command, bool& overwrite) {
  command->add_flag("--overwrite", overwrite, "Also replace files that this command did not write, but no input");
}

void add_companions(CLI::App* command, ModelSource& source) {
  command->add_option("--params", source.params, "A params.json or config.json (default: the one beside the weights)");
  command->add_option("--tokenizer,--tokenizer_model", source.tokenizer,
                      "A tokenizer.model or tokenizer.json (default: the one beside the weights)");
  command->add_option("--like", source.like, "A hub id or a folder, for the sizes, tokenizer and chat template");
}

void add_answering(CLI::App* command, RunOptions& options) {
  CLI::Option* raw = command->add_flag("--raw", options.raw, "Continue the text, without the chat template");
  command->add_option("--system", options.system, "A system message")->excludes(raw);
  command->add_option("--adapter", options.adapter, "One of the bundle's LoRA adapters (default: none)");
  command->add_option("-n,--max-tokens", options.max_tokens, "Stop after this many tokens")
      ->check(between(0, kLargestCount));
  SamplingChoices& sampling = options.sampling;
  command
      ->add_option("--temperature", sampling.temperature, "0 takes the likeliest token (default: the model's, or 0.7)")
      ->check(between(0, kHighestTemperature));
  command
      ->add_option("--top-k", sampling.top_k, "Sample from this many tokens; 0 for all (default: the model's, or 40)")
      ->check(between(0, kLargestCount));
  command
      ->add_option("--top-p", sampling.top_p,
                   "And from this share of their probability (default: the model's, or 0.95)")
      ->check(between(0, 1));
  command
      ->add_option("--min-p", sampling.min_p,
                   "And from none below this share of the likeliest (default: the model's, or 0)")
      ->check(between(0, 1));
  command
      ->add_option("--repetition-penalty", sampling.repetition_penalty,
                   "Above 1, makes tokens of the text less likely (default: the model's, or 1)")
      ->check(between(0.1, kMostRepetitionPenalty));
  command->add_option("--seed", options.seed, "Makes sampling repeatable (default: random)");
}

void add_device_kind(CLI::App* command, ModelOptions& options) {
  std::map<std::string, Device> devices;
  for (const Device device : {Device::Auto, Device::Htp, Device::Hybrid, Device::Cpu, Device::Sim}) {
    devices.emplace(name_of(device), device);
  }
  command
      ->add_option_function<std::string>(
          "--device", [&options, devices](const std::string& name) { options.device = devices.at(name); },
          "htp is the NPU, or else its emulator; hybrid decodes on the CPU; sim is the NPU's rounding on the CPU")
      ->transform(CLI::IsMember(devices, CLI::ignore_case));
}

void add_shapes(CLI::App* command, std::vector<std::string>& shapes) {
  command
      ->add_option("--shape", shapes,
                   "Fixes open dimensions, as in input_ids=1x128 or batch=1; repeat a name for several sizes")
      ->allow_extra_args(false);
}

void add_images(CLI::App* command, ImageOptions& images) {
  command->add_option_function<std::string>(
      "--size,--image-size", [&images](const std::string& text) { images.size = parse_image_size(text); },
      "Scale an image's shorter side to N, or both to HxW, before its middle is cut out (default: to fit). When a "
      "vision-language model is compiled: the side to which it scales pictures");
  command->add_option("--mean", images.mean, "Taken from pixels of 0 to 1: one number, or R,G,B (default: 0)")
      ->delimiter(',')
      ->allow_extra_args(false)
      ->check(between(-1000, 1000));
  command->add_option("--std,--deviation", images.deviation, "What they are then divided by (default: 1)")
      ->delimiter(',')
      ->allow_extra_args(false)
      ->check(between(1e-6, 1000));
}

std::vector<CLI::Option*> group_options(CLI::App* command, size_t first, const std::string& heading) {
  std::vector<CLI::Option*> options = command->get_options();
  options.erase(options.begin(), options.begin() + static_cast<ptrdiff_t>(first));
  for (CLI::Option* option : options) option->group(heading);
  return options;
}

void add_op_packages(CLI::App* command, std::vector<std::string>& packages) {
  command
      ->add_option("--op-package,--op_packages", packages,
                   "PATH[:PROVIDER]: a custom op package's folder, or one of its libraries; may be repeated")
      ->allow_extra_args(false);
}

}  // namespace hexcast::cli
