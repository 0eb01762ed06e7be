#pragma once

#include <nlohmann/json_fwd.hpp>

namespace hexcast {

using Json = nlohmann::json;
// Keeps keys in the order written, at the price of a linear search: for small objects that people read.
using OrderedJson = nlohmann::ordered_json;

}  // namespace hexcast
