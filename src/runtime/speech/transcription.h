#pragma once

#include "runtime/speech/recording.h"
#include "runtime/speech/window_decoder.h"

namespace hexcast {

struct Segment {
  double start = 0;  // in seconds
  double end = 0;
  std::string text;              // as the model wrote it, often after a space
  int64_t seek = 0;              // the spectrogram's frame at which its window starts
  WindowDecoder::Result source;  // its window's figures, and its own tokens
};

struct Transcript {
  std::string language;  // empty if none was given and nothing was said
  double seconds = 0;
  std::vector<Segment> segments;

  [[nodiscard]] std::string text() const;
};

// Goes through a recording, a call of the model at a time, and holds only one window of it. Each window starts where
// the last one's last whole segment ended.
class Transcription {
 public:
  // `model` must outlive it.
  Transcription(SpeechModel& model, std::unique_ptr<Recording> recording, SpeechOptions options);
  Transcription(const Transcription&) = delete;
  Transcription& operator=(const Transcription&) = delete;

  // Returns whether more is left to do.
  bool step();
  // So far.
  [[nodiscard]] const Transcript& transcript() const { return transcript_; }

 private:
  void open_window();
  void close_window();
  void move_on(size_t samples);
  [[nodiscard]] size_t window_samples() const { return std::min(samples_.size(), model_.window()); }

  SpeechModel& model_;
  std::unique_ptr<Recording> recording_;  // null once all of it is read
  SpeechOptions options_;
  bool detects_language_;
  std::vector<float> samples_;  // from the window's start
  int64_t passed_ = 0;          // samples before that
  std::optional<WindowDecoder> window_;
  Transcript transcript_;
};

}  // namespace hexcast
