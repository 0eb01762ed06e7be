#pragma once

// A byte-level vocabulary spells each byte as one printable character: a space is "Ġ".

#include <string>
#include <string_view>

namespace hexcast::text {

std::string spell_bytes(std::string_view bytes);

// The reverse. A spelling with a character outside that alphabet stands for itself.
std::string bytes_of_spelling(std::string_view spelling);

}  // namespace hexcast::text
