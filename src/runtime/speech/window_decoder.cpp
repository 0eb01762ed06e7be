#include "runtime/speech/window_decoder.h"

#include <fmt/format.h>
#include <zlib.h>

#include <algorithm>
#include <cctype>
#include <cmath>
#include <numeric>
#include <ranges>

#include "backend/cpu/float_ops.h"
#include "text/text_stream.h"
#include "text/utf8.h"

namespace hexcast {
namespace {

// Whisper's own thresholds.
constexpr double kMostCompression = 2.4, kLeastLogprob = -1, kMostNoSpeech = 0.6;
constexpr float kTemperatureStep = 0.2F;
constexpr float kForbidden = -INFINITY;

std::vector<float> probabilities_of(std::span<const float> logits) {
  std::vector<float> probabilities(logits.begin(), logits.end());
  cpu::softmax(probabilities);
  return probabilities;
}

}  // namespace

SpeechOptions checked(SpeechOptions options, const SpeechModel& model) {
  constexpr size_t kMostPromptBytes = 1 << 16;
  if (options.prompt.size() > kMostPromptBytes) throw Error("the prompt is over 64 KiB", "give a few sentences");
  text::require_utf8(options.prompt, "the prompt");
  std::string code = options.language.substr(0, options.language.find_first_of("-_"));
  for (char& letter : code) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  const auto& known = model.tokens.languages;
  if (known.empty() && (options.translates || (!code.empty() && code != "en")))
    throw Error("this model knows only English", "use one whose name does not end in .en");
  if (!known.empty() && !options.language.empty() && !known.contains(code)) {
    throw Error(fmt::format("the model knows no language called {:.40}", options.language),
                fmt::format("give one of these codes: {}", fmt::join(known | std::views::keys, " ")));
  }
  options.language = known.empty() ? "en" : code;
  return options;
}

Tokens opening_of(const SpeechOptions& options, const SpeechModel& model) {
  const SpeechTokens& special = model.tokens;
  Tokens opening;
  if (!options.prompt.empty()) {
    Tokens words = model.tokenizer.encode_bare(options.prompt.starts_with(' ') ? options.prompt : " " + options.prompt);
    std::erase_if(words, [&](int32_t token) { return token >= special.end; });
    const std::span kept = std::span(words).last(std::min(words.size(), model.context() / 2 - 1));
    opening.push_back(special.previous);
    opening.insert(opening.end(), kept.begin(), kept.end());
  }
  opening.push_back(special.start);
  if (special.languages.empty()) return opening;
  opening.push_back(special.languages.at(options.language));
  opening.push_back(options.translates ? special.translate : special.transcribe);
  return opening;
}

std::string likeliest_language(std::span<const float> logits, const SpeechTokens& tokens) {
  if (tokens.languages.empty()) return "en";
  return std::ranges::max_element(tokens.languages, {}, [&](const auto& each) { return logits[each.second]; })->first;
}

std::string spoken_text(std::span<const int32_t> tokens, const SpeechModel& model) {
  TextStream stream(model.tokenizer, TextStream::Start::Continuation);
  std::string text;
  for (const int32_t token : tokens) text += token < model.tokens.end ? stream.push(token) : "";
  return text + stream.finish();
}

WindowDecoder::WindowDecoder(SpeechModel& model, SpeechOptions& options, SpeechModel::Heard heard)
    : model_(model), options_(options), text_{std::move(heard)} {}

// Both the language and the absence of speech are read where the text has only its start token.
void WindowDecoder::open() {
  logits_ = model_.feed(text_, model_.tokens.start);
  result_.no_speech = probabilities_of(logits_)[model_.tokens.no_speech];
  if (options_.language.empty()) options_.language = likeliest_language(logits_, model_.tokens);
  opening_ = opening_of(options_, model_);
  if (opening_.front() != model_.tokens.start) text_.tokens.clear();
}

void WindowDecoder::begin_try(float temperature) {
  text_.tokens = opening_;
  logits_ = first_logits_;
  logprob_ = 0;
  result_.tokens.clear();
  result_.temperature = temperature;
  sampler_.emplace(Sampling{.temperature = temperature, .top_k = 0, .top_p = 1, .seed = 1});
}

// Timestamps come in pairs between pieces of text, start the window, and never go back.
void WindowDecoder::forbid_by_rules(std::span<float> logits) const {
  const SpeechTokens& special = model_.tokens;
  const Tokens& written = result_.tokens;
  const int32_t zero = special.first_timestamp();
  const auto forbid = [&](int64_t first, int64_t end) {
    std::fill(logits.begin() + std::min(first, std::ssize(logits)), logits.begin() + std::min(end, std::ssize(logits)),
              kForbidden);
  };
  for (const int32_t token : special.suppressed) logits[token] = kForbidden;
  forbid(special.end + 1, zero);
  if (written.empty()) {
    for (const int32_t token : special.suppressed_first) logits[token] = kForbidden;
    forbid(0, zero);
    return forbid(zero + special.latest_start + 1, std::ssize(logits));
  }
  const bool follows_time = written.back() >= zero;
  const bool closes_text = follows_time && written.size() > 1 && written.end()[-2] < zero;
  if (follows_time) closes_text ? forbid(0, special.end) : forbid(zero, std::ssize(logits));
  forbid(zero, std::ranges::max(written) + (closes_text ? 0 : 1));

  const std::vector<float> chances = probabilities_of(logits);
  if (std::accumulate(chances.begin() + zero, chances.end(), 0.F) > std::ranges::max(std::span(chances).first(zero)))
    forbid(0, zero);
}

double WindowDecoder::compression() const {
  const std::string text = spoken_text(result_.tokens, model_);
  uLongf size = compressBound(text.size());
  std::vector<Bytef> packed(size);
  if (compress(packed.data(), &size, reinterpret_cast<const Bytef*>(text.data()), text.size()) != Z_OK)
    throw std::bad_alloc();
  return static_cast<double>(text.size()) / static_cast<double>(size);
}

// Returns whether there is another.
bool WindowDecoder::end_try() {
  result_.mean_logprob = logprob_ / static_cast<double>(result_.tokens.size() + 1);
  result_.compression = compression();
  const bool is_unlikely = result_.mean_logprob < kLeastLogprob;
  if (is_unlikely && result_.no_speech > kMostNoSpeech) {
    result_.tokens.clear();
    return false;
  }
  const float warmer = result_.temperature + kTemperatureStep;
  if ((!is_unlikely && result_.compression <= kMostCompression) || warmer > 1.01F) return false;
  begin_try(warmer);
  return true;
}

bool WindowDecoder::step() {
  if (opening_.empty()) {
    open();
    return true;
  }
  if (text_.tokens.size() < opening_.size()) {
    logits_ = model_.feed(text_, opening_[text_.tokens.size()]);
    return true;
  }
  if (!sampler_) {
    first_logits_ = logits_;
    begin_try(options_.temperature);
  }
  forbid_by_rules(logits_);
  const int32_t token = sampler_->sample(logits_);
  logprob_ += std::log(probabilities_of(logits_)[token]);
  if (token == model_.tokens.end) return end_try();
  result_.tokens.push_back(token);
  // Whisper stops at half its context. Only a loop needs to, and dense speech would lose its end.
  const bool loops = result_.tokens.size() == model_.context() / 2 && compression() > kMostCompression;
  if (loops || text_.tokens.size() + 1 == model_.context()) return end_try();
  logits_ = model_.feed(text_, token);
  return true;
}

}  // namespace hexcast
