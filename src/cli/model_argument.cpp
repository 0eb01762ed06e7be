#include <fmt/format.h>

#include <cmath>

#include "base/error.h"
#include "base/shell.h"
#include "cli/commands.h"
#include "cli/program.h"
#include "formats/file_kind.h"
#include "formats/picture.h"
#include "runtime/speech/recording.h"
#include "text/tokenizer/tokenizer.h"

namespace hexcast::cli {

Bundle open_bundle(const fs::path& path) {
  const FileKind kind = kind_of(path);
  if (kind == FileKind::Pte || kind == FileKind::ContextBinary) {
    throw Error(fmt::format("{} is what another tool compiled, not a bundle", path.string()),
                "give a bundle that hexcast compile wrote");
  }
  if (kind != FileKind::Gguf && kind != FileKind::Torch) return Bundle(path);
  throw Error(
      fmt::format("{} is a checkpoint, not a bundle", path.string()),
      fmt::format("make one with: hexcast compile {}; with --prompt TEXT that answers too{}", shell_word(path.string()),
                  extension_of(path) == ".bin" ? ". If it is meant to be a context binary, its start is damaged" : ""));
}

Bundle open_or_compile(const fs::path& model, const ModelOptions& options, const Environment& environment,
                       std::optional<bool> hears) {
  if (extension_of(model) == ".onnx") {
    throw Error(
        fmt::format("{} is not compiled", model.string()),
        fmt::format("make a bundle with: hexcast compile {} --tokenizer HUB_ID_OR_FOLDER", shell_word(model.string())));
  }
  return open_bundle(bundle_for(model, options, environment, hears));
}

void refuse_speech_model(const fs::path& path) {
  if (Bundle::is_bundle(path) && Bundle(path).manifest().hears()) throw takes_recordings(Bundle(path).manifest().name);
}

std::vector<Image> open_images(const std::vector<fs::path>& files) {
  std::vector<Image> images;
  images.reserve(files.size());
  for (const fs::path& file : files) images.push_back(open_image(file));
  return images;
}

Bundle open_language_bundle(const fs::path& path) {
  if (!takes_tensors(path)) return open_bundle(path);
  refuse_speech_model(path);
  if (Bundle::is_bundle(path) && !Bundle(path).component().pooling.empty()) {
    throw Error(fmt::format("{} is a text encoder, which takes tensors or texts to embed or rerank, and writes none",
                            Bundle(path).manifest().name),
                "use it with hexcast embed or serve, or give run its tensors with --input");
  }
  throw Error(fmt::format("{} takes tensors, not text", path.string()),
              fmt::format("use: hexcast run {} --input NAME=FILE.npy; hexcast inspect lists its inputs",
                          shell_word(path.string())));
}

TextAssets text_for_pte(const ModelSource& source, size_t vocabulary, Reporter& reporter) {
  if (source.tokenizer.empty() && source.like.empty()) {
    throw Error(fmt::format("{} holds no tokenizer", source.model),
                "give --tokenizer the model's tokenizer.json or tokenizer.model, its folder or its hub id");
  }
  ModelSource lender(source.like.empty() ? source.tokenizer : source.like);
  if (!source.like.empty()) lender.tokenizer = source.tokenizer;
  TextAssets text = host_for("a language model's .pte").read_text_assets(lender, reporter);
  // Models pad their vocabularies a little, and tokenizers add a few tokens.
  const double slack = std::max(512.0, 0.02 * static_cast<double>(vocabulary));
  const int32_t tokens = Tokenizer(text.tokenizer_json, source.text_source()).size();
  if (std::abs(tokens - static_cast<double>(vocabulary)) > slack) {
    throw Error(fmt::format("{} has {} tokens, but {} has {}", source.text_source(), tokens, source.model, vocabulary),
                "use the tokenizer that belongs to this model");
  }
  return text;
}

void refuse_companions(const ModelSource& bundle) {
  if (!bundle.has_companions()) return;
  throw UsageError(fmt::format("{} is a bundle, which has its own sizes and tokenizer", bundle.model),
                   "leave out --params, --tokenizer and --like");
}

}  // namespace hexcast::cli
