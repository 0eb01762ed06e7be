#include "audio/audio_file.h"

#include "base/error.h"

namespace hexcast {
namespace {

std::unique_ptr<Recording> open_bytes(AudioBytes source) {
  if (source.bytes.empty()) throw Error(source.name + " is empty", "give a recording");
  const std::string_view start(reinterpret_cast<const char*>(source.bytes.data()), source.bytes.size());
  if (start.starts_with("\x93NUMPY")) return open_samples(source.name, source.bytes, source.owner);
  return decode_audio(std::move(source));
}

}  // namespace

std::unique_ptr<Recording> open_recording(const fs::path& file) {
  const auto mapped = std::make_shared<const MappedFile>(file);
  return open_bytes(
      {is_standard_input(file) ? "the standard input" : file.string(), mapped->bytes(), mapped, mapped.get()});
}

std::unique_ptr<Recording> open_recording(const std::string& name, std::string bytes) {
  const auto held = std::make_shared<const std::string>(std::move(bytes));
  return open_bytes({name, std::as_bytes(std::span(*held)), held});
}

}  // namespace hexcast
