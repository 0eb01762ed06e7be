#include <fmt/format.h>

#include <sstream>

#include "base/console.h"
#include "base/json.h"
#include "bundle/result_writer.h"
#include "cli/commands.h"
#include "cli/program.h"
#include "cli/terminal.h"
#include "runtime/tensor/text_encoder.h"
#include "samples/array_writer.h"
#include "text/utf8.h"

namespace hexcast::cli {
namespace {

std::vector<std::string> texts_to_embed(const EmbedOptions& options) {
  if (!options.texts.empty()) return options.texts;
  if (options.file.empty() && input_source() == InputSource::None)
    throw UsageError("there is no text to embed", "give texts after MODEL, or a file with one a line to --text");
  std::vector<std::string> lines;
  std::istringstream file(read_text(options.file.empty() ? "-" : options.file));
  for (std::string line; std::getline(file, line); lines.push_back(line)) {
    if (line.ends_with('\r')) line.pop_back();
  }
  if (lines.empty()) throw Error("there is no text to embed", "give one text a line");
  return lines;
}

TextEncoder::Text encode_to_embed(const TextEncoder& encoder, const EmbedOptions& options, const std::string& text,
                                  size_t index) {
  const std::string name =
      options.texts.empty() ? fmt::format("text {} (line {})", index, index + 1) : fmt::format("text {}", index);
  text::require_utf8(text, name);
  TextEncoder::Text framed = encoder.frame({encoder.tokenize(text)}, options.truncate);
  if (framed.tokens.empty()) throw Error(name + " has no tokens", "give some text, or take it out");
  if (framed.tokens.size() <= encoder.most_tokens()) return framed;
  throw Error(fmt::format("{} has more than the model's {} tokens", name, encoder.most_tokens()),
              "split it, give --truncate to cut it, or compile the model with a longer --context");
}

}  // namespace

void embed_command(const EmbedOptions& options, const Environment& environment) {
  std::optional<ResultFile> file;
  if (!options.output.empty())
    file.emplace(options.output,
                 WriteRules{"embed", {options.bundle, options.file.empty() ? "-" : options.file}, options.overwrite});
  const std::vector<std::string> texts = texts_to_embed(options);
  const Bundle bundle = open_or_compile(options.bundle, options.model, environment, false);
  TextEncoder encoder(bundle, options.model, environment.threads, environment.reporter);
  if (encoder.task() == TextTask::Reranking) {
    throw Error(fmt::format("{} is a reranker, which scores documents against a query", bundle.manifest().name),
                "use it with hexcast serve, at /v1/rerank");
  }
  std::vector<TextEncoder::Text> encoded;
  size_t tokens = 0;
  for (const std::string& text : texts)
    tokens += encoded.emplace_back(encode_to_embed(encoder, options, text, encoded.size())).tokens.size();

  std::vector<float> values;
  const size_t width = encoder.dimensions();
  {
    Progress progress(environment.reporter, "Embedding", static_cast<double>(texts.size()));
    while (values.size() < texts.size() * width) {
      for (std::vector<float>& vector : encoder.run_batch(std::span(encoded).subspan(values.size() / width))) {
        normalize(vector);
        values.insert(values.end(), vector.begin(), vector.end());
        progress.advance();
      }
    }
  }
  const auto row = [&](size_t index) { return std::span(values).subspan(index * width, width); };
  if (file) {
    write_npy(file->path(), {DType::F32, {std::ssize(texts), static_cast<int64_t>(width)}, values});
    file->commit();
  }
  if (environment.json) {
    OrderedJson result{{"dimensions", width},
                       {"tokens", tokens},
                       {"device", name_of(encoder.network().device)},
                       {"emulated", encoder.network().emulated}};
    for (size_t i = 0; i < texts.size() && !file; ++i) result["embeddings"].push_back(row(i));
    return print_json(result);
  }
  for (size_t i = 0; i < texts.size() && !file; ++i) print(fmt::format("[{}]\n", fmt::join(row(i), ",")));
}

}  // namespace hexcast::cli
