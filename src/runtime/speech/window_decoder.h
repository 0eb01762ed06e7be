#pragma once

#include <optional>

#include "runtime/decoder/sampler.h"
#include "runtime/speech/speech_model.h"

namespace hexcast {

struct SpeechOptions {
  std::string language;  // a code such as "de"; empty to detect it
  bool translates = false;
  std::string prompt;  // names and terms, as if they had just been said
  float temperature = 0;
};

// What a model cannot do is an Error. Returns them with the language as the model spells it.
SpeechOptions checked(SpeechOptions options, const SpeechModel& model);

// The tokens that ask for a transcript. A model for several languages needs options.language.
Tokens opening_of(const SpeechOptions& options, const SpeechModel& model);
// `logits` are those after the start token.
std::string likeliest_language(std::span<const float> logits, const SpeechTokens& tokens);

// Writes one window's text and timestamps, a call of the decoder at a time, by Whisper's rules: what repeats itself or
// is unlikely is tried again at a higher temperature, unless the model hears no speech.
class WindowDecoder {
 public:
  // Both must outlive it. It sets the options' language, if they have none.
  WindowDecoder(SpeechModel& model, SpeechOptions& options, SpeechModel::Heard heard);

  // Returns whether more is left to do.
  bool step();

  struct Result {
    Tokens tokens;  // without the end token; none where there is no speech
    float temperature = 0;
    double mean_logprob = 0;
    double compression = 0;
    double no_speech = 0;
  };
  [[nodiscard]] const Result& result() const { return result_; }

 private:
  void open();
  void begin_try(float temperature);
  void forbid_by_rules(std::span<float> logits) const;
  [[nodiscard]] double compression() const;
  bool end_try();

  SpeechModel& model_;
  SpeechOptions& options_;
  SpeechModel::Text text_;
  Tokens opening_;
  std::vector<float> first_logits_, logits_;
  std::optional<Sampler> sampler_;
  double logprob_ = 0;
  Result result_;
};

// Of the tokens that are text.
std::string spoken_text(std::span<const int32_t> tokens, const SpeechModel& model);

}  // namespace hexcast
