#pragma once

#include <map>

#include "base/settings.h"
#include "runtime/decoder/session.h"
#include "runtime/speech/log_mel.h"
#include "runtime/tensor/network.h"
#include "text/tokenizer/tokenizer.h"

namespace hexcast {

// Whisper's special tokens, from a bundle's processor.json.
struct SpeechTokens {
  explicit SpeechTokens(const Settings& file);

  int32_t start, end, previous, no_speech, no_timestamps;
  int32_t transcribe, translate;             // -1 in a model for English alone
  std::map<std::string, int32_t> languages;  // by code; empty in that case
  Tokens suppressed, suppressed_first;
  int32_t latest_start;  // in timestamps' steps

  [[nodiscard]] int32_t first_timestamp() const { return no_timestamps + 1; }
};

// Whisper's encoder and decoder, on one window of sound at a time.
// The encoder gives each layer's keys and values for the cross-attention. The decoder takes a token, its position and a
// mask, the keys and values of the tokens so far, and then those; it gives logits, and the token's own keys and values.
class SpeechModel {
 public:
  // `threads` must outlive it.
  SpeechModel(const Settings& processor, Tokenizer text, std::unique_ptr<Network> encoder,
              std::unique_ptr<Network> decoder, ThreadPool& threads);
  static SpeechModel open(const Bundle& bundle, ModelOptions options, ThreadPool& threads, Reporter& reporter);

  [[nodiscard]] size_t window() const { return frames_ * LogMel::kHop; }  // in samples
  [[nodiscard]] size_t context() const { return pasts_.back() + 1; }      // in tokens
  [[nodiscard]] const Network& encoder() const { return *encoder_; }
  [[nodiscard]] const Network& decoder() const { return *decoder_; }

  [[nodiscard]] Tensor spectrogram(std::span<const float> samples) const { return mel_.of(samples, threads_); }
  // What the decoder listens to.
  using Heard = std::vector<Tensor>;
  Heard hear(const Tensor& spectrogram) { return encoder_->run(0, {spectrogram}); }

  // The decoder's memory of one text about one window.
  struct Text {
    Heard heard;
    Tokens tokens;
    std::vector<std::vector<float>> cells;  // for each layer's keys and then values: [token][head][size]
  };
  // The decoder's size and inputs for one more token.
  [[nodiscard]] std::pair<size_t, std::vector<Tensor>> inputs_for(const Text& text, int32_t token) const;
  // Appends it, and returns the logits of the next. Tokens may have been dropped from the text's end.
  std::vector<float> feed(Text& text, int32_t token);

  SpeechTokens tokens;
  Tokenizer tokenizer;

 private:
  std::unique_ptr<Network> encoder_, decoder_;
  ThreadPool& threads_;
  int64_t frames_;
  LogMel mel_;
  Shape pasts_;  // by the decoder's size: how many earlier tokens it takes
};

}  // namespace hexcast
