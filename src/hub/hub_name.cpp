#include "hub/hub_name.h"

#include <algorithm>
#include <cctype>

#include "formats/file_kind.h"

namespace hexcast {
namespace {

bool is_id_part(std::string_view part) {
  constexpr size_t kLongest = 96;
  const auto word = [](unsigned char c) { return std::isalnum(c) != 0 || c == '_'; };
  return !part.empty() && part.size() <= kLongest && word(part.front()) && word(part.back()) &&
         std::ranges::all_of(part, [&](char c) { return word(c) || c == '-' || c == '.'; }) &&
         part.find("--") == std::string_view::npos && part.find("..") == std::string_view::npos;
}

bool take_prefix(std::string_view& text, std::string_view prefix) {
  const bool has_it =
      text.size() >= prefix.size() &&
      std::ranges::equal(text.substr(0, prefix.size()), prefix, {}, [](unsigned char c) { return std::tolower(c); });
  if (has_it) text.remove_prefix(prefix.size());
  return has_it;
}

std::string take_until_one_of(std::string_view& text, std::string_view ends) {
  const std::string_view taken = text.substr(0, text.find_first_of(ends));
  text.remove_prefix(taken.size());
  return std::string(taken);
}

}  // namespace

bool is_hub_id(std::string_view text) {
  const size_t slash = text.find('/');
  return slash != std::string_view::npos && is_id_part(text.substr(0, slash)) && is_id_part(text.substr(slash + 1));
}

std::optional<HubName> HubName::parse(std::string_view text) {
  HubName name;
  std::string_view rest = text;
  if (!take_prefix(rest, "https://")) take_prefix(rest, "http://");
  take_prefix(rest, "www.");
  name.has_host = take_prefix(rest, "huggingface.co/") || take_prefix(rest, "hf.co/") || take_prefix(rest, "hf://");
  rest = name.has_host ? rest.substr(0, rest.find_first_of("?#")) : text;
  if (name.has_host && rest.ends_with('/')) rest.remove_suffix(1);
  name.id = take_until_one_of(rest, "/");
  if (!take_prefix(rest, "/")) return std::nullopt;
  name.id += "/" + take_until_one_of(rest, "/@:");
  if (name.has_host && (take_prefix(rest, "/tree/") || take_prefix(rest, "/blob/") || take_prefix(rest, "/resolve/"))) {
    name.revision = take_until_one_of(rest, "/");
    // A file beside the config stands for its model, and a folder might hold another.
    const fs::path file(rest.substr(std::min<size_t>(1, rest.size())));
    const std::string stem = fs::path(file).replace_extension().generic_string();
    if (extension_of(file) == ".gguf") name.tag = stem.substr(0, stem.find("-00001-of-"));
    if (!name.tag.empty() || (file.has_extension() && !file.has_parent_path())) rest = {};
  }
  while (rest.size() > 1 && (rest[0] == '@' || rest[0] == ':')) {
    std::string& part = rest[0] == '@' ? name.revision : name.tag;
    rest.remove_prefix(1);
    part = take_until_one_of(rest, "@:");
  }
  if (!rest.empty() || !is_hub_id(name.id)) return std::nullopt;
  if (name.revision == "main") name.revision.clear();
  if (name.tag == "latest") name.tag.clear();
  return name;
}

std::string HubName::text() const {
  return id + (revision.empty() ? "" : "@" + revision) + (tag.empty() ? "" : ":" + tag);
}

}  // namespace hexcast
