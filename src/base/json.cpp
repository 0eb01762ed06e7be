#include "base/json.h"

#include <fmt/format.h>

#include "base/error.h"

namespace hexcast {
namespace {

// The library's own depth callback takes quadratic time on long arrays of objects.
bool nested_too_deep(std::string_view text) {
  int depth = 0;
  bool in_string = false;
  for (size_t i = 0; i < text.size(); ++i) {
    const char c = text[i];
    if (c == '"') in_string = !in_string;
    if (in_string && c == '\\') ++i;
    if (!in_string && (c == ']' || c == '}')) --depth;
    if (!in_string && (c == '[' || c == '{') && ++depth > kMaxJsonDepth) return true;
  }
  return false;
}

template <class Document>
Document parse(std::string_view text, std::string_view source) {
  if (nested_too_deep(text)) {
    throw Error(fmt::format("{} is nested over {} deep", source, kMaxJsonDepth), "check that it is the right file");
  }
  try {
    return Document::parse(text);
  } catch (const Json::exception& error) {
    throw Error(fmt::format("{} is not valid JSON: {:.200}", source, json_reason(error)),
                "mend it and save it as UTF-8, or download it again if it is cut off");
  }
}

}  // namespace

Json parse_json(std::string_view text, std::string_view source) { return parse<Json>(text, source); }

OrderedJson parse_ordered_json(std::string_view text, std::string_view source) {
  return parse<OrderedJson>(text, source);
}

Json read_json(const fs::path& path) { return parse_json(read_file(path), path.string()); }

std::string_view json_reason(const Json::exception& error) {
  const std::string_view message = error.what();
  return message.substr(message.find(' ') + 1);
}

}  // namespace hexcast
