#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace hexcast {

// A model on the hub, as people write it: OWNER/NAME[@REVISION][:TAG], also after hf.co/, or its page's or file's URL.
struct HubName {
  static std::optional<HubName> parse(std::string_view text);
  // In the first of those forms.
  [[nodiscard]] std::string text() const;

  std::string id;
  std::string revision;  // empty for the newest
  std::string tag;       // picks a GGUF file
  bool has_host = false;
};

// Whether the text has the form OWNER/NAME that the hub allows.
bool is_hub_id(std::string_view text);

}  // namespace hexcast
