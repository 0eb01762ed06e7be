#include "compile/journal.h"

#include <fmt/format.h>
#include <xxhash.h>

#include "base/error.h"
#include "base/json.h"
#include "base/process.h"

namespace hexcast {
namespace {

std::string hash_of(std::string_view text) { return fmt::format("{:016x}", XXH3_64bits(text.data(), text.size())); }

}  // namespace

Journal::Journal(BundleWriter& writer, std::string_view job, Reporter& reporter)
    : folder_(writer.journal()), reporter_(reporter) {
  const std::string key = hash_of(measure_file(executable_path()).xxh3 + std::string(job));
  const fs::path key_file = folder_ / "job";
  if (fs::is_regular_file(key_file) && read_file(key_file) == key) return;
  is_resumed_ = false;
  writer.start_afresh();
  fs::create_directory(folder_);
  write_file(key_file, key);
}

fs::path Journal::entry(const std::string& stage) const { return folder_ / hash_of(stage); }

// Nothing is synced. Whatever a power cut tears, entry or file, fails its checksum, and the stage runs again.
std::optional<Json> Journal::recall(const std::string& stage) {
  if (!fs::is_regular_file(entry(stage))) return std::nullopt;
  const std::string text = read_file(entry(stage));
  const size_t body = text.find('\n') + 1;
  if (!text.starts_with(hash_of(text.substr(body)))) return std::nullopt;
  const Json fields = Json::parse(text.substr(body));
  for (const auto& [name, checksum] : fields.at("files").items()) {
    const fs::path file = (folder_ / name).lexically_normal();
    if (!fs::is_regular_file(file) || checksum != measure_file(file).xxh3) return std::nullopt;
  }
  const std::scoped_lock lock(mutex_);
  if (is_resumed_ && !std::exchange(announced_, true))
    reporter_.notice("resuming from the finished stages of an earlier compile");
  work_ = std::max(work_, std::chrono::duration<double>(fields.at("work").get<double>()));
  empty_ = false;
  return fields.at("result");
}

void Journal::record(const std::string& stage, const Json& result, const Files& files) {
  Json checksums = Json::object();
  for (const fs::path& file : files) checksums[file.lexically_relative(folder_).string()] = measure_file(file).xxh3;
  const std::scoped_lock lock(mutex_);
  const auto now = std::chrono::steady_clock::now();
  work_ += now - std::exchange(last_finished_, now);
  const std::string body = Json{{"result", result}, {"files", checksums}, {"work", work_.count()}}.dump();
  write_file(entry(stage), fmt::format("{}\n{}", hash_of(body), body));
  empty_ = false;
}

Json Journal::once(const std::string& stage, const Files& files, const std::function<Json()>& run) {
  if (std::optional<Json> result = recall(stage)) return std::move(*result);
  Json result = run();
  record(stage, result, files);
  return result;
}

}  // namespace hexcast
