#include "models/gguf/gguf_choice.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cctype>
#include <map>

namespace hexcast {
namespace {

constexpr std::string_view kFirstPart = "-00001-OF-";

std::string in_capitals(std::string text) {
  for (char& letter : text) letter = static_cast<char>(std::toupper(static_cast<unsigned char>(letter)));
  return text;
}

// By their paths in capitals, without the part's number and the extension.
std::map<std::string, std::string> gguf_models(const ModelFiles& files) {
  std::map<std::string, std::string> models;
  for (const std::string& name : files.names()) {
    const std::string stem = in_capitals(fs::path(name).replace_extension().generic_string());
    const bool is_later_part = stem.find("-OF-0") != std::string::npos && stem.find(kFirstPart) == std::string::npos;
    const bool is_companion = stem.find("MMPROJ") != std::string::npos || stem.find("IMATRIX") != std::string::npos;
    if (extension_of(name) == ".gguf" && !is_later_part && !is_companion)
      models[stem.substr(0, stem.find(kFirstPart))] = name;
  }
  return models;
}

}  // namespace

bool has_gguf(const ModelFiles& files) { return !gguf_models(files).empty(); }

std::string pick_gguf(const ModelFiles& files, const std::string& tag) {
  const std::string& id = files.identity().hub_id;
  const std::string wanted = in_capitals(tag);
  const std::map<std::string, std::string> models = gguf_models(files);
  if (models.empty()) throw Error(fmt::format("{} has no GGUF file", id), "leave out the colon and what follows it");
  if (models.contains(wanted)) return models.at(wanted);
  std::vector<std::string> matches, names, tags;
  for (const auto& [stem, name] : models) {
    tags.push_back(stem.substr(stem.find_last_of("-./") + 1));
    if (!tag.empty() && !stem.ends_with("-" + wanted) && !stem.ends_with("." + wanted)) continue;
    matches.push_back(name);
    names.push_back(stem);
  }
  if (matches.size() == 1) return matches.front();
  const bool is_ambiguous = !tag.empty() && !matches.empty();
  throw Error(fmt::format("{} has {} GGUF file{}{}", id, matches.empty() ? "no" : "more than one",
                          tag.empty() ? "" : " for ", tag),
              fmt::format("give {}:TAG, with one of these: {}", id, fmt::join(is_ambiguous ? names : tags, ", ")));
}

std::vector<GgufFile> fetch_gguf_parts(ModelFiles& files, const std::string& name) {
  const size_t number = in_capitals(name).rfind(kFirstPart);
  if (number != std::string::npos && !files.identity().hub_id.empty()) {
    for (const std::string& other : files.names()) {
      if (other.size() == name.size() && other.starts_with(name.substr(0, number + 1)) &&
          other.ends_with(name.substr(number + kFirstPart.size())))
        files.fetch(other);
    }
  }
  return open_gguf_parts(files.fetch(name));
}

}  // namespace hexcast
