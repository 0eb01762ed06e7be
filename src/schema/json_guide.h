#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string_view>

#include "base/json_fwd.h"
#include "schema/call_grammar.h"
#include "schema/token_index.h"

namespace hexcast::schema {

// Keeps one answer to a JSON schema, token by token. One thread at a time may use it, even through const methods.
class JsonGuide {
 public:
  // An unsupported keyword, or a bad, unsatisfiable or oversized schema, is a UsageError that names the keyword and
  // its place. `schema` need not outlive the guide.
  JsonGuide(std::shared_ptr<const TokenIndex> tokens, const OrderedJson& schema);
  // For a call in a model's own syntax, as call_rule has it. `syntax` must outlive the guide.
  JsonGuide(std::shared_ptr<const TokenIndex> tokens, const CallSyntax& syntax, std::span<const Tool> tools,
            bool several);
  JsonGuide(JsonGuide&& other) noexcept;
  JsonGuide& operator=(JsonGuide&& other) noexcept;
  ~JsonGuide();

  // For another answer, without translating the schema again. Any thread may call it.
  [[nodiscard]] JsonGuide anew() const;

  // About what its schema takes, which all that anew() gives share.
  [[nodiscard]] size_t grammar_bytes() const;

  // A stop token is allowed only when the text is a complete, valid document, and other special tokens only
  // if the index has them.
  [[nodiscard]] bool allows(int32_t token) const;
  // Sets to minus infinity the logit of each token that allows() refuses. If that is every token, it is a
  // UsageError.
  void forbid_others(std::span<float> logits) const;
  // The token must be allowed.
  void accept(int32_t token);
  // Takes text that was written without it. If that does not suit the schema it returns false, and is unchanged.
  bool catch_up(std::string_view text);
  // The text is complete, and nothing but a stop token may follow.
  [[nodiscard]] bool is_finished() const;

 private:
  struct Walk;
  explicit JsonGuide(std::unique_ptr<Walk> walk);

  std::unique_ptr<Walk> walk_;
};

}  // namespace hexcast::schema
