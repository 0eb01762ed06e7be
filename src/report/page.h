#pragma once

#include <functional>
#include <string>

#include "bundle/bundle.h"

namespace hexcast::report {

// Gives one of a target's graphs the estimates of its nearest chip, or throws an Error.
using Borrower = std::function<CompiledGraph(const Bundle&, const Target&, const CompiledGraph&)>;

// What the compiler did, as one HTML page that has no script and loads nothing.
std::string page_of(const Bundle& bundle, const Borrower& borrow);

}  // namespace hexcast::report
