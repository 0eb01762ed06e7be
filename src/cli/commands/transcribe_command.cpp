#include "audio/audio_file.h"
#include "base/json.h"
#include "cli/commands.h"
#include "cli/terminal.h"

namespace hexcast::cli {

void check_model_and_audio(const TranscribeOptions& options) {
  if (options.bundle.empty() || options.audio.empty())
    throw UsageError("MODEL and AUDIO are required", "see hexcast transcribe --help");
}

void transcribe_command(const TranscribeOptions& options, const Environment& environment) {
  check_model_and_audio(options);
  std::unique_ptr<Recording> recording = open_recording(options.audio);
  const double seconds = static_cast<double>(recording->length()) / Recording::kRate;
  SpeechModel model = SpeechModel::open(open_or_compile(options.bundle, options.model, environment, true),
                                        options.model, environment.threads, environment.reporter);
  Transcription transcription(model, std::move(recording), options.speech);
  const Transcript& transcript = transcription.transcript();
  if (!environment.json) print(heading_of(options.format));
  {
    Progress progress(environment.reporter, "Transcribing", seconds);
    size_t printed = 0;
    for (bool goes_on = true; goes_on;) {
      const double before = transcript.seconds;
      goes_on = transcription.step();
      progress.advance(transcript.seconds - before);
      for (; !environment.json && printed < transcript.segments.size(); ++printed) {
        environment.reporter.make_way();
        print(format_segment(transcript.segments[printed], printed, options.format));
      }
    }
  }
  if (transcript.segments.empty()) environment.reporter.notice("no speech was heard");
  if (!environment.json) return;
  OrderedJson result = transcript_json(transcript);
  result.update({{"device", name_of(model.encoder().device)}, {"emulated", model.encoder().emulated}});
  if (const uint64_t cycles = model.encoder().usage.cycles + model.decoder().usage.cycles; cycles > 0)
    result["estimated_cycles"] = cycles;
  print_json(result);
}

}  // namespace hexcast::cli
