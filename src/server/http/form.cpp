#include "server/http/form.h"

#include <boost/beast/core/string.hpp>
#include <boost/beast/http/rfc7230.hpp>

#include "base/json.h"
#include "server/api_error.h"

namespace hexcast::server {
namespace {

constexpr size_t kMostFields = 64;
constexpr std::string_view kLineEnd = "\r\n";

ApiError bad_form(const std::string& cause) {
  return {ApiError::kBadRequest, cause, "send multipart/form-data, as curl -F file=@talk.wav does", "invalid_form"};
}

// Of a header's value, as in: form-data; name="file".
std::optional<std::string> parameter_of(std::string_view value, const char* name) {
  value.remove_prefix(std::min(value.find(';'), value.size()));
  for (const auto& [key, text] : boost::beast::http::param_list({value.data(), value.size()})) {
    if (boost::beast::iequals(key, name)) return std::string(text);
  }
  return std::nullopt;
}

std::string_view take_until(std::string_view& rest, std::string_view end) {
  const size_t at = rest.find(end);
  if (at == std::string_view::npos) throw bad_form("the form is cut off");
  const std::string_view taken = rest.substr(0, at);
  rest.remove_prefix(at + end.size());
  return taken;
}

}  // namespace

OrderedJson parse_form(std::string_view content_type, std::string_view body) {
  constexpr size_t kLongestBoundary = 70;
  const std::optional<std::string> boundary = parameter_of(content_type, "boundary");
  if (!boundary || boundary->empty() || boundary->size() > kLongestBoundary) throw bad_form("the body is not a form");
  const std::string delimiter = "--" + *boundary;
  OrderedJson form = OrderedJson::object();
  take_until(body, delimiter);
  for (size_t count = 0; !body.starts_with("--"); ++count) {
    if (count == kMostFields) throw bad_form("the form has too many fields");
    take_until(body, kLineEnd);
    std::string name;
    for (std::string_view line; !(line = take_until(body, kLineEnd)).empty();) {
      const std::string disposition = "content-disposition:";
      if (boost::beast::iequals(std::string(line.substr(0, disposition.size())), disposition))
        name = parameter_of(line, "name").value_or("");
    }
    const std::string_view value = take_until(body, std::string(kLineEnd) + delimiter);
    if (name == "file") {
      form[name] = OrderedJson::binary({value.begin(), value.end()});
    } else if (name.ends_with("[]")) {
      OrderedJson& list = form[name.substr(0, name.size() - 2)];
      if (!list.is_array()) list = OrderedJson::array();
      list.push_back(value);
    } else {
      form[name] = value;
    }
  }
  return form;
}

}  // namespace hexcast::server
