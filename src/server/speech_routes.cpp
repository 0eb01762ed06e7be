#include "server/speech_routes.h"

#include "audio/audio_file.h"
#include "base/json.h"
#include "runtime/speech/subtitles.h"
#include "server/request/messages.h"

namespace hexcast::server {
namespace {

// A form has only texts.
float read_temperature(const RequestField& field) {
  if (!field.is_text()) return field.number_or(0, 1, 0);
  const Json value = Json::parse(field.text().starts_with('.') ? "0" + field.text() : field.text(), nullptr, false);
  if (value.is_number() && value >= 0 && value <= 1) return value.get<float>();
  throw field.refusal("is no number from 0 to 1", "give one, or leave it out");
}

// In JSON it is base64, bare or as a data URL.
std::string bytes_of_file(const RequestField& file) {
  if (file && file.json().is_binary()) return {file.json().get_binary().begin(), file.json().get_binary().end()};
  std::optional<std::string> bytes;
  if (file.is_text())
    bytes = read_data_url(file.text().starts_with("data:") ? file.text() : "data:;base64," + file.text());
  if (!bytes) throw file.mismatch("a recording: a form's file, or base64 in JSON");
  return std::move(*bytes);
}

// Blames the file for what only its decoding shows.
class UploadedRecording final : public Recording {
 public:
  UploadedRecording(const RequestField& file, std::string bytes)
      : recording_(file.blame([&] { return open_recording("the file", std::move(bytes)); })) {}

  [[nodiscard]] int64_t length() const override { return recording_->length(); }

  bool read(size_t count, std::vector<float>& samples) override {
    try {
      return recording_->read(count, samples);
    } catch (const Error& error) {
      throw ApiError(ApiError::kBadRequest, error.cause(), error.remedy(), "invalid_value", "file");
    }
  }

 private:
  std::unique_ptr<Recording> recording_;
};

std::string response_text(const Transcript& transcript, const std::string& format, bool translates) {
  if (format == "text") return transcript.text() + "\n";
  if (format == "json") return to_text({{"text", transcript.text()}});
  if (format == "verbose_json") {
    OrderedJson all = transcript_json(transcript);
    all["task"] = translates ? "translate" : "transcribe";
    return to_text(all);
  }
  const TranscriptFormat kind = format == "srt" ? TranscriptFormat::Srt : TranscriptFormat::Vtt;
  std::string text(heading_of(kind));
  for (size_t i = 0; i < transcript.segments.size(); ++i) text += format_segment(transcript.segments[i], i, kind);
  return text;
}

}  // namespace

std::shared_ptr<Outbox> start_transcription(const RequestField& form, bool translates, SpeechModel& model,
                                            Engine& engine, MemoryBudget& budget) {
  form.allow_only(
      {"file", "model", "language", "prompt", "response_format", "temperature", "timestamp_granularities", "stream"});
  const std::string format =
      form["response_format"] ? form["response_format"].one_of({"json", "text", "srt", "vtt", "verbose_json"}) : "json";
  if (const RequestField kinds = form["timestamp_granularities"]) {
    for (const RequestField& kind : kinds.some_items(0, 2)) static_cast<void>(kind.one_of({"segment"}));
  }
  const bool streams =
      form["stream"].is_text() ? form["stream"].one_of({"true", "false"}) == "true" : form["stream"].flag(false);
  SpeechOptions options{.language = form["language"] ? form["language"].text() : "",
                        .translates = translates,
                        .temperature = read_temperature(form["temperature"])};
  form["language"].blame([&] { return checked(options, model); });
  if (form["prompt"]) options.prompt = form["prompt"].text();
  options = form["prompt"].blame([&] { return checked(options, model); });
  std::string bytes = bytes_of_file(form["file"]);
  auto outbox = std::make_shared<Outbox>(streams, budget, bytes.size());
  if (!streams && !format.ends_with("json")) outbox->type = "text/plain; charset=utf-8";
  const auto work = std::make_shared<Transcription>(
      model, std::make_unique<UploadedRecording>(form["file"], std::move(bytes)), options);
  // A whole window is done at a time, so that only one request holds what the encoder has heard.
  engine.submit([=, &engine, sent = size_t{0}]() mutable {
    try {
      const Transcript& transcript = work->transcript();
      bool goes_on = true;
      for (const double start = transcript.seconds; goes_on && transcript.seconds == start;) {
        if (!outbox->is_wanted()) return false;
        goes_on = work->step();
      }
      if (streams) {
        const std::string text = transcript.text();
        if (text.size() > sent)
          outbox->post({event(to_text({{"type", "transcript.text.delta"}, {"delta", text.substr(sent)}}))});
        sent = text.size();
        if (!goes_on) outbox->post({event(to_text({{"type", "transcript.text.done"}, {"text", text}})), true});
      } else if (!goes_on) {
        outbox->post({response_text(transcript, format, translates), true});
      }
      engine.note_call(false);
    } catch (const ApiError&) {
      outbox->post({{}, true, std::current_exception()});
    } catch (...) {
      engine.note_call(true);
      outbox->post({{}, true, std::current_exception()});
    }
    return outbox->is_wanted();
  });
  return outbox;
}

}  // namespace hexcast::server
