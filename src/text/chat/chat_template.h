#pragma once

#include <ctime>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "base/json_fwd.h"
#include "text/text_assets.h"

namespace hexcast {

struct Message {
  std::string role;
  std::string content;
  size_t pictures = 0;  // that come before it
};

OrderedJson to_json(std::span<const Message> messages);

// Writes a conversation the way the model was trained to read it, as transformers' apply_chat_template does.
class ChatTemplate {
 public:
  // A missing or broken template is an Error. Some templates write today's date: `fixed_time`, read as UTC, stands in
  // for the local clock where the result must be reproducible.
  explicit ChatTemplate(const TextAssets& assets, std::optional<std::time_t> fixed_time = std::nullopt);

  // `messages` is a list of objects with a "role". `variables` is null, or an object of whatever else the template
  // reads, such as "tools" and "enable_thinking". It overrides the special tokens and `add_generation_prompt`.
  [[nodiscard]] std::string render(const OrderedJson& messages, bool add_generation_prompt,
                                   const OrderedJson& variables) const;
  [[nodiscard]] std::string render(std::span<const Message> messages, bool add_generation_prompt = true) const;

 private:
  [[nodiscard]] bool drops_plain_content() const;

  bool wants_parts_ = false;
  struct Parts;
  std::shared_ptr<const Parts> parts_;
};

}  // namespace hexcast
