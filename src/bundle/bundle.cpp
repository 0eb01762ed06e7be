#include "bundle/bundle.h"

#include <fmt/format.h>
#include <xxhash.h>

#include <algorithm>
#include <fstream>
#include <map>
#include <mutex>
#include <optional>
#include <set>

#include "base/file_system.h"
#include "bundle/field.h"
#include "bundle/graph_file.h"
#include "bundle/layout.h"

namespace hexcast {
namespace {

// Reads only the start, so that it knows a file that is cut off or garbled further on.
bool opens_with_type(const fs::path& file, std::string_view type) {
  std::error_code unreadable;
  if (!fs::is_regular_file(file, unreadable)) return false;
  std::string start(64, ' ');
  std::ifstream(file, std::ios::binary).read(start.data(), std::ssize(start));
  start.erase(0, start.find('{'));
  std::erase_if(start, [](unsigned char c) { return c <= ' '; });
  return start.starts_with(fmt::format(R"({{"type":"{}")", type));
}

void check_present(const fs::path& folder, const std::string& name, uint64_t bytes) {
  const fs::path file = folder / name;
  std::error_code error;
  const uint64_t size = fs::file_size(file, error);
  if (error == std::errc::no_such_file_or_directory) throw damaged(folder, name + " is missing");
  if (error) throw damaged(file, error.message());
  if (const fs::path way = fs::relative(file, folder); way.empty() || *way.begin() == "..") {
    throw Error(fmt::format("{} is a link that leaves the bundle", file.string()),
                "copy the bundle with its links resolved, as cp -rL does");
  }
  if (size != bytes) throw damaged(file, fmt::format("it has {} bytes, not {}", size, bytes));
}

}  // namespace

struct Bundle::State {
  ManifestFile contents;
  std::recursive_mutex mutex;
  std::set<std::string, std::less<>> checked;
  std::optional<WatchedFile> manifest_file;
  std::map<std::string, WatchedFile, std::less<>> watched;
  std::map<size_t, std::vector<Graph>> graphs;  // by component
};

bool Bundle::is_bundle(const fs::path& folder) {
  return !folder.empty() && (opens_with_type(folder / bundle_file::kManifest, bundle_file::kManifestType) ||
                             opens_with_type(folder / bundle_file::kGraph, bundle_file::kGraphType));
}

Bundle::Bundle(fs::path folder) : folder_(std::move(folder)), state_(std::make_shared<State>()) {
  const fs::path manifest_path = folder_ / bundle_file::kManifest;
  std::error_code error;
  if (!is_bundle(folder_)) {
    const std::string remedy = "give a folder that hexcast compile wrote";
    const fs::directory_iterator listing(folder_, error);
    if (error) throw Error(fmt::format("cannot open the bundle {}: {}", folder_.string(), error.message()), remedy);
    throw Error(fmt::format("{} is not a bundle: it has no {} of hexcast's", folder_.string(), bundle_file::kManifest),
                remedy);
  }
  if (!fs::is_regular_file(manifest_path, error)) {
    throw damaged(folder_, fmt::format("{} is missing", bundle_file::kManifest));
  }
  state_->manifest_file.emplace(manifest_path);
  state_->contents = parse_manifest(read_file(manifest_path), manifest_path);
  for (const auto& [name, record] : state_->contents.files) check_present(folder_, name, record.bytes);
}

const Manifest& Bundle::manifest() const { return state_->contents.manifest; }

const ManifestFile& Bundle::contents() const { return state_->contents; }

fs::path Bundle::component_folder() const { return component_ == 0 ? folder_ : folder_ / component().name; }

std::string Bundle::digest() const {
  std::string hashes;
  for (const auto& [name, record] : contents().files) hashes += name + record.xxh3;
  return fmt::format("{:016x}", XXH3_64bits(hashes.data(), hashes.size()));
}

Bundle Bundle::open_component(size_t index) const {
  if (index >= manifest().components.size()) throw internal_error("the bundle has no such component");
  Bundle other = *this;
  other.component_ = index;
  return other;
}

std::string Bundle::path_of(std::string_view name) const {
  return (manifest().folder_of(component_) / name).generic_string();
}

void Bundle::require_decoder() const {
  if (component().is_decoder()) return;
  if (manifest().hears()) {
    throw Error(fmt::format("{} is a speech model, which takes recordings and not text", manifest().name),
                "use it with hexcast transcribe or serve");
  }
  throw Error(fmt::format("{} holds an ONNX model, which takes tensors and not text", folder_.string()),
              "give it to hexcast run with --input NAME=FILE.npy");
}

void Bundle::require_cpu_weights(std::string_view what) const {
  if (has_cpu_weights()) return;
  throw Error(fmt::format("{} needs the CPU's weights, and {} was deployed with --npu-only", what, folder_.string()),
              "use the whole bundle, or deploy it again without --npu-only");
}

const std::vector<Graph>& Bundle::sizes() const {
  const std::lock_guard lock(state_->mutex);
  if (!state_->graphs.contains(component_)) {
    watch_graph_files();
    const Weights held = has_cpu_weights() ? Weights::All : Weights::Hosts;
    std::vector<Graph> graphs = read_graphs(component_folder(), component().kind, held);
    check_in_place();
    state_->graphs[component_] = std::move(graphs);
  }
  return state_->graphs[component_];
}

const Graph& Bundle::graph() const {
  require_decoder();
  return sizes().front();
}

TextAssets Bundle::text() const {
  require_decoder();
  return {.tokenizer_json = read_file(file(bundle_file::kTokenizer)),
          .chat_template = has(bundle_file::kChatTemplate) ? read_file(file(bundle_file::kChatTemplate)) : "",
          .special_tokens = state_->contents.special_tokens,
          .stop_tokens = state_->contents.stop_tokens,
          .sampling = state_->contents.sampling};
}

std::vector<std::string> Bundle::names() const {
  std::vector<std::string> all;
  for (const auto& [name, record] : state_->contents.files) all.push_back(name);
  return all;
}

bool Bundle::has(std::string_view name) const { return state_->contents.files.contains(path_of(name)); }

uint64_t Bundle::size_of(std::string_view name) const { return record_of(path_of(name)).bytes; }

fs::path Bundle::file(std::string_view name) const {
  check(path_of(name));
  return component_folder() / name;
}

fs::path Bundle::watched_file(std::string_view name) const {
  const std::lock_guard lock(state_->mutex);
  check_in_place();
  state_->watched.try_emplace(path_of(name), component_folder() / name);
  return file(name);
}

void Bundle::watch_graph_files() const {
  for (const std::string_view name : {bundle_file::kGraph, bundle_file::kRanges, bundle_file::kWeights}) {
    static_cast<void>(watched_file(name));
  }
}

void Bundle::check_unchanged() const {
  const std::lock_guard lock(state_->mutex);
  for (const auto& [name, file] : state_->watched) {
    if (!file.has_changed()) continue;
    throw BundleChanged(fmt::format("the files of {} were overwritten while it was open", folder_.string()),
                        "start again; replace a bundle that is in use only with hexcast compile -o, or by renaming");
  }
}

void Bundle::check_in_place() const {
  if (state_->manifest_file->is_in_place() && !state_->manifest_file->has_changed()) return;
  throw BundleChanged(fmt::format("{} was replaced or removed while it was open", folder_.string()), "start again");
}

void Bundle::check_all() const {
  for (const auto& [name, record] : state_->contents.files) check(name);
}

const FileRecord& Bundle::record_of(std::string_view name) const {
  const auto found = state_->contents.files.find(name);
  if (found == state_->contents.files.end()) throw damaged(folder_, fmt::format("its manifest lists no {}", name));
  return found->second;
}

void Bundle::check(std::string_view name) const {
  const FileRecord& record = record_of(name);
  const std::lock_guard lock(state_->mutex);
  check_in_place();
  if (state_->checked.contains(name)) return;
  if (measure_file(folder_ / name) != record) throw damaged(folder_ / name, "its checksum is not the manifest's");
  state_->checked.emplace(name);
}

}  // namespace hexcast
