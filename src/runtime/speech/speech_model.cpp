#include "runtime/speech/speech_model.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/json.h"
#include "bundle/layout.h"
#include "runtime/speech/recording.h"
#include "runtime/tensor/bundled_network.h"

namespace hexcast {
namespace {

constexpr float kUnusedCell = -1e4F;

int32_t token_in(const Settings& file, const std::string& key) { return static_cast<int32_t>(file.integer(key, -1)); }

}  // namespace

SpeechTokens::SpeechTokens(const Settings& file)
    : start(token_in(file, "start")),
      end(token_in(file, "end")),
      previous(token_in(file, "previous")),
      no_speech(token_in(file, "no_speech")),
      no_timestamps(token_in(file, "no_timestamps")),
      transcribe(token_in(file, "transcribe")),
      translate(token_in(file, "translate")),
      languages(file.at("languages").get<std::map<std::string, int32_t>>()),
      suppressed(file.at("suppressed").get<Tokens>()),
      suppressed_first(file.at("suppressed_first").get<Tokens>()),
      latest_start(token_in(file, "latest_start")) {}

SpeechModel::SpeechModel(const Settings& processor, Tokenizer text, std::unique_ptr<Network> encoder,
                         std::unique_ptr<Network> decoder, ThreadPool& threads)
    : tokens(processor),
      tokenizer(std::move(text)),
      encoder_(std::move(encoder)),
      decoder_(std::move(decoder)),
      threads_(threads),
      frames_(processor.count("frames")),
      mel_(processor.count("bands"), frames_) {
  decoder_->keeps_inputs = true;
  for (const Signature& size : decoder_->signatures()) pasts_.push_back(size.inputs.at(2).shape.back() - 1);
}

SpeechModel SpeechModel::open(const Bundle& bundle, ModelOptions options, ThreadPool& threads, Reporter& reporter) {
  if (!bundle.manifest().hears()) throw takes_no_recordings(bundle.manifest().name);
  ModelOptions for_decoder = options;
  if (options.device == Device::Hybrid) {
    options.device = Device::Htp;
    for_decoder.device = Device::Cpu;
  }
  const fs::path file = bundle.file(bundle_file::kProcessor);
  std::unique_ptr<Network> encoder = open_network(bundle.open_component(1), options, threads, reporter);
  return {{read_json(file), file.string()},
          {read_file(bundle.file(bundle_file::kTokenizer)), "the bundle's tokenizer"},
          std::move(encoder),
          open_network(bundle, for_decoder, threads, reporter),
          threads};
}

std::pair<size_t, std::vector<Tensor>> SpeechModel::inputs_for(const Text& text, int32_t token) const {
  const int64_t position = std::ssize(text.tokens);
  const auto size = std::ranges::lower_bound(pasts_, position);
  if (size == pasts_.end()) throw internal_error("a transcript is past the decoder's context");
  const int64_t past = *size, heads = text.heard.front().shape()[1], width = text.heard.front().columns();
  std::vector<float> mask(past + 1, 0);
  std::fill(mask.begin() + position, mask.end() - 1, kUnusedCell);
  std::vector<Tensor> inputs{{DType::I64, {1, 1}, std::vector<int64_t>{token}},
                             {DType::I64, {1, 1}, std::vector{position}},
                             {DType::F32, {1, 1, 1, past + 1}, std::move(mask)}};
  for (size_t index = 0; index < text.heard.size(); ++index) {
    std::vector<float> by_head(heads * past * width);
    for (int64_t i = 0; i < position * heads; ++i)
      std::copy_n(&text.cells[index][i * width], width, &by_head[(i % heads * past + i / heads) * width]);
    inputs.emplace_back(DType::F32, Shape{1, heads, past, width}, std::move(by_head));
  }
  inputs.insert(inputs.end(), text.heard.begin(), text.heard.end());
  return {size - pasts_.begin(), std::move(inputs)};
}

std::vector<float> SpeechModel::feed(Text& text, int32_t token) {
  const auto [size, inputs] = inputs_for(text, token);
  const std::vector<Tensor> outputs = decoder_->run(size, inputs);
  text.cells.resize(text.heard.size());
  for (size_t index = 0; index < text.cells.size(); ++index) {
    const std::vector<float> own = outputs.at(1 + index).to_floats();
    text.cells[index].resize(text.tokens.size() * own.size());
    text.cells[index].insert(text.cells[index].end(), own.begin(), own.end());
  }
  text.tokens.push_back(token);
  return outputs.front().to_floats();
}

}  // namespace hexcast
