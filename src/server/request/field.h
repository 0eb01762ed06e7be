#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/json_reader.h"
#include "server/api_error.h"

namespace hexcast::server {

// A request's body. Anything but a JSON object is an ApiError.
OrderedJson parse_body(std::string_view text);

// A part of a request. Reading it as what it is not is an ApiError that names it.
class RequestField : public JsonReader<RequestField, OrderedJson> {
 public:
  explicit RequestField(const OrderedJson& body) : JsonReader(body) {}

  [[nodiscard]] std::string one_of(std::initializer_list<std::string_view> words) const;
  [[nodiscard]] std::vector<RequestField> some_items(size_t least, size_t most) const;
  [[nodiscard]] float number_or(double least, double most, float otherwise) const {
    return *this ? number<float>(least, most) : otherwise;
  }

  // An absent list is an empty one.
  [[nodiscard]] std::vector<RequestField> any_items(size_t most) const {
    return *this ? some_items(0, most) : std::vector<RequestField>();
  }

  // Refuses any other member that is not null.
  void allow_only(std::span<const std::string_view> keys) const;
  void allow_only(std::initializer_list<std::string_view> keys) const { allow_only(std::span(keys)); }
  // `fault` continues a sentence that starts with the field's name.
  [[nodiscard]] ApiError refusal(std::string_view fault, std::string remedy, std::string code = "invalid_value") const;
  // Makes an Error that `work` throws this field's fault.
  auto blame(const auto& work) const {
    try {
      return work();
    } catch (const ApiError&) {
      throw;
    } catch (const Error& error) {
      throw refusal("cannot be used: " + error.cause(), error.remedy());
    }
  }
  [[nodiscard]] ApiError mismatch(std::string_view expected) const;
};

// One text, or the ids of its tokens.
struct TextOrTokens {
  RequestField field;
  std::vector<int32_t> tokens;  // empty for a text
};
// A text, a list of ids, or a list of either.
std::vector<TextOrTokens> texts_or_tokens(const RequestField& field, size_t most, size_t vocabulary);

ApiError too_long(const RequestField& field, std::string_view tokens, size_t context,
                  std::string remedy = "shorten it, or compile the model for a longer context");

}  // namespace hexcast::server
