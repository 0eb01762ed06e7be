#include <fmt/format.h>

#include "base/json.h"
#include "bundle/layout.h"
#include "cli/commands.h"
#include "cli/program.h"
#include "cli/terminal.h"
#include "text/chat/chat_prompt.h"
#include "text/tokenizer/tokenizer.h"

namespace hexcast::cli {
namespace {

// The file is a list of messages, or an object that has them beside the template's other variables.
ChatPrompt encode_messages(const TextAssets& assets, const Tokenizer& tokenizer, const fs::path& file) {
  OrderedJson variables = parse_ordered_json(read_file(file), file.string());
  if (!variables.contains("messages")) return encode_chat(ChatTemplate(assets), tokenizer, variables, true, nullptr);
  const OrderedJson messages = std::move(variables["messages"]);
  variables.erase("messages");
  return encode_chat(ChatTemplate(assets), tokenizer, messages, true, variables);
}

TextAssets text_assets_of(const ModelSource& source, Reporter& reporter) {
  const std::string& name = source.text_source();
  if (!Bundle::is_bundle(name) && !takes_tensors(name)) return host_to_import(name).read_text_assets(source, reporter);
  if (Bundle::is_bundle(name)) {
    if (const Bundle bundle(name); !bundle.component().pooling.empty())
      return {.tokenizer_json = read_file(bundle.file(bundle_file::kTokenizer))};
  }
  return open_language_bundle(name).text();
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
  const std::string& name = options.source.text_source();
  const TextAssets assets = text_assets_of(options.source, environment.reporter);
  const Tokenizer tokenizer(assets.tokenizer_json, fmt::format("the tokenizer.json of {}", name));
  ChatPrompt prompt;
  if (options.messages.empty()) {
    prompt.text = read_text_to_tokenize(options.text, environment.reporter);
    prompt.tokens = tokenizer.encode(prompt.text);
  } else {
    prompt = encode_messages(assets, tokenizer, options.messages);
  }
  if (environment.json) return print_json({{"tokens", prompt.tokens}, {"text", prompt.text}});
  print(fmt::format("{}\n", fmt::join(prompt.tokens, " ")));
}

}  // namespace hexcast::cli
