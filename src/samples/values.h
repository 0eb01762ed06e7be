#pragma once

#include <string>
#include <vector>

#include "graph/signature.h"

namespace hexcast {

// For each input of a signature of fixed shapes, what the values of --value make it; absent if they do not name it.
// A value is NAME=V, where V is one number, true or false for all elements, or one for each with commas between.
std::vector<Tensor> resolve_values(const Signature& signature, const std::vector<std::string>& value_flags);

}  // namespace hexcast
