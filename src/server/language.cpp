#include "server/language.h"

#include <fmt/format.h>

#include <algorithm>

#include "text/text_stream.h"

namespace hexcast::server {

Language::Language(std::string model_name, TextAssets text, const std::optional<Tokenizer>& known,
                   size_t model_vocabulary, size_t most_tokens)
    : name(std::move(model_name)),
      tokenizer(known ? *known : Tokenizer(text.tokenizer_json, "the bundle's tokenizer")),
      assets(std::move(text)),
      vocabulary(model_vocabulary),
      context(most_tokens) {
  std::string().swap(assets.tokenizer_json);
  for (int32_t token = 0; token < tokenizer.size(); ++token) {
    longest_token_ = std::max(longest_token_, tokenizer.bytes_of(token).size());
  }
}

ChatTemplate Language::chat_template() const {
  if (assets.chat_template.empty()) throw Error(name + " has no chat template", "use /v1/completions");
  const std::scoped_lock lock(mutex_);
  if (!template_) template_.emplace(assets);
  return *template_;
}

std::shared_ptr<const schema::TokenIndex> Language::token_index() const {
  const std::scoped_lock lock(mutex_);
  if (!index_) index_ = std::make_shared<schema::TokenIndex>(tokenizer, assets.stop_tokens, vocabulary, format);
  return index_;
}

schema::JsonGuide Language::guide(const OrderedJson& schema) const { return {token_index(), schema}; }

schema::JsonGuide Language::guide(std::span<const schema::Tool> tools, bool several) const {
  return {token_index(), *format.calls, tools, several};
}

std::string Language::text_of(const Tokens& tokens) const {
  TextStream stream(tokenizer);
  std::string text;
  for (const int32_t token : tokens) text += stream.push(token);
  return text + stream.finish();
}

void Language::check_bytes(const RequestField& field, size_t bytes) const {
  if (!may_fit(bytes)) throw too_long(field, fmt::format("over {}", bytes / longest_token_), context);
}

void Language::check_tokens(const RequestField& field, size_t tokens) const {
  if (tokens == 0) throw field.refusal("has no tokens", "give some text");
  if (tokens > context) throw too_long(field, std::to_string(tokens), context);
}

}  // namespace hexcast::server
