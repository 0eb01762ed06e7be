#include "hub/model_files.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <system_error>

#include "base/error.h"
#include "base/json.h"
#include "formats/file_kind.h"
#include "hub/hub.h"

namespace hexcast {
namespace {

constexpr std::string_view kWhatToGive =
    "give a model's folder, a .gguf, .pth, .pt or .onnx file, or a hub id such as Qwen/Qwen3-0.6B";

bool stays_inside(const std::string& name) {
  const fs::path path(name);
  return !path.has_root_path() && name.find('\0') == std::string::npos &&
         std::none_of(path.begin(), path.end(), [](const fs::path& part) { return part == ".."; });
}

// "models/tiny.gguf" has the form of a hub id, but is a mistyped path.
bool named_like_a_file(const fs::path& path) {
  constexpr std::array<std::string_view, 11> kExtensions{".model", ".mllm", ".pte", ".safetensors", ".json",   ".gguf",
                                                         ".pth",   ".pt",   ".bin", ".onnx",        ".hexcast"};
  return std::ranges::find(kExtensions, extension_of(path)) != kExtensions.end();
}

Error not_a_folder(const fs::path& file) {
  const fs::path folder = file.has_parent_path() ? file.parent_path() : ".";
  std::error_code ignored;
  return {fmt::format("{} is a file, not a model folder", file.string()),
          fs::exists(folder / "config.json", ignored) ? fmt::format("give its folder instead: {}", folder.string())
                                                      : std::string(kWhatToGive)};
}

std::string last_part(const fs::path& folder) {
  return (fs::absolute(folder) / "").lexically_normal().parent_path().filename().string();
}

}  // namespace

void ModelFiles::require(const std::string& name) const {
  if (!stays_inside(name)) {
    throw Error(fmt::format("{} refers to {}, which is outside the model's folder", identity_.location, name),
                "use a copy of the model whose files all lie in its folder");
  }
  if (!has(name)) throw Error(fmt::format("{} has no {}", identity_.location, name), remedy_for_missing());
}

fs::path ModelFiles::fetch(const std::string& name) {
  require(name);
  fs::path path = local_path(name);
  refuse_lfs_pointer(path);
  return path;
}

Settings ModelFiles::settings(const std::string& name) { return {read_json(fetch(name)), describe(name)}; }

Settings ModelFiles::settings_if_any(const std::string& name) {
  return has(name) ? settings(name) : Settings(Json::object(), describe(name));
}

std::string ModelFiles::describe(const std::string& name) const {
  return (fs::path(identity_.location) / name).string();
}

// A link that leads nowhere or a file that cannot be reached counts, so that reading it gives the cause.
bool FolderFiles::has(const std::string& name) const {
  std::error_code ignored;
  return fs::symlink_status(folder_ / name, ignored).type() != fs::file_type::not_found;
}

std::vector<std::string> FolderFiles::names() const {
  std::vector<std::string> all;
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(folder_)) {
    if (!entry.is_directory()) all.push_back(entry.path().lexically_relative(folder_).generic_string());
  }
  std::ranges::sort(all);
  return all;
}

bool names_hub_model(const std::string& model) {
  std::error_code ignored;
  const std::optional<HubName> name = HubName::parse(model);
  return name && !fs::exists(model, ignored) && (name->has_host || !named_like_a_file(model));
}

std::unique_ptr<ModelFiles> open_model_files(const std::string& model, Reporter& reporter,
                                             const std::string& hub_commit) {
  if (const auto name = HubName::parse(model); name && (!hub_commit.empty() || names_hub_model(model)))
    return open_hub_model(name->id, hub_commit.empty() ? name->revision : hub_commit, reporter);
  std::error_code failure;
  const fs::file_status status = fs::status(model, failure);
  if (fs::is_directory(status)) {
    return std::make_unique<FolderFiles>(ModelFiles::Identity{.name = last_part(model), .location = model}, model,
                                         "give the folder of a complete Hugging Face model, or its hub id");
  }
  if (fs::exists(status)) throw not_a_folder(model);
  throw Error(fmt::format("cannot find the model {}: {}", model, failure.message()), std::string(kWhatToGive));
}

}  // namespace hexcast
