#include "cli/commands/about.h"
#include "cli/options/options.h"
#include "cli/program.h"

namespace hexcast::cli {
namespace {

void add_onnx_compiling(CLI::App* command, CompileOptions& options) {
  const size_t others = command->get_options().size();
  add_shapes(command, options.shapes);
  command->add_option("--value", options.values, "Fixes an input's value, as in sr=16000; may be repeated")
      ->allow_extra_args(false);
  command->add_flag("--strict", options.strict, "Refuse what the NPU cannot take, instead of running it on the CPU");
  command->add_option("--min-snr", options.min_snr, "Refuse an output with a lower signal-to-noise ratio, in dB")
      ->check(between(-1000, 1000))
      ->capture_default_str();
  command
      ->add_option("--pooling", options.pooling, "How an embedding model's tokens become one vector (default: its own)")
      ->transform(CLI::IsMember({"mean", "cls", "last"}, CLI::ignore_case));
  add_images(command, options.images);
  group_options(command, others, "Options of ONNX models");
}

void add_adapters(CLI::App* command, ModelSource& source) {
  const auto take = [&source](const std::vector<std::string>& pairs) {
    constexpr size_t kLongestName = 64;
    for (const std::string& pair : pairs) {
      const size_t end = pair.find_first_not_of("abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-");
      if (end == 0 || end > kLongestName || pair[end] != '=' || end + 1 == pair.size())
        throw CLI::ValidationError("--lora", "write NAME=ADAPTER, with up to 64 letters, digits, _ and - in the name");
      if (!source.adapters.emplace(pair.substr(0, end), pair.substr(end + 1)).second)
        throw CLI::ValidationError("--lora", "two adapters are called " + pair.substr(0, end));
    }
  };
  command
      ->add_option_function<std::vector<std::string>>(
          "--lora", take, "NAME=ADAPTER: a LoRA adapter's folder or hub id, to switch to by name; may be repeated")
      ->allow_extra_args(false);
}

void add_prompt_after_compile(CLI::App* command, CompileJob& job) {
  const size_t others = command->get_options().size();
  CLI::Option* prompt = command->add_option("-p,--prompt", job.run.prompt, "What to answer once it is compiled");
  prompt->each([&job](const std::string& /*text*/) { job.answers = true; });
  add_answering(command, job.run);
  add_device_kind(command, job.run.model);
  for (CLI::Option* option : group_options(command, others, "Options of the answer")) {
    if (option != prompt) option->needs(prompt);
  }
}

}  // namespace

void add_compile(Commands& commands) {
  const auto [command, job] =
      commands.add<CompileJob>("compile", "Turn a model into a bundle", &HostBuild::compile_command);
  CompileOptions* o = &job->compile;
  CLI::Option* model = command->add_option(
      "MODEL", o->source.model, "A hub id, a folder, a .gguf, .pth, .pt or .onnx file, or a bundle to add chips to");
  command->add_option("--checkpoint", o->source.model, "Another way to give MODEL")->excludes(model);
  add_companions(command, o->source);
  command->add_option("-o,--output", o->output, "The bundle to write (default: NAME.hexcast, or the bundle itself)");
  command->add_option("-m,--soc,--soc_model", o->socs, "A chip, such as SM8650 or \"8 Gen 3\"; may be repeated")
      ->allow_extra_args(false);
  std::vector<std::string> recipes{"auto"};
  for (const Recipe& recipe : kRecipes) recipes.emplace_back(recipe.name);
  command
      ->add_option_function<std::string>(
          "--quant,--ptq", [chosen = &o->recipe](const std::string& name) { *chosen = find_recipe(name); },
          "A language model: 16a8w or 16a4w. Any other: fp16, 16a8w or 8a8w")
      ->transform(CLI::IsMember(recipes, CLI::ignore_case));
  command
      ->add_option("--context,--max_seq_len", o->context,
                   "Tokens that the model can hold (default: 2048, or 4096 with pictures, or a text encoder's own)")
      ->check(between(4, kLargestCount));
  command
      ->add_option("--prefill,--prefill_ar_len", o->prefill,
                   "The most prompt tokens in an NPU call (default: 512, or 256 for a wide model)")
      ->check(between(1, kLargestCount));
  command->add_option("--shards,--num_sharding", o->shards, "Parts to split the layers into (default: by their size)")
      ->check(between(1, kLargestCount));
  command->add_option("--calib", o->calibration_text,
                      "What to calibrate on: a text; a folder of pictures or recordings for a model that takes those; "
                      "or for an ONNX model a folder of .npy or .npz files or "
                      "images, or an input list");
  command->add_option("--max-kl", o->max_kl, "Refuse a result with a larger error (default: 0.5)")
      ->check(between(0, 1000));
  command->add_flag("!--no-share", o->share_weights,
                    "Give each graph its own weights, so that the emulator can load it");
  command
      ->add_option("--vtcm", o->vtcm_mb, "MB of the NPU's fast memory to use, for a device that grants less than all")
      ->check(between(1, 1024));
  CLI::Option* no_vision =
      command->add_flag("--no-vision", o->source.text_only, "Leave out a vision-language model's encoder");
  command
      ->add_option_function<std::string>(
          "--vision-quant", [chosen = &o->vision_recipe](const std::string& name) { *chosen = find_recipe(name); },
          "That encoder's recipe (default: fp16 if the chips have it); 16a8w is faster")
      ->transform(CLI::IsMember({"auto", "fp16", "16a8w"}, CLI::ignore_case))
      ->excludes(no_vision);
  add_adapters(command, o->source);
  add_qnn(command, o->qnn);
  add_onnx_compiling(command, *o);
  add_prompt_after_compile(command, *job);
}

void add_ops(Commands& commands) {
  commands.add<std::monostate>(
      "ops", "List the ONNX ops that hexcast imports",
      [](std::monostate /*no options*/, const Environment& environment) { host_for("ops").ops_command(environment); });
}

void add_socs(Commands& commands) {
  commands.add<std::monostate>(
      "socs", "List the chips that --soc takes",
      [](std::monostate /*no options*/, const Environment& environment) { socs_command(environment); });
}

void add_export(Commands& commands) {
  const auto [command, o] = commands.add<ExportOptions>(
      "export", "Write a bundle as an EPContext model for ONNX Runtime", &HostBuild::export_command);
  command->add_option("BUNDLE", o->bundle, "A compiled ONNX model")->required();
  command->add_option("-o,--output", o->output, "The .onnx file to write")->required();
  command->add_option("-m,--soc,--soc_model", o->model.soc,
                      "Which of the bundle's chips (default: this machine's, or else the first)");
  command->add_option("--shape", o->shapes, "Which of the bundle's sizes, as in input_ids=1x128")
      ->allow_extra_args(false);
  command->add_flag("!--no-embed", o->embed, "Put the context binaries beside the model");
  add_overwrite(command, o->overwrite);
  add_qnn(command, o->model.qnn);
}

}  // namespace hexcast::cli
