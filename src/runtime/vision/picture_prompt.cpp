#include "runtime/vision/picture_prompt.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "base/json.h"
#include "bundle/layout.h"

namespace hexcast {
namespace {

size_t occurrences(std::string_view text, std::string_view word) {
  size_t count = 0;
  for (size_t at = text.find(word); at != std::string_view::npos; at = text.find(word, at + word.size())) ++count;
  return count;
}

}  // namespace

Error takes_no_pictures(std::string_view model) {
  return {fmt::format("{} takes no pictures", model),
          "leave them out, or use a vision-language model, such as HuggingFaceTB/SmolVLM-256M-Instruct, compiled with "
          "its preprocessor_config.json and without --no-vision"};
}

std::unique_ptr<ImageProcessor> open_image_processor(const Bundle& bundle) {
  if (!bundle.manifest().sees()) throw takes_no_pictures(bundle.manifest().name);
  const fs::path file = bundle.open_component(1).file(bundle_file::kProcessor);
  return ImageProcessor::from({read_json(file), file.string()});
}

ChatPrompt encode_chat(const ChatTemplate& chat, const Tokenizer& tokenizer, const OrderedJson& messages,
                       const OrderedJson& variables, const ImageProcessor* processor, std::span<const Image> images) {
  if (images.empty()) return encode_chat(chat, tokenizer, messages, true, variables);
  if (images.size() > kMostPictures)
    throw Error(fmt::format("there are {} pictures, over the limit of {}", images.size(), kMostPictures), "give fewer");
  const auto misplaced = [&] {
    return Error(fmt::format("the prompt does not have one {} for each picture", processor->marker),
                 "keep the tokens for pictures out of the assistant's messages, and use the model's own chat template");
  };
  size_t rows = 0;
  const auto expand = [&](std::string_view text) {
    if (occurrences(text, processor->marker) != images.size()) throw misplaced();
    std::string expanded;
    rows = 0;
    for (const Image& image : images) {
      const size_t at = text.find(processor->marker);
      const std::string own = processor->text_for(image.extent);
      rows += occurrences(own, processor->row_token);
      expanded.append(text.substr(0, at)).append(own);
      text.remove_prefix(at + processor->marker.size());
    }
    return expanded.append(text);
  };
  ChatPrompt prompt = encode_chat(chat, tokenizer, messages, true, variables, expand);
  std::ranges::replace(prompt.tokens, tokenizer.find(processor->row_token).value_or(kPendingRow), kPendingRow);
  if (std::cmp_not_equal(std::ranges::count(prompt.tokens, kPendingRow), rows)) throw misplaced();
  return prompt;
}

}  // namespace hexcast
