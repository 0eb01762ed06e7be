#include "runtime/tensor/text_encoder.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "backend/cpu/tensor/packed_weights.h"
#include "base/error.h"
#include "bundle/layout.h"
#include "graph/rewrite/pack_texts.h"
#include "runtime/speech/recording.h"
#include "runtime/tensor/bundled_network.h"
#include "runtime/tensor/signal_to_noise.h"
#include "text/utf8.h"

namespace hexcast {
namespace {

// Enough rows to pay for reading the weights, and few enough that the activations stay in the cache.
constexpr size_t kBatchTokens = 512;

size_t tokens_of(const Signature& size) { return size.inputs[0].shape[1]; }

Tokenizer tokenizer_of_encoder(const Bundle& bundle) {
  if (bundle.manifest().hears()) throw takes_recordings(bundle.manifest().name);
  if (bundle.component().is_decoder()) {
    throw Error(fmt::format("{} is a language model, which writes text", bundle.manifest().name),
                "use it with run or chat; to embed text, give a model such as sentence-transformers/all-MiniLM-L6-v2");
  }
  if (bundle.component().pooling.empty()) {
    throw Error(fmt::format("{} has no tokenizer, so it cannot embed text", bundle.folder().string()),
                "compile the .onnx again with --tokenizer, naming the model's hub id, folder or tokenizer.json");
  }
  const fs::path file = bundle.file(bundle_file::kTokenizer);
  return {read_file(file), file.string()};
}

}  // namespace

TextEncoder::TextEncoder(const Bundle& bundle, const ModelOptions& options, ThreadPool& threads, Reporter& reporter,
                         std::shared_ptr<Network> network)
    : bundle_(bundle),
      threads_(threads),
      tokenizer_(tokenizer_of_encoder(bundle)),
      network_(network ? std::move(network) : open_network(bundle, options, threads, reporter)),
      sizes_(network_->signatures()) {
  for (const Signature& size : sizes_) {
    task_ = text_task_of(size, bundle.folder().string());
    dimensions_ = size.outputs[text_output(size)].shape.back();
  }
  longest_size_ = std::ranges::max_element(sizes_, {}, tokens_of) - sizes_.begin();
  most_tokens_ = tokens_of(sizes_[longest_size_]);
  if (network_->device != Device::Cpu) return;
  weights_ = std::make_shared<cpu::PackedWeights>(CpuPrecision::Int16);
  try {
    if (bundle.manifest().family == kOnnxFamily) check_packing();
  } catch (const Error& error) {
    weights_.reset();
    check_padding(bundle.sizes().front(), tokenizer_, threads);
    reporter.notice(
        fmt::format("texts are padded to the sizes of {}, since {}", bundle.manifest().name, error.cause()));
  }
}

// Nothing but its results shows that an exported graph treats a shorter input as it does a padded one.
void TextEncoder::check_packing() {
  constexpr double kLeastSnr = 50;
  const Tokens words = tokenize("A short text, and then a somewhat longer one.");
  const std::vector texts{frame({tokenize("Hello")}, true), frame({words}, true)};
  if (texts[0].tokens.empty() || texts[1].tokens.size() > most_tokens_) throw Error("no text can be tried", "");
  const std::vector<std::vector<float>> found = run_packed(texts);
  Energies energies;
  for (size_t i = 0; i < texts.size(); ++i) {
    const size_t size = size_for(texts[i]);
    const std::vector<Tensor> outputs = cpu::Evaluator(bundle_.sizes()[size], threads_).run(padded_inputs(texts[i]));
    energies.add(pooled(outputs[text_output(sizes_[size])], texts[i].tokens.size()), found[i]);
  }
  if (!(snr_db_of(energies.ratio()) >= kLeastSnr)) throw Error("it gives other results without", "");
}

Tokens TextEncoder::tokenize(std::string_view text) const {
  constexpr size_t kBytesPerToken = 256;
  // A run of spaces or unknown characters may be no token or one, so the start grows until it has enough.
  for (size_t bytes = most_tokens_ * kBytesPerToken;; bytes *= 4) {
    while (bytes < text.size() && text::is_continuation(text[bytes])) ++bytes;
    Tokens tokens = tokenizer_.encode_bare(text.substr(0, bytes));
    if (bytes >= text.size() || tokens.size() > 2 * most_tokens_) return tokens;
  }
}

TextEncoder::Text TextEncoder::frame(std::vector<Tokens> texts, bool truncate) const {
  if (truncate) {
    const size_t special = tokenizer_.frame(std::vector<Tokens>(texts.size())).tokens.size();
    const size_t room = most_tokens_ - std::min(special, most_tokens_);
    const bool is_first_longer = texts.front().size() > texts.back().size();
    Tokens& shorter = is_first_longer ? texts.back() : texts.front();
    Tokens& longer = is_first_longer ? texts.front() : texts.back();
    if (texts.size() == 2) shorter.resize(std::min(shorter.size(), room / 2));
    longer.resize(std::min(longer.size(), room - (texts.size() == 2 ? shorter.size() : 0)));
  }
  return tokenizer_.frame(texts);
}

size_t TextEncoder::size_for(const Text& text) const {
  const auto cost = [&](const Signature& size) {
    return std::pair(tokens_of(size) < text.tokens.size(), element_count(size.inputs[0].shape));
  };
  return std::ranges::min_element(sizes_, {}, cost) - sizes_.begin();
}

std::vector<Tensor> TextEncoder::padded_inputs(const Text& text) const {
  std::vector<Tensor> inputs;
  for (const TensorSpec& input : sizes_[size_for(text)].inputs) inputs.push_back(text_input(input, input.shape, text));
  return inputs;
}

std::vector<float> TextEncoder::pooled(const Tensor& output, size_t tokens) const {
  const std::string& pooling = bundle_.component().pooling;
  const size_t end = output.shape().size() == 2 || pooling == "cls" ? 1 : tokens;
  const size_t first = pooling == "mean" ? 0 : end - 1;
  std::vector<float> sum(dimensions_), row(dimensions_);
  for (size_t token = first; token < end; ++token) {
    output.read_row(static_cast<int64_t>(token), row.data());
    std::ranges::transform(sum, row, sum.begin(), std::plus());
  }
  for (float& value : sum) value /= static_cast<float>(end - first);
  if (std::ranges::all_of(sum, [](float value) { return std::isfinite(value); })) return sum;
  throw Error(fmt::format("{} gives numbers that are not finite for one of the texts", bundle_.manifest().name),
              "check the model with the library that it was made for");
}

std::vector<std::vector<float>> TextEncoder::run_packed(std::span<const Text> texts) {
  const Graph& graph = bundle_.sizes()[longest_size_];
  const Signature& size = sizes_[longest_size_];
  std::vector<int64_t> lengths;
  std::vector<Tensor> inputs;
  for (const Text& text : texts) {
    lengths.push_back(std::ssize(text.tokens));
    for (const TensorSpec& input : size.inputs) inputs.push_back(text_input(input, {1, lengths.back()}, text));
  }
  bundle_.check_unchanged();
  const std::vector<Tensor> outputs =
      cpu::Evaluator(pack_texts(graph, graph.outputs()[text_output(size)].value, lengths), threads_, {}, weights_)
          .run(inputs);
  bundle_.check_unchanged();
  std::vector<std::vector<float>> vectors;
  vectors.reserve(texts.size());
  for (size_t i = 0; i < texts.size(); ++i) vectors.push_back(pooled(outputs[i], texts[i].tokens.size()));
  return vectors;
}

std::vector<std::vector<float>> TextEncoder::run_batch(std::span<const Text> texts) {
  size_t count = 0;
  for (size_t tokens = 0; count < texts.size() && tokens < kBatchTokens; tokens += texts[count++].tokens.size()) {
    if (texts[count].tokens.empty() || texts[count].tokens.size() > most_tokens_)
      throw internal_error("a text does not fit its encoder");
  }
  if (weights_) return run_packed(texts.first(count));
  const size_t size = size_for(texts.front());
  return {pooled(network_->run(size, padded_inputs(texts.front()))[text_output(sizes_[size])],
                 texts.front().tokens.size())};
}

void check_padding(const Graph& size, const Tokenizer& tokenizer, ThreadPool& threads) {
  constexpr double kLeastSnr = 40;
  const Signature ports = signature_of(size);
  const Tokens word{3};  // any but the padding's own
  const text::FramedText text = tokenizer.frame({&word, 1});
  if (text.tokens.size() >= tokens_of(ports)) return;
  text::FramedText filled = text;
  filled.tokens.resize(tokens_of(ports), word[0]);
  cpu::Evaluator evaluator(size, threads);
  const auto result_with = [&](const text::FramedText& ids) {
    std::vector<Tensor> inputs;
    for (const TensorSpec& input : ports.inputs)
      inputs.push_back(text_input(input, input.shape, input.name == "input_ids" ? ids : text));
    const Tensor output = evaluator.run(inputs)[text_output(ports)];
    std::vector<float> values = output.to_floats();
    values.resize(output.columns() * (output.shape().size() == 2 ? 1 : text.tokens.size()));
    return values;
  };
  if (signal_to_noise(result_with(text), result_with(filled)) >= kLeastSnr) return;
  throw Error("the model's result for a text changes with the padding after it, so it would be wrong",
              "use another model, or run this one on tensors of each text's own length");
}

void normalize(std::span<float> vector) {
  const double length = std::sqrt(std::inner_product(vector.begin(), vector.end(), vector.begin(), 0.0));
  for (float& value : vector) value = length > 0 ? static_cast<float>(value / length) : 0;
}

double relevance_of(float logit) { return 1 / (1 + std::exp(-static_cast<double>(logit))); }

}  // namespace hexcast
