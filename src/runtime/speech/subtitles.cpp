#include "runtime/speech/subtitles.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "base/json.h"
#include "text/utf8.h"

namespace hexcast {
namespace {

std::string clock_time(double seconds, char point) {
  const int64_t milliseconds = std::llround(1000 * seconds), whole = milliseconds / 1000;
  return fmt::format("{:02}:{:02}:{:02}{}{:03}", whole / 3600, whole / 60 % 60, whole % 60, point, milliseconds % 1000);
}

}  // namespace

std::string without_margins(std::string_view text) {
  constexpr std::string_view kSpaces = " \t\r\n";
  text.remove_prefix(std::min(text.find_first_not_of(kSpaces), text.size()));
  return std::string(text.substr(0, text.find_last_not_of(kSpaces) + 1));
}

std::string_view heading_of(TranscriptFormat format) { return format == TranscriptFormat::Vtt ? "WEBVTT\n\n" : ""; }

// What was said must not end a cue, start one, or be read as markup.
std::string format_segment(const Segment& segment, size_t index, TranscriptFormat format) {
  std::string line = without_margins(segment.text);
  std::ranges::replace_if(line, [](char letter) { return letter == '\n' || letter == '\r'; }, ' ');
  if (format == TranscriptFormat::Text) return line + "\n";
  if (format == TranscriptFormat::Srt) {
    while (line.find("-->") != std::string::npos) line = text::replace_all(line, "-->", "->");
    return fmt::format("{}\n{} --> {}\n{}\n\n", index + 1, clock_time(segment.start, ','), clock_time(segment.end, ','),
                       line);
  }
  line = text::replace_all(text::replace_all(text::replace_all(line, "&", "&amp;"), "<", "&lt;"), ">", "&gt;");
  return fmt::format("{} --> {}\n{}\n\n", clock_time(segment.start, '.'), clock_time(segment.end, '.'), line);
}

OrderedJson transcript_json(const Transcript& transcript) {
  const auto rounded = [](double number) { return std::round(1000 * number) / 1000; };
  OrderedJson segments = OrderedJson::array();
  for (const auto& [start, end, text, seek, source] : transcript.segments) {
    segments.push_back({{"id", segments.size()},
                        {"seek", seek},
                        {"start", rounded(start)},
                        {"end", rounded(end)},
                        {"text", text},
                        {"tokens", source.tokens},
                        {"temperature", rounded(source.temperature)},
                        {"avg_logprob", rounded(source.mean_logprob)},
                        {"compression_ratio", rounded(source.compression)},
                        {"no_speech_prob", rounded(source.no_speech)}});
  }
  return {{"text", transcript.text()},
          {"language", transcript.language},
          {"duration", rounded(transcript.seconds)},
          {"segments", std::move(segments)}};
}

}  // namespace hexcast
