#pragma once

#include <string_view>

#include "base/json_fwd.h"

namespace hexcast::server {

// A multipart/form-data body (RFC 7578) as an object of texts, in which a file is binary and NAME[] is a list.
// Anything else is an ApiError.
OrderedJson parse_form(std::string_view content_type, std::string_view body);

}  // namespace hexcast::server
