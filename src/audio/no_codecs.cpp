// For a static hexcast-run: Debian has no static libsndfile.
#include "audio/audio_file.h"
#include "base/error.h"

namespace hexcast {

// NOLINTNEXTLINE(performance-unnecessary-value-param): the other definition keeps it
std::unique_ptr<Recording> decode_audio(AudioBytes source) {
  throw Error("this hexcast-run has no decoder for " + source.name,
              "use hexcast transcribe with --ssh or -s, which decodes it first; or give a .npy file of float32 samples "
              "at 16 kHz");
}

}  // namespace hexcast
