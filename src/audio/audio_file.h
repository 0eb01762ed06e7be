#pragma once

#include "base/files.h"
#include "runtime/speech/recording.h"

namespace hexcast {

// WAV, FLAC, Ogg or MP3 at any rate, with its channels mixed; or what open_samples takes. A file that is empty, cut off
// or too long is an Error that names it.
std::unique_ptr<Recording> open_recording(const fs::path& file);
std::unique_ptr<Recording> open_recording(const std::string& name, std::string bytes);

// For those two.
struct AudioBytes {
  std::string name;
  std::span<const std::byte> bytes;
  std::shared_ptr<const void> owner;
  const MappedFile* file = nullptr;  // if they are its, and can be released once they are read
};
std::unique_ptr<Recording> decode_audio(AudioBytes source);

}  // namespace hexcast
