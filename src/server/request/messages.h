#pragma once

#include "server/request/generation.h"

namespace hexcast::server {

inline constexpr size_t kMostMessages = size_t{1} << 16;

// One of a chat request's messages, as a template takes it. Its pictures are added to `images`.
OrderedJson read_message(const RequestField& message, const Language& language, std::vector<Image>& images);
// A string, or a list of text parts.
std::string read_content(const RequestField& content);
// The bytes in a data URL, or none if it is not one in base64.
std::optional<std::string> read_data_url(std::string_view url);

}  // namespace hexcast::server
