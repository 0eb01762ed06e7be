#include <fmt/format.h>

#include "base/json.h"
#include "cli/commands.h"
#include "cli/terminal.h"
#include "import/checkpoint.h"
#include "text/chat_template.h"
#include "text/tokenizer.h"

namespace hexcast::cli {
namespace {

// The file is a list of messages, or an object that has them beside the template's other variables.
std::string render_messages(const TextAssets& assets, const fs::path& file) {
  OrderedJson variables = parse_ordered_json(read_file(file), file.string());
  if (!variables.contains("messages")) return ChatTemplate(assets).render(variables, true, nullptr);
  const OrderedJson messages = std::move(variables["messages"]);
  variables.erase("messages");
  return ChatTemplate(assets).render(messages, true, variables);
}

}  // namespace

std::string read_text_to_tokenize(const fs::path& file, Reporter& reporter) {
  std::string text = read_text(file);
  if (text.find("\r\n") != std::string::npos) {
    reporter.notice(fmt::format("{} has CRLF line ends, which give other tokens than plain ones", file.string()));
  }
  return text;
}

void tokenize_command(const TokenizeOptions& options, const Environment& environment) {
  const TextAssets assets = Bundle::is_bundle(options.model) ? Bundle(options.model).text()
                                                             : import_text_assets(options.model, environment.reporter);
  const Tokenizer tokenizer(assets.tokenizer_json, fmt::format("the tokenizer.json of {}", options.model));
  const bool chat = !options.messages.empty();
  const std::string text =
      chat ? render_messages(assets, options.messages) : read_text_to_tokenize(options.text, environment.reporter);
  const Tokens tokens = chat ? tokenizer.encode_bare(text) : tokenizer.encode(text);
  if (environment.json) return print_json({{"tokens", tokens}, {"text", text}});
  print(fmt::format("{}\n", fmt::join(tokens, " ")));
}

}  // namespace hexcast::cli
