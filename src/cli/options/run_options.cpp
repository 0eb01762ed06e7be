#include "cli/commands/chat_command.h"
#include "cli/options/options.h"
#include "soc/soc.h"

namespace hexcast::cli {
namespace {

void add_model(CLI::App* command, fs::path& model) {
  CLI::Option* first = command->add_option("MODEL", model, "A bundle, an .onnx file, or another tool's compiled model");
  command->add_option("--model_path,--retrieve_context", model, "Another way to give MODEL")->excludes(first);
}

void add_network(CLI::App* command, NetworkOptions& options, const std::string& warmup, const std::string& iterations) {
  add_shapes(command, options.shapes);
  CLI::Option* method = command->add_option("--method", options.method, "Which of a file's methods or graphs");
  command->add_option("--method_index", options.method_index, "The same by its number, from 0")
      ->check(between(0, kLargestCount))
      ->excludes(method);
  command->add_option("--warmup,--warm_up", options.warmup, "Runs before the timed ones (default: " + warmup + ")")
      ->check(between(0, kLargestCount));
  command->add_option("--iterations,--iteration", options.iterations, "Runs to time (default: " + iterations + ")")
      ->check(between(1, kLargestCount));
}

std::vector<CLI::Option*> add_inputs(CLI::App* command, TensorOptions& options) {
  return {command
              ->add_option("-i,--input", options.inputs,
                           "[NAME=]FILE: a .npy, .npz or .raw file or an image; may be repeated")
              ->allow_extra_args(false),
          command->add_option("--input-list", options.input_list, "A file with a line of input files for each sample")};
}

// Each tool's own flag for the list brings that tool's layout and default folder.
void add_tensor_files(CLI::App* command, TensorOptions& options) {
  std::vector<CLI::Option*> sources = add_inputs(command, options);
  const auto add_list_of = [&](const std::string& tool, const std::string& flag, OutputLayout layout,
                               const std::string& folder) {
    const auto take = [&options, layout, folder](const std::string& file) {
      options.input_list = file;
      if (!options.layout) options.layout = layout;
      if (options.output.empty()) options.output = folder;
    };
    sources.push_back(command->add_option_function<std::string>(flag, take, "The same, with " + tool + "'s outputs"));
  };
  add_list_of("qnn_executor_runner", "--input_list_path", OutputLayout::ExecuTorch, "outputs");
  add_list_of("qnn-net-run", "--input_list", OutputLayout::NetRun, "output");
  for (CLI::Option* source : sources) {
    for (CLI::Option* other : sources) {
      if (other != source) source->excludes(other);
    }
  }
  command->add_option("-o,--output,--output_folder_path,--output_dir", options.output,
                      "A folder for the outputs (default: print a summary)");
  add_overwrite(command, options.overwrite);
  const std::map<std::string, OutputLayout> layouts{
      {"npy", OutputLayout::Arrays}, {"executorch", OutputLayout::ExecuTorch}, {"qnn-net-run", OutputLayout::NetRun}};
  command
      ->add_option_function<std::string>(
          "--layout", [&options, layouts](const std::string& name) { options.layout = layouts.at(name); },
          "How a list's outputs are written (default: as the list's own tool would)")
      ->transform(CLI::IsMember(layouts, CLI::ignore_case))
      ->excludes(sources[0]);
  add_images(command, options.images);
}

void add_power(CLI::App* command, htp::Power& power) {
  const std::map<std::string, htp::Power> powers{
      {"burst", htp::Power::Burst}, {"balanced", htp::Power::Balanced}, {"saver", htp::Power::Saver}};
  command
      ->add_option_function<std::string>(
          "--power", [&power, powers](const std::string& name) { power = powers.at(name); },
          "The NPU's clocks while it works (default: burst)")
      ->transform(CLI::IsMember(powers, CLI::ignore_case));
}

void add_profile(CLI::App* command, bool& profile) {
  command->add_flag("--profile", profile, "Show each NPU graph's time and its costliest ops");
}

CLI::Option* add_pictures(CLI::App* command, std::vector<fs::path>& files, const std::string& use) {
  return command->add_option("--image", files, "A picture " + use + "; may be repeated")->allow_extra_args(false);
}

}  // namespace

void add_device(CLI::App* command, ModelOptions& options) {
  add_device_kind(command, options);
  command
      ->add_option("-m,--soc,--soc_model", options.soc,
                   "Which of the bundle's chips to emulate or simulate (default: the first), or to take this one for")
      ->each(name_local_soc);
  command->add_option("--context", options.context, "Hold fewer tokens than the bundle can, to save memory")
      ->check(between(4, kLargestCount));
  add_qnn(command, options.qnn);
  add_power(command, options.npu.power);
  add_op_packages(command, options.npu.op_packages);
}

void add_prompt_cache(CLI::App* command, ModelOptions& options) {
  command->add_option("--prompt-cache", options.prompt_cache,
                      "A file that keeps a long prompt's cells for the next launch");
}

void add_run(Commands& commands) {
  const auto [command, o] = commands.add<RunOptions>("run", "Answer a prompt, or run a model on tensors",
                                                     here_or_there(run_command, &HostBuild::run_on_device));
  add_model(command, o->bundle);
  add_device(command, o->model);
  add_profile(command, o->profile);
  command->get_option("MODEL")->description(
      "A bundle, a hub id or checkpoint to compile on first use, an .onnx file, or another tool's compiled model");
  size_t others = command->get_options().size();
  CLI::Option* prompt =
      command->add_option("-p,--prompt,PROMPT", o->prompt, "What to answer, after any piped document; - is that alone");
  prompt->each([options = o](const std::string& /*text*/) { options->has_prompt = true; });
  const auto take_file = [options = o, prompt](const std::string& file) {
    options->document = file;
    options->has_prompt = true;
    if (prompt->empty()) prompt->add_result("");  // which the other options need
  };
  CLI::Option* file = command->add_option_function<std::string>("-f,--file", take_file,
                                                                "A text file: the prompt, or what goes before it");
  add_answering(command, *o);
  CLI::Option* stop = command->add_option("--stop", o->stops, "End the answer before this text; may be repeated")
                          ->allow_extra_args(false);
  command->add_option("--schema,--json-schema", o->schema, "A JSON schema, or a file of one, that the answer must suit")
      ->excludes(stop);
  add_prompt_cache(command, o->model);
  CLI::Option* draft =
      command->add_option("--draft", o->draft, "A small model that guesses ahead (default: guess from the text)");
  add_pictures(command, o->images, "to ask about")->excludes(draft)->excludes("--raw");
  draft->excludes("--adapter");
  command->add_flag("!--no-guess", o->speculate, "Run one token per call")->excludes(draft);
  command->add_option("--tokenizer,--tokenizer_path", o->tokenizer,
                      "For a .pte: a tokenizer's file, a folder or a hub id");
  for (CLI::Option* option : group_options(command, others, "Options of language models")) {
    if (option != prompt && option != file) option->needs(prompt);
  }
  others = command->get_options().size();
  add_tensor_files(command, o->tensors);
  add_network(command, o->network, "0", "1");
  for (CLI::Option* option : group_options(command, others, "Options of models that take tensors"))
    option->excludes(prompt);
  add_remote(command, o->remote);
}

void add_chat(Commands& commands) {
  const auto [command, o] = commands.add<ChatOptions>("chat", "Talk with a language model", chat_command);
  command->add_option("MODEL", o->run.bundle, "A bundle, or a hub id or checkpoint to compile on first use")
      ->required();
  add_answering(command, o->run);
  command->remove_option(command->get_option("--raw"));
  add_pictures(command, o->run.images, "for the first message");
  command->add_flag_function(
      "--think,!--no-think", [options = o](int64_t votes) { options->thinks = votes > 0; },
      "Whether a reasoning model thinks first (default: its own habit)");
  add_prompt_cache(command, o->run.model);
  add_device(command, o->run.model);
}

void add_eval(Commands& commands) {
  const auto [command, o] =
      commands.add<EvalOptions>("eval", "Measure the error on a text, or on tensors", eval_command);
  command->add_option("BUNDLE", o->subject.model, "A compiled model, or a checkpoint to run in float")->required();
  command->add_option("--reference", o->reference,
                      "A checkpoint, an .onnx file, or a bundle on the CPU (default: the bundle's hub id)");
  add_device(command, o->model);
  size_t others = command->get_options().size();
  add_companions(command, o->subject);
  command->add_option("--text", o->text, "A UTF-8 file");
  command->add_option("--tokens", o->tokens, "How many of its tokens (default: up to 512)")
      ->check(between(1, kLargestCount));
  command->add_option("--logits", o->logits, "Save the logits as a float32 .npy file");
  add_overwrite(command, o->overwrite);
  CLI::Option* layers = command->add_flag("--layers", o->layers, "Also show how much error each layer adds");
  command->add_option("--adapter", o->adapter, "One of the bundle's LoRA adapters; give its folder as --reference")
      ->excludes(layers);
  CLI::Option* pictures = add_pictures(command, o->images, "that the text is an answer about")->excludes(layers);
  o->prompt = "Describe this image.";
  command->add_option("-p,--prompt", o->prompt, "The question about it")->needs(pictures)->capture_default_str();
  command
      ->add_option("--audio", o->audio,
                   "A recording for a speech model, of which the text is a transcript (default: the reference's)")
      ->excludes(layers)
      ->excludes(pictures);
  command->add_option("--max-kl", o->max_kl, "Fail if the error is larger")->check(between(0, 1000));
  const std::vector<CLI::Option*> for_text = group_options(command, others, "Options of language models");
  others = command->get_options().size();
  const std::vector<CLI::Option*> sources = add_inputs(command, o->tensors);
  sources[0]->excludes(sources[1]);
  add_images(command, o->tensors.images);
  command->add_option("--min-snr", o->min_snr, "Fail if an output has fewer dB")->check(between(-200, 200));
  for (CLI::Option* option : group_options(command, others, "Options of models that take tensors")) {
    for (CLI::Option* other : for_text) option->excludes(other);
  }
}

void add_embed(Commands& commands) {
  const auto [command, o] = commands.add<EmbedOptions>("embed", "Turn texts into vectors", embed_command);
  command->add_option("MODEL", o->bundle, "An embedding model's bundle, hub id or folder")->required();
  CLI::Option* texts = command->add_option("TEXT", o->texts, "The texts (default: each line of the standard input)");
  command->add_option("--text", o->file, "A UTF-8 file with a text on each line")->excludes(texts);
  command->add_flag("--truncate", o->truncate, "Cut a text that is too long, instead of refusing it");
  command->add_option("-o,--output", o->output, "An .npy file for the vectors (default: print them)");
  add_overwrite(command, o->overwrite);
  add_device(command, o->model);
  command->remove_option(command->get_option("--context"));
}

void add_transcribe(Commands& commands) {
  const auto [command, o] = commands.add<TranscribeOptions>(
      "transcribe", "Turn speech into text", here_or_there(transcribe_command, &HostBuild::transcribe_on_device));
  CLI::Option* model = command->add_option("MODEL", o->bundle, "A Whisper model's bundle, hub id or folder");
  CLI::Option* audio =
      command->add_option("AUDIO", o->audio, "A WAV, FLAC, Ogg or MP3 file, or - for the standard input");
  command->add_option("--model_path", o->bundle, "Another way to give MODEL")->excludes(model);
  command->add_option("--audio", o->audio, "Another way to give AUDIO")->excludes(audio);
  command->add_option("-l,--language", o->speech.language,
                      "The spoken language's code, such as de (default: detect it)");
  command->add_flag("--translate", o->speech.translates, "Write it in English");
  command->add_option("--prompt", o->speech.prompt, "Names and terms that it should know how to spell");
  const std::map<std::string, TranscriptFormat> formats{
      {"txt", TranscriptFormat::Text}, {"srt", TranscriptFormat::Srt}, {"vtt", TranscriptFormat::Vtt}};
  command
      ->add_option_function<std::string>(
          "--format", [options = o, formats](const std::string& name) { options->format = formats.at(name); },
          "Plain lines, or subtitles with their times (default: txt)")
      ->transform(CLI::IsMember(formats, CLI::ignore_case));
  add_device(command, o->model);
  command->remove_option(command->get_option("--context"));
  add_remote(command, o->remote);
}

void add_bench(Commands& commands) {
  const auto [command, o] = commands.add<BenchOptions>("bench", "Measure the speed",
                                                       here_or_there(bench_command, &HostBuild::bench_on_device));
  add_model(command, o->bundle);
  add_device(command, o->model);
  add_profile(command, o->profile);
  command->add_option("--report", o->report,
                      "On a chip, write what it does and how well, as JSON that holds nothing personal");
  add_overwrite(command, o->overwrite);
  size_t others = command->get_options().size();
  command->add_option("-p", o->prompt_tokens, "Tokens of prompt (default: 512)")->check(between(2, kLargestCount));
  command->add_option("-n", o->new_tokens, "Tokens to generate (default: 128)")->check(between(1, kLargestCount));
  command->add_option("-d,--depth", o->depth, "Tokens in the context before they are generated (default: none)")
      ->check(between(0, kLargestCount));
  command->add_option("-r,--repetitions", o->repetitions, "Report the median of this many runs (default: 3)")
      ->check(between(1, 1000));
  group_options(command, others, "Options of language models");
  others = command->get_options().size();
  add_network(command, o->network, "3", "20");
  group_options(command, others, "Options of models that take tensors");
  add_remote(command, o->remote);
}

}  // namespace hexcast::cli
