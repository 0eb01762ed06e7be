#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "base/file_system.h"
#include "base/json.h"
#include "cli/host/bundle_cache.h"
#include "cli/program.h"
#include "cli/terminal.h"
#include "deploy/link.h"
#include "hub/hub_name.h"
#include "text/utf8.h"

namespace hexcast::cli {
namespace {

bool is_real_folder(const fs::path& path) { return fs::is_directory(fs::symlink_status(path)); }

// Only what hexcast has put in a model's folder, and no link.
struct CachedModel {
  explicit CachedModel(fs::path own)
      : folder(std::move(own)), name(text::replace_all(folder.filename().string(), "--", "/")) {
    if (fs::is_regular_file(folder / kCacheSource)) name = read_file(folder / kCacheSource);
    for (const fs::path& path : fs::directory_iterator(folder)) {
      const std::string file = path.filename().string();
      if (!is_real_folder(path) ||
          !(file.ends_with(".hexcast.partial") || (file.ends_with(".hexcast") && Bundle::is_bundle(path))))
        continue;
      bundles.push_back(path);
      for (const fs::directory_entry& entry : fs::recursive_directory_iterator(path))
        bytes += fs::is_regular_file(entry.symlink_status()) ? entry.file_size() : 0;
    }
  }

  [[nodiscard]] std::set<std::string> socs() const {
    std::set<std::string> all;
    for (const fs::path& bundle : bundles) {
      std::error_code has_none;
      for (const fs::path& chip : fs::directory_iterator(bundle / "htp", has_none))
        all.insert(chip.filename().string());
    }
    return all;
  }

  fs::path folder;
  std::string name;
  std::vector<fs::path> bundles;  // and unfinished ones
  uint64_t bytes = 0;
};

std::vector<CachedModel> cached_models() {
  std::vector<CachedModel> models;
  std::error_code is_empty;
  for (const fs::path& folder : fs::directory_iterator(bundle_cache_root(), is_empty)) {
    if (is_real_folder(folder)) models.emplace_back(folder);
  }
  std::erase_if(models, [](const CachedModel& model) { return model.bundles.empty(); });
  std::ranges::sort(models, {}, &CachedModel::name);
  return models;
}

void remove_model(const CachedModel& model) {
  {
    FileLock lock(model.folder / kCacheLock);
    if (!lock.try_take())
      throw Error(fmt::format("another hexcast is compiling {}", model.name), "wait for it, or stop it");
    for (const fs::path& bundle : model.bundles) fs::remove_all(bundle);
    fs::remove(model.folder / kCacheSource);
  }
  std::error_code holds_more;
  fs::remove(model.folder / kCacheLock, holds_more);
  fs::remove(model.folder, holds_more);
}

}  // namespace

void pull_command(const PullOptions& options, const Environment& environment) {
  ModelOptions device = options.device;
  if (device.device == Device::Auto && !device.soc.empty()) device.device = Device::Htp;
  const fs::path bundle = open_or_compile(options.model, device, environment, std::nullopt).folder();
  if (environment.json) return print_json({{"name", cached_name_of(options.model)}, {"bundle", bundle.string()}});
  print(bundle.string() + "\n");
}

void list_command(bool only_names, const Environment& environment) {
  const std::vector<CachedModel> models = cached_models();
  OrderedJson listed = OrderedJson::array();
  size_t width = 4;
  for (const CachedModel& model : models) {
    listed.push_back(
        {{"name", model.name}, {"bytes", model.bytes}, {"socs", model.socs()}, {"folder", model.folder.string()}});
    width = std::max(width, model.name.size());
  }
  if (environment.json) return print_json({{"models", listed}});
  if (!only_names) print(fmt::format("{:<{}}  {:>10}  Chips\n", "Name", width, "Size"));
  for (const CachedModel& model : models) {
    const std::set<std::string> socs = model.socs();
    print(only_names ? model.name + "\n"
                     : fmt::format("{:<{}}  {:>10}  {}\n", model.name, width, deploy::megabytes(model.bytes),
                                   socs.empty() ? "none" : fmt::to_string(fmt::join(socs, ", "))));
  }
}

void remove_command(const RemoveOptions& options, const Environment& environment) {
  std::vector<CachedModel> models = cached_models();
  std::set<std::string> wanted;
  for (const std::string& given : options.names) {
    const std::string name = std::ranges::count(models, given, &CachedModel::name) != 0 ? given : cached_name_of(given);
    if (std::ranges::count(models, name, &CachedModel::name) == 0)
      throw Error(fmt::format("{} is not in hexcast's cache", given),
                  "give a name from hexcast list; nothing else is removed");
    wanted.insert(name);
  }
  uint64_t freed = 0;
  for (const CachedModel& model : models) {
    if (!wanted.contains(model.name)) continue;
    remove_model(model);
    freed += model.bytes;
  }
  if (environment.json) return print_json({{"removed", wanted}, {"bytes", freed}});
  print(fmt::format("removed {}, {}\n", fmt::join(wanted, ", "), deploy::megabytes(freed)));
  if (std::ranges::any_of(wanted, [](const std::string& name) { return HubName::parse(name).has_value(); }))
    environment.reporter.notice("the download stays in Hugging Face's cache, which other tools share");
}

}  // namespace hexcast::cli
