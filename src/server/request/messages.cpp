#include "server/request/messages.h"

#include <fmt/format.h>

#include "base/json.h"
#include "formats/picture.h"
#include "text/base64.h"

namespace hexcast::server {
namespace {

// The server fetches nothing and reads no file, so a picture comes in its URL.
Image read_image_part(const RequestField& part, const Language& language) {
  if (!language.processor) part.blame([&] { throw takes_no_pictures(language.name); });
  const RequestField url = part["image_url"].is_text() ? part["image_url"] : part["image_url"]["url"];
  std::optional<std::string> bytes = read_data_url(url.text());
  if (!bytes)
    throw url.refusal("is no data URL in base64",
                      "send the picture itself, as data:image/png;base64,...; the server fetches nothing");
  Image image = url.blame([&] { return open_image("the picture", std::move(*bytes)); });
  // Damage past the header shows only on the engine's thread, and is the request's fault all the same.
  image.decode = [decode = std::move(image.decode),
                  refusal = url.refusal("is cut off or damaged", "send the whole picture")] {
    try {
      return decode();
    } catch (const Error&) {
      throw ApiError(refusal);
    }
  };
  return image;
}

// A string, unless it has pictures.
OrderedJson read_user_content(const RequestField& content, const Language& language, std::vector<Image>& images) {
  if (!content.is_list()) return content.text();
  const size_t before = images.size();
  OrderedJson parts;
  for (const RequestField& part : content.some_items(0, kMostMessages)) {
    if (part["type"].one_of({"text", "image_url"}) == "text") {
      parts.push_back({{"type", "text"}, {"text", part["text"].text()}});
      continue;
    }
    if (images.size() == kMostPictures)
      throw part.refusal(fmt::format("is past the limit of {} pictures", kMostPictures), "send fewer");
    images.push_back(read_image_part(part, language));
    parts.push_back({{"type", "image"}});
  }
  return images.size() > before ? parts : OrderedJson(read_content(content));
}

// Templates want the arguments as an object, and the API has them as text.
OrderedJson read_call(const RequestField& call, const ChatFormat& format) {
  const RequestField arguments = call["function"]["arguments"];
  OrderedJson read{{"type", "function"}, {"id", call["id"] ? call["id"].text() : ""}};
  read["function"]["name"] = call["function"]["name"].text();
  read["function"]["arguments"] = arguments.text();
  try {
    read["function"]["arguments"] = parse_body(arguments.text());
  } catch (const ApiError&) {
    // A model may have written anything, but only a call in JSON has a place for it.
    if (format.calls == nullptr) return read;
    if (!arguments.text().empty()) throw arguments.refusal("is not a JSON object", "send it as the server gave it");
    read["function"]["arguments"] = OrderedJson::object();
  }
  return read;
}

}  // namespace

std::optional<std::string> read_data_url(std::string_view url) {
  constexpr std::string_view kBase64 = ";base64,";
  const size_t start = url.find(kBase64);
  if (!url.starts_with("data:") || start == std::string_view::npos) return std::nullopt;
  std::string digits(url.substr(start + kBase64.size()));
  std::erase_if(digits, [](char letter) { return letter == '\n' || letter == '\r'; });
  return text::from_base64(digits);
}

std::string read_content(const RequestField& content) {
  if (!content.is_list()) return content.text();
  std::string text;
  for (const RequestField& part : content.some_items(0, kMostMessages))
    text += part[part["type"].one_of({"text"})].text();
  return text;
}

OrderedJson read_message(const RequestField& message, const Language& language, std::vector<Image>& images) {
  const std::string role = message["role"].one_of({"system", "developer", "user", "assistant", "tool"});
  OrderedJson read{{"role", role == "developer" ? "system" : role}};
  read["content"] =
      role == "user" ? read_user_content(message["content"], language, images)
                     : OrderedJson(message["content"] || role != "assistant" ? read_content(message["content"]) : "");
  for (const char* key : {"name", "tool_call_id", "reasoning_content"}) {
    if (message[key]) read[key] = message[key].text();
  }
  if (!message["tool_calls"]) return read;
  for (const RequestField& call : message["tool_calls"].some_items(0, kMostMessages))
    read["tool_calls"].push_back(read_call(call, language.format));
  return read;
}

}  // namespace hexcast::server
