#include "text/chat/chat_prompt.h"

#include "base/error.h"
#include "base/json.h"
#include "text/marked_text.h"
#include "text/utf8.h"

namespace hexcast {
namespace {

using Spelling = Tokenizer::Spelling;

// Rare ideographs: printable, without case, and no normalizer changes them.
constexpr char32_t kFirstMark = 0x20000;
constexpr char32_t kMarks = 0xA6D7;

char32_t unused_mark(std::string_view text) {
  std::vector<bool> used(kMarks);
  text::for_each_character(text, [&](char32_t code, std::string_view /*character*/) {
    if (code >= kFirstMark && code - kFirstMark < kMarks) used[code - kFirstMark] = true;
  });
  for (char32_t i = kMarks; i-- > 0;) {
    if (!used[i]) return kFirstMark + i;
  }
  throw Error("the conversation uses every character of CJK Extension B", "leave at least one of them out");
}

// A conversation in which the characters that could start a special token are marked.
class MarkedChat {
 public:
  MarkedChat(OrderedJson messages, OrderedJson variables, const Tokenizer& tokenizer, Spelling spelling, char32_t mark)
      : messages_(std::move(messages)), variables_(std::move(variables)), tokenizer_(tokenizer), spelling_(spelling) {
    text::append_utf8(mark_, mark);
    for (OrderedJson& message : messages_) {
      if (message["role"] != "assistant") mark_strings(message);
    }
    for (const char* name : {"tools", "documents"}) {
      if (variables_.contains(name)) mark_strings(variables_[name]);
    }
  }

  [[nodiscard]] bool has_marks() const { return has_marks_; }

  [[nodiscard]] text::MarkedText render(const ChatTemplate& chat, bool add_generation_prompt,
                                        const Expander& expand = {}) const {
    const std::string quoted = OrderedJson(mark_).dump(-1, ' ', true);  // as tojson writes it with ensure_ascii
    std::string rendered = chat.render(messages_, add_generation_prompt, variables_);
    if (expand) rendered = expand(rendered);
    return text::extract_marks(text::replace_all(rendered, quoted.substr(1, quoted.size() - 2), mark_), mark_);
  }

 private:
  std::string marked(const std::string& string) {
    const std::vector<size_t> literals = tokenizer_.find_special_spellings(string, spelling_);
    has_marks_ |= !literals.empty();
    return text::insert_marks(string, literals, mark_);
  }

  void mark_strings(OrderedJson& value) {
    if (value.is_string()) value = marked(value.get_ref<const std::string&>());
    if (!value.is_structured()) return;
    for (OrderedJson& member : value) mark_strings(member);
    if (!value.is_object()) return;
    OrderedJson::object_t renamed;
    for (auto& [key, member] : value.get_ref<OrderedJson::object_t&>()) {
      renamed.emplace_back(marked(key), std::move(member));
    }
    value = std::move(renamed);
  }

  OrderedJson messages_;
  OrderedJson variables_;
  const Tokenizer& tokenizer_;
  Spelling spelling_;
  std::string mark_;
  bool has_marks_ = false;
};

}  // namespace

// Marking every possible start also catches a spelling that the template puts together from parts. But a template may
// look for text such as "<tool_response>", and marks hide it. Then only whole spellings are marked.
ChatPrompt encode_chat(const ChatTemplate& chat, const Tokenizer& tokenizer, const OrderedJson& messages,
                       bool add_generation_prompt, const OrderedJson& variables, const Expander& expand) {
  const std::string plain = chat.render(messages, add_generation_prompt, variables);
  const char32_t mark = unused_mark(plain + messages.dump() + variables.dump());
  for (const Spelling spelling : {Spelling::FirstCharacter, Spelling::Whole}) {
    const MarkedChat marked(messages, variables, tokenizer, spelling, mark);
    if (!marked.has_marks()) break;
    try {
      text::MarkedText rendered = marked.render(chat, add_generation_prompt);
      if (spelling != Spelling::Whole && rendered.text != plain) continue;
      if (expand) rendered = marked.render(chat, add_generation_prompt, expand);
      return {rendered.text, tokenizer.encode_bare(rendered)};
    } catch (const Error&) {
      if (spelling == Spelling::Whole) throw;
    }
  }
  const std::string text = expand ? expand(plain) : plain;
  return {text, tokenizer.encode_bare(text)};
}

ChatPrompt encode_chat(const ChatTemplate& chat, const Tokenizer& tokenizer, std::span<const Message> messages) {
  return encode_chat(chat, tokenizer, to_json(messages), true, nullptr);
}

}  // namespace hexcast
