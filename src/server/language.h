#pragma once

#include <mutex>
#include <optional>
#include <string>

#include "runtime/decoder/session.h"
#include "runtime/vision/picture_encoder.h"
#include "schema/json_guide.h"
#include "server/request/field.h"
#include "text/chat/chat_template.h"
#include "text/tokenizer/tokenizer.h"

namespace hexcast::server {

// What requests need to know of the language model. Any thread may use it.
class Language {
 public:
  // `known` is the text's tokenizer, if that has been read already.
  Language(std::string model_name, TextAssets text, const std::optional<Tokenizer>& known, size_t model_vocabulary,
           size_t most_tokens);

  // A template that is missing or broken is an Error only here, so that /v1/completions works without one.
  [[nodiscard]] ChatTemplate chat_template() const;
  // A schema that cannot be enforced is an Error.
  [[nodiscard]] schema::JsonGuide guide(const OrderedJson& schema) const;
  // For calls in the format's own syntax, which it must have.
  [[nodiscard]] schema::JsonGuide guide(std::span<const schema::Tool> tools, bool several) const;
  [[nodiscard]] std::string text_of(const Tokens& tokens) const;
  [[nodiscard]] bool may_fit(size_t bytes) const { return bytes / longest_token_ <= context; }
  // Refuses, without tokenizing it, a text that cannot fit.
  void check_bytes(const RequestField& field, size_t bytes) const;
  void check_tokens(const RequestField& field, size_t tokens) const;

  std::string name;
  Tokenizer tokenizer;
  TextAssets assets;
  ChatFormat format = chat_format_of(assets.chat_template);
  size_t vocabulary;
  size_t context;
  std::unique_ptr<ImageProcessor> processor;  // null unless it takes pictures
  PictureEncoder* pictures = nullptr;         // for the engine's thread alone
  size_t number = 0;                          // by which the engine knows it

 private:
  [[nodiscard]] std::shared_ptr<const schema::TokenIndex> token_index() const;

  size_t longest_token_ = 1;
  mutable std::mutex mutex_;
  mutable std::optional<ChatTemplate> template_;
  mutable std::shared_ptr<const schema::TokenIndex> index_;
};

}  // namespace hexcast::server
