#include "runtime/speech/transcription.h"

#include <algorithm>
#include <utility>

#include "runtime/speech/subtitles.h"

namespace hexcast {
namespace {

constexpr size_t kSamplesOfTimestamp = 2 * LogMel::kHop;

}  // namespace

std::string Transcript::text() const {
  std::string joined;
  for (const Segment& segment : segments) joined += segment.text;
  return without_margins(joined);
}

Transcription::Transcription(SpeechModel& model, std::unique_ptr<Recording> recording, SpeechOptions options)
    : model_(model),
      recording_(std::move(recording)),
      options_(checked(std::move(options), model)),
      detects_language_(options_.language.empty()),
      transcript_{options_.language} {}

void Transcription::move_on(size_t samples) {
  samples_.erase(samples_.begin(), samples_.begin() + static_cast<ptrdiff_t>(samples));
  passed_ += static_cast<int64_t>(samples);
  transcript_.seconds = static_cast<double>(passed_) / Recording::kRate;
}

// Whisper makes words up for silence and for steady noise, and its own test misses many of those.
void Transcription::open_window() {
  if (recording_ && samples_.size() <= model_.window() &&
      !recording_->read(model_.window() + 1 - samples_.size(), samples_))
    recording_.reset();
  const Tensor spectrogram = model_.spectrogram(std::span(samples_).first(window_samples()));
  const auto frames = static_cast<int64_t>(window_samples()) / LogMel::kHop;
  // No word is this short. Whisper would still write one for what is left after the last segment.
  constexpr int64_t kLeastFrames = 10;
  if (frames < kLeastFrames || is_steady(spectrogram, frames)) return move_on(window_samples());
  if (detects_language_) options_.language.clear();
  window_.emplace(model_, options_, model_.hear(spectrogram));
}

void Transcription::close_window() {
  const WindowDecoder::Result& result = window_->result();
  const Tokens& tokens = result.tokens;
  const int32_t zero = model_.tokens.first_timestamp();
  const auto place_of = [&](int32_t timestamp) {
    return std::min((timestamp - zero) * kSamplesOfTimestamp, window_samples());
  };
  const auto add = [&](size_t first, size_t end, size_t until) {
    Segment segment{transcript_.seconds + static_cast<double>(place_of(tokens[first])) / Recording::kRate,
                    transcript_.seconds + static_cast<double>(until) / Recording::kRate, "", passed_ / LogMel::kHop,
                    result};
    segment.source.tokens.assign(&tokens[first], tokens.data() + end);
    segment.text = spoken_text(segment.source.tokens, model_);
    if (without_margins(segment.text).empty() || segment.end <= segment.start) return;
    transcript_.segments.push_back(std::move(segment));
    transcript_.language = options_.language;
    detects_language_ = false;
  };
  size_t first = 0;
  for (size_t end = 1; end < tokens.size(); ++end) {
    if (tokens[end - 1] >= zero && tokens[end] >= zero) add(std::exchange(first, end), end, place_of(tokens[end - 1]));
  }
  // A lone timestamp at the end says that no more speech follows. Text without one was cut off, and is heard again.
  const bool is_closed = tokens.size() > first + 1 && tokens.back() >= zero;
  const size_t settled = first > 0 && !is_closed ? place_of(tokens[first - 1]) : 0;
  if (first < tokens.size() && settled == 0)
    add(first, tokens.size(), is_closed ? place_of(tokens.back()) : window_samples());
  move_on(settled > 0 ? settled : window_samples());
  window_.reset();
}

bool Transcription::step() {
  if (!window_) {
    open_window();
  } else if (!window_->step()) {
    close_window();
  }
  return recording_ || !samples_.empty();
}

}  // namespace hexcast
