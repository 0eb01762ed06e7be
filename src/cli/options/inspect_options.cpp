#include "cli/options/options.h"

namespace hexcast::cli {

void add_tokenize(Commands& commands) {
  const auto [command, o] = commands.add<TokenizeOptions>("tokenize", "Print a text's token ids", tokenize_command);
  command->add_option("MODEL", o->source.model, "A bundle, a hub id, a folder, or a model's or a tokenizer's file")
      ->required();
  add_companions(command, o->source);
  CLI::Option_group* input = command->add_option_group("Input");
  input->add_option("--text", o->text, "A UTF-8 file");
  input->add_option("--messages", o->messages, "A JSON list of messages, for the chat template");
  input->require_option(1);
}

void add_inspect(Commands& commands) {
  const auto [command, o] = commands.add<InspectOptions>(
      "inspect", "Explain a bundle, an ONNX model, a GGUF file or another tool's compiled model", inspect_any);
  command->add_option("FILE", o->file, "A compiled model, an .onnx, a .gguf, or a hub model to compile on first use")
      ->required();
  command->add_option("--html", o->html,
                      "Also write a page about a bundle: error, cycles, memory, and what runs where");
  add_overwrite(command, o->overwrite);
  add_qnn(command, o->qnn);
}

}  // namespace hexcast::cli
