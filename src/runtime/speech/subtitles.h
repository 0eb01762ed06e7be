#pragma once

#include "base/json_fwd.h"
#include "runtime/speech/transcription.h"

namespace hexcast {

enum class TranscriptFormat : uint8_t { Text, Srt, Vtt };

// What comes before the first segment.
std::string_view heading_of(TranscriptFormat format);
// A line of text, or a cue. `index` counts from 0.
std::string format_segment(const Segment& segment, size_t index, TranscriptFormat format);
// With the fields of OpenAI's verbose_json.
OrderedJson transcript_json(const Transcript& transcript);

std::string without_margins(std::string_view text);

}  // namespace hexcast
