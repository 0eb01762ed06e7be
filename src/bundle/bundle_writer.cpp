#include "bundle/bundle_writer.h"

#include <fmt/format.h>

#include <algorithm>
#include <optional>

#include "base/error.h"
#include "bundle/bundle.h"
#include "bundle/layout.h"
#include "bundle/stage.h"

namespace hexcast {
namespace {

bool can_exchange(const fs::path& fresh, const fs::path& place) {
  try {
    exchange_folders(fresh, place);
    return true;
  } catch (const fs::filesystem_error&) {
    return false;
  }
}

// Links are followed, so that a link to a bundle stays one.
fs::path resolve(const fs::path& destination) {
  if (destination.empty()) throw Error("the bundle's path is empty", "name the bundle with -o");
  fs::path path = fs::weakly_canonical(fs::absolute(destination));
  if (!path.has_filename()) path = path.parent_path();
  // Replacing it would leave the user's shell in a deleted folder.
  if (lies_in(fs::current_path(), path)) {
    throw Error(fmt::format("{} is or holds the current folder, which a bundle cannot replace", path.string()),
                "give -o a name of its own, such as model.hexcast, or run from outside that folder");
  }
  return path;
}

// Tells a bundle's own files from those that a user put into it.
class OwnFiles {
 public:
  explicit OwnFiles(const fs::path& folder) {
    const fs::path path = folder / bundle_file::kManifest;
    try {
      if (fs::is_regular_file(path)) text_ = read_file(path);
      manifest_ = parse_manifest(text_, path);
    } catch (const Error&) {
      manifest_.reset();
    }
  }

  // Without a sound manifest, the layout and the remains of the text have to do.
  [[nodiscard]] bool contain(const fs::path& name) const {
    if (manifest_) return name == bundle_file::kManifest || manifest_->files.contains(name.generic_string());
    return std::ranges::count(bundle_file::kKnown, name.generic_string()) != 0 ||
           (name.parent_path().parent_path() == "htp" && name.extension() == ".bin") ||
           text_.find(fmt::format("\"{}\": {{", name.generic_string())) != std::string::npos;
  }

 private:
  std::string text_;
  std::optional<ManifestFile> manifest_;
};

void check_replaceable(const fs::path& destination) {
  refuse_inside_bundle(destination);
  const fs::file_status status = fs::symlink_status(destination);
  if (!fs::exists(status)) return;
  if (!fs::is_directory(status) || !(fs::is_empty(destination) || Bundle::is_bundle(destination))) {
    throw Error(fmt::format("{} exists and is not a bundle", destination.string()),
                "choose another place with -o, or move it away");
  }
  check_writable(destination);
  if (is_mount_point(destination)) {
    throw Error(fmt::format("{} is a mount point, which a bundle cannot replace", destination.string()),
                "give -o a folder inside it");
  }

  const OwnFiles own(destination);
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(destination)) {
    const fs::path name = entry.path().lexically_relative(destination);
    if (fs::is_directory(entry.symlink_status()) || own.contain(name)) continue;
    throw Error(fmt::format("replacing {} would lose {}, which is not part of that bundle", destination.string(),
                            name.string()),
                "move that file out of it, or choose another place with -o");
  }
}

// A file that is new gets the mode of the earlier manifest, and a folder that of the earlier bundle.
void keep_permissions(const fs::path& earlier, const fs::path& fresh) {
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(fresh)) {
    const fs::path same = earlier / entry.path().lexically_relative(fresh);
    const fs::path like = fs::exists(same) ? same : entry.is_directory() ? earlier : earlier / bundle_file::kManifest;
    if (fs::exists(like)) copy_permissions(like, entry.path());
  }
  copy_permissions(earlier, fresh);
}

}  // namespace

BundleWriter::BundleWriter(const fs::path& destination) {
  try {
    destination_ = resolve(destination);
    check_replaceable(destination_);
    stage_ = stage_beside(destination_);
    folder_ = stage_ / "bundle";
    lock_ = lock_stage(destination_, "compile");
    mend_exchange(folder_, destination_);
    prepare_stage();
  } catch (const fs::filesystem_error& error) {
    remove_stage();
    throw cannot_write(destination, error.code());
  } catch (...) {
    remove_stage();
    throw;
  }
}

BundleWriter::~BundleWriter() { remove_stage(); }

void BundleWriter::start_afresh() {
  keep_stage_ = false;
  for (const fs::path& part : {journal(), folder_, scratch()}) fs::remove_all(part);
  for (const fs::path& part : {folder_, scratch()}) fs::create_directory(part);
}

void BundleWriter::prepare_stage() {
  const auto is_folder = [](const fs::path& path) { return fs::is_directory(fs::symlink_status(path)); };
  keep_stage_ = is_folder(journal()) && is_folder(folder_) && !fs::is_symlink(scratch());
  if (!keep_stage_) start_afresh();
  // Tried now on two empty folders, so that a file system without it does not fail a finished compile.
  for (const char* name : {"left", "right"}) fs::create_directories(scratch() / name);
  const bool replaces = can_exchange(scratch() / "left", scratch() / "right");
  for (const char* name : {"left", "right"}) fs::remove(scratch() / name);
  if (Bundle::is_bundle(destination_) && !replaces) {
    throw Error(fmt::format("the file system of {} cannot replace a folder in one step", destination_.string()),
                "delete the earlier bundle first, or choose another place with -o");
  }
}

// The lock goes last: from then on the stage may be another writer's.
void BundleWriter::remove_stage() noexcept {
  if (!lock_.is_held() || keep_stage_) return;
  std::error_code ignored;
  for (const fs::path& part : {journal(), folder_, scratch(), stage_ / kStageLock}) fs::remove_all(part, ignored);
  lock_ = FileLock();
  fs::remove(stage_, ignored);
}

void BundleWriter::commit(const Manifest& manifest, const TextAssets& text) {
  if (!lock_.is_held()) throw internal_error("a bundle was committed twice");
  try {
    fs::remove_all(scratch());
    if (!text.tokenizer_json.empty()) write_file(folder_ / bundle_file::kTokenizer, text.tokenizer_json);
    if (!text.chat_template.empty()) write_file(folder_ / bundle_file::kChatTemplate, text.chat_template);

    const fs::path manifest_path = folder_ / bundle_file::kManifest;
    fs::remove(manifest_path);
    ManifestFile contents{kBundleFormat, manifest, text.special_tokens, text.stop_tokens, text.sampling};
    for (const fs::directory_entry& entry : fs::recursive_directory_iterator(folder_)) {
      if (!entry.is_directory())
        contents.files[entry.path().lexically_relative(folder_).generic_string()] = measure_file(entry.path());
      sync_to_disk(entry.path());
    }
    write_file(manifest_path, format_manifest(contents));
    sync_to_disk(manifest_path);
    sync_to_disk(folder_);
    try {
      const Bundle opens(folder_);
    } catch (const Error& error) {
      throw internal_error("the new bundle would not open: " + error.cause());
    }

    check_replaceable(destination_);  // again, for a compile takes minutes
    if (fs::exists(destination_)) keep_permissions(destination_, folder_);
    if (!Bundle::is_bundle(destination_)) {
      fs::rename(folder_, destination_);
    } else {
      exchange_folders(folder_, destination_);
    }
    sync_to_disk(destination_.parent_path());
  } catch (const fs::filesystem_error& error) {
    throw cannot_write(destination_, error.code());
  }
  keep_stage_ = false;
  remove_stage();
}

}  // namespace hexcast
